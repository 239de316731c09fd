//! How XLA hands a custom call its arrays. Ours all see row-major ones, so this is only kept to be written back.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use xla_shape::Shape;

use super::Result;
use crate::{Alias, CustomCall, Emitter, InferError, InstrId, Op};

/// The names that HLO text gives the versions of XLA's interface to custom calls, by number.
pub const API_VERSIONS: [&str; 5] = [
    "API_VERSION_UNSPECIFIED",
    "API_VERSION_ORIGINAL",
    "API_VERSION_STATUS_RETURNING",
    "API_VERSION_STATUS_RETURNING_UNIFIED",
    "API_VERSION_TYPED_FFI",
];

const TYPED_FFI: usize = 4;

/// By a call and the shapes of its operands, which no pass changes.
pub(crate) type Conventions = FxHashMap<(Arc<CustomCall>, Vec<Shape>), Convention>;

/// What XLA must know to run a custom call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Convention {
    /// An index into [`API_VERSIONS`]. Both 0 and 1 mean the original interface.
    pub api_version: usize,
    /// The operands and the result in the layouts that the function needs, if it needs any.
    pub layouts: Option<(Vec<Shape>, Shape)>,
    /// The results that start as an operand, which is an alias's `parameter`.
    pub aliases: Vec<Alias>,
}

impl Convention {
    pub(super) fn emit(
        self,
        e: &mut Emitter<'_>,
        mut call: Arc<CustomCall>,
        operands: &[InstrId],
    ) -> Result {
        let fail = |reason| Err(InferError::new("custom-call", reason));
        if self.api_version >= API_VERSIONS.len() {
            return fail(format!("API version {} is not known", self.api_version));
        }
        let shapes: Vec<Shape> = operands.iter().map(|&operand| e.shape(operand).clone()).collect();
        if let Some((layouts, _)) = &self.layouts
            && !layouts.iter().map(Shape::to_row_major).eq(shapes.iter().cloned())
        {
            return fail(format!("the operands are {shapes:?}, but their layouts are {layouts:?}"));
        }
        if self.api_version > 1 || self.layouts.is_some() || !self.aliases.is_empty() {
            let known = Arc::make_mut(e.module.conventions.get_or_insert_default());
            // Calls that differ only in their convention are told apart by a comment after the dictionary.
            let key = (Arc::clone(&call), shapes.clone());
            if self.api_version == TYPED_FFI && known.get(&key).is_some_and(|other| *other != self)
            {
                Arc::make_mut(&mut call)
                    .backend_config
                    .extend(format!(" // {}\n", known.len()).bytes());
            }
            known.entry((Arc::clone(&call), shapes)).or_insert(self);
        }
        e.add(Op::CustomCall(call), operands)
    }
}
