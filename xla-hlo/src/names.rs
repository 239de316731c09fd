//! Names that XLA accepts, for the files that we write.

use rustc_hash::{FxHashMap, FxHashSet};
use xla_shape::ElementType;

use crate::ordering::Order;
use crate::{Computation, InstrId, Module, Op};

/// The words that XLA's lexer does not take as names, besides our element types.
const RESERVED: &str = "ENTRY FileLocations FileNames FunctionNames HloModule ROOT StackFrames buffer f6e2m3fn f6e3m2fn \
    f8e5m3fnu false inf last_tile_dim_replicate manual maximal nan opaque replicated s1 shard_as shard_like token true \
    u1 unknown unreduced";

impl Module {
    /// The unique name that the text gives each computation, by id.
    pub fn computation_names(&self) -> Vec<String> {
        let mut names: Vec<_> =
            self.iter().map(|(_, computation)| identifier(&computation.name)).collect();
        make_unique(names.iter_mut().collect());
        names
    }

    /// For each computation, names for its instructions that no other instruction of the module has.
    #[doc(hidden)]
    pub fn all_instruction_names(&self) -> Vec<Vec<String>> {
        let mut names: Vec<_> =
            self.iter().map(|(_, computation)| computation.instruction_names()).collect();
        make_unique(names.iter_mut().rev().flatten().collect());
        names
    }
}

impl Computation {
    /// The unique name that the text gives each instruction, by id.
    pub fn instruction_names(&self) -> Vec<String> {
        let name = |id: InstrId| match &self[id].metadata.name {
            Some(name) => identifier(name),
            None => format!("{}.{}", self[id].op.name(), id.index()),
        };
        let mut names: Vec<_> = self.iter().map(|(id, _)| name(id)).collect();
        // Arguments are given by name, so parameters have the first claim.
        let mut claims: Vec<_> = self.iter().zip(&mut names).collect();
        claims.order_by_key(|((_, instr), _)| !matches!(instr.op, Op::Parameter { .. }));
        make_unique(claims.into_iter().map(|(_, name)| name).collect());
        names
    }
}

/// `name` with what XLA's grammar does not allow replaced.
pub(crate) fn identifier(name: &str) -> String {
    let allowed = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c), "_");
    let is_reserved =
        ElementType::from_name(name).is_some() || RESERVED.split(' ').any(|word| word == name);
    if allowed.starts_with(|c: char| c.is_ascii_alphabetic()) && !is_reserved {
        return allowed;
    }
    // XLA keeps two underscores at the start for itself.
    format!("_{}", allowed.trim_start_matches('_'))
}

/// Gives each repeat of a name a numeric suffix that no other name has.
fn make_unique(names: Vec<&mut String>) {
    let mut taken: FxHashSet<String> = names.iter().map(|name| name.to_string()).collect();
    let mut last_suffix = FxHashMap::<String, usize>::default();
    for name in names {
        let Some(suffix) = last_suffix.get_mut(name) else {
            last_suffix.insert(name.clone(), 0);
            continue;
        };
        *name = loop {
            *suffix += 1;
            let candidate = format!("{name}.{suffix}");
            if taken.insert(candidate.clone()) {
                break candidate;
            }
        };
    }
}
