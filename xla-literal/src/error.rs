use xla_shape::{ElementType, Shape, ShapeError};

/// Why a literal could not be made or read.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum LiteralError {
    /// The shape is not valid.
    #[error(transparent)]
    Shape(#[from] ShapeError),
    /// This many bytes could not be allocated.
    #[error("out of memory: cannot allocate {0} bytes")]
    OutOfMemory(usize),
    /// The data does not fill the shape exactly.
    #[error("{shape} takes {} bytes, but the data has {found}", shape.byte_size())]
    WrongSize {
        /// The shape to fill.
        shape: Shape,
        /// The bytes given.
        found: usize,
    },
    /// The elements were asked for as another type.
    #[error("cannot view {shape} as {wanted} elements")]
    WrongType {
        /// The literal's shape.
        shape: Shape,
        /// The type asked for.
        wanted: ElementType,
    },
    /// An array was needed.
    #[error("expected an array, found {0}")]
    NotAnArray(Shape),
    /// The shapes differ in more than layout.
    #[error("expected {expected}, found {found}")]
    Incompatible {
        /// The shape that was needed.
        expected: Shape,
        /// The shape that was given.
        found: Shape,
    },
    /// The arrays do not match the shape's in number.
    #[error("{shape} has {} arrays, but {found} were given", shape.arrays().len())]
    WrongArrayCount {
        /// The shape to fill.
        shape: Shape,
        /// The arrays given.
        found: usize,
    },
    /// There is no element at the index.
    #[error("index {index:?} is outside {shape}")]
    OutOfBounds {
        /// The literal's shape.
        shape: Shape,
        /// The index given.
        index: Vec<usize>,
    },
    /// Something other than 0 or 1 was written to the bytes of a `pred` array.
    #[error("a pred element is neither 0 nor 1")]
    InvalidPred,
    /// An array was asked for with another number of dimensions.
    #[error("cannot view {shape} as an array of {wanted} dimensions")]
    #[non_exhaustive]
    WrongRank {
        /// The literal's shape.
        shape: Shape,
        /// The rank that was asked for.
        wanted: usize,
    },
}

/// Why a file of arrays could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    /// The system could not read or write it.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// It ends too soon.
    #[error("the file is too short: {shape} takes {wanted} bytes, but {found} remain")]
    TooShort {
        /// The shape being read.
        shape: Shape,
        /// The bytes that it takes.
        wanted: u64,
        /// The bytes that were left.
        found: u64,
    },
    /// It breaks the rules of its format, or uses a part of the format that holds no plain array.
    #[error("{0}")]
    Format(String),
    /// It describes an array that cannot be made.
    #[error(transparent)]
    Literal(#[from] LiteralError),
}

impl From<ShapeError> for FileError {
    fn from(error: ShapeError) -> Self {
        Self::Literal(error.into())
    }
}
