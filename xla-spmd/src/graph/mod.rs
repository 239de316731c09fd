//! A module as arrays and the steps between them. Calls and tuples are gone, so each use of a function is its own.

mod build;
mod stated;

use xla_hlo::{ArrayShape, Computation, Instr, Module, Sharding};

use crate::grid::{Grid, Layout, Mask};
use crate::rules::Rule;

pub(crate) type ValueId = usize;

pub(crate) struct Graph<'m> {
    pub module: &'m Module,
    pub grid: Grid,
    pub values: Vec<Value>,
    pub steps: Vec<Step<'m>>,
    pub links: Vec<Link>,
    pub entry: Block,
    /// What the entry's outputs become as they leave.
    pub results: Vec<ValueId>,
}

/// An array, or a token, which stands as a scalar.
pub(crate) struct Value {
    pub shape: ArrayShape,
    /// Where it is kept between uses.
    pub layout: Layout,
    /// A bit for each dimension that propagation may split further.
    pub open: u64,
    /// The atoms that it may not use for that.
    pub forbidden: Mask,
    /// The atoms along which it differs by the program's own doing, as in a manual region. No op on it crosses them.
    pub varying: Mask,
    pub uses: usize,
    /// The step that makes it from nothing but constants. It is then made afresh, in any layout, for whoever needs it.
    pub recipe: Option<usize>,
    /// The sharding that the program gives it.
    pub stated: Option<Sharding>,
}

/// Values whose shardings bear on each other.
pub(crate) struct Link {
    pub rule: Rule,
    /// Operands, then results.
    pub tensors: Vec<ValueId>,
    pub operands: usize,
    /// Links of a lower rank pass shardings on first.
    pub rank: u8,
}

pub(crate) struct Step<'m> {
    pub owner: &'m Computation,
    pub instr: &'m Instr,
    pub operands: Vec<ValueId>,
    pub results: Vec<ValueId>,
    pub kind: Kind,
}

pub(crate) enum Kind {
    /// The instruction's op, by the rule of this link. It may be for one partition alone.
    Op {
        link: usize,
        partition: Option<usize>,
    },
    /// The operand in the layout of the result.
    Constraint,
    Boundary(Box<Boundary>),
    /// The results are the state, and so the inputs of both blocks.
    While {
        condition: Block,
        body: Block,
    },
    /// The operands are the selector and the inputs of every block.
    Conditional(Vec<Block>),
}

/// The edge of a manual region.
pub(crate) struct Boundary {
    pub enters: bool,
    pub link: usize,
    /// How the outer array is cut into the inner ones.
    pub cut: Sharding,
    pub manual: Mask,
    /// Whether the region's mesh is the grid's. If not, all atoms count as manual.
    pub fits: bool,
}

#[derive(Default)]
pub(crate) struct Block {
    pub inputs: Vec<ValueId>,
    pub steps: Vec<usize>,
    pub outputs: Vec<ValueId>,
}

impl Link {
    pub fn results(&self) -> &[ValueId] {
        &self.tensors[self.operands..]
    }
}
