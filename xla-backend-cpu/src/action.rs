//! What an instruction of a plan does, and so what the step that it becomes does.

use crate::routine::Routine;

/// In a plan, `Code` is a kernel, `Inner` an instruction and `Place` a buffer. Linking replaces all three.
#[derive(Clone)]
pub(crate) enum Action<Code, Inner, Place> {
    /// Takes the inputs, the outputs, then any scratch memory.
    Kernel(Code),
    Routine(Routine),
    /// The routine takes the first `operands` inputs and the first output; the epilogue, all that a kernel would.
    WithEpilogue {
        routine: Routine,
        operands: usize,
        epilogue: Code,
    },
    Copy,
    /// The outputs are the state, and the scratch memory takes the condition's result.
    While {
        condition: Vec<Inner>,
        body: Vec<Inner>,
    },
    Conditional(Vec<Vec<Inner>>),
    Tiles(Tiles<Inner, Place>),
    /// The comparator takes the inputs, two positions and a place for its answer.
    SortBy {
        routine: Routine,
        comparator: Code,
    },
}

/// Work that is done once for each tile, and holds only generated code and library kernels.
#[derive(Clone)]
pub(crate) struct Tiles<Inner, Place> {
    /// Each with how many tiles it serves.
    pub bodies: Vec<(Vec<Inner>, usize)>,
    /// Where a body finds its tile's number.
    pub number: Place,
    /// The scratch memory has a part for each thread that takes part.
    pub workers: usize,
    pub bytes_per_worker: usize,
}

impl<Code, Inner, Place> Action<Code, Inner, Place> {
    /// The lists of work inside it.
    pub fn blocks(&self) -> Vec<&[Inner]> {
        match self {
            Self::While { condition, body } => vec![condition, body],
            Self::Conditional(branches) => branches.iter().map(Vec::as_slice).collect(),
            Self::Tiles(tiles) => tiles.bodies.iter().map(|body| &body.0[..]).collect(),
            Self::Kernel(_)
            | Self::Routine(_)
            | Self::WithEpilogue { .. }
            | Self::Copy
            | Self::SortBy { .. } => Vec::new(),
        }
    }
}
