//! The computations that are open: the entry, and one for each closure that is running.

use rustc_hash::FxHashMap;
use xla_hlo::{Computation, Instr, InstrId, Op};

/// An instruction of one of a builder's computations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub scope: u32,
    pub id: InstrId,
}

pub(crate) struct Scope {
    pub serial: u32,
    pub computation: Computation,
    /// The outer values that became extra parameters, in order.
    pub captures: Vec<Node>,
    /// What stands here for each outer value that is used.
    stand_ins: FxHashMap<Node, InstrId>,
}

/// The outermost comes first.
#[derive(Default)]
pub(crate) struct Scopes {
    open: Vec<Scope>,
    ever_opened: u32,
}

impl Scopes {
    pub fn open(&mut self, name: &str) {
        self.open.push(Scope {
            serial: self.ever_opened,
            computation: Computation::new(name),
            captures: Vec::new(),
            stand_ins: FxHashMap::default(),
        });
        self.ever_opened += 1;
    }

    pub fn close(&mut self) -> Scope {
        self.open.pop().expect("each scope is closed by whoever opened it")
    }

    pub fn innermost(&mut self) -> &mut Scope {
        self.open.last_mut().expect("the entry is always open")
    }

    pub fn is_in_closure(&self) -> bool {
        self.open.len() > 1
    }

    /// The computation that holds `node`, unless it is closed.
    pub fn home_of(&mut self, node: Node) -> Option<&mut Computation> {
        let scope = self.open.iter_mut().find(|scope| scope.serial == node.scope)?;
        Some(&mut scope.computation)
    }

    /// The instruction that stands for `node` in the innermost scope. An outer constant is copied
    /// in, and any other outer value becomes a parameter. `None` if its own scope is closed.
    pub fn resolve(&mut self, node: Node) -> Option<InstrId> {
        resolve(&mut self.open, node)
    }
}

fn resolve(scopes: &mut [Scope], node: Node) -> Option<InstrId> {
    let (scope, outer_scopes) = scopes.split_last_mut()?;
    if scope.serial == node.scope {
        return Some(node.id);
    }
    if let Some(&id) = scope.stand_ins.get(&node) {
        return Some(id);
    }
    let outer = resolve(outer_scopes, node)?;
    let outer = outer_scopes.last()?.computation[outer].clone();
    let id = if let Op::Constant(_) = outer.op {
        scope.computation.push(outer)
    } else {
        scope.captures.push(node);
        let index = scope.computation.parameters().len();
        let op = Op::Parameter { index, shape: outer.shape.clone() };
        scope.computation.push(Instr { op, operands: Default::default(), ..outer })
    };
    scope.stand_ins.insert(node, id);
    Some(id)
}
