//! What compiled code takes for granted about its frame, and the check that it holds.

use xla_hlo::{Alias, Module, Shape, Signature};

use super::frame::{Frame, Input};
use crate::{DeviceMemory, Error, ErrorKind, Result};

/// The memory that a module needs for a run on the host.
///
/// Safe code can give a backend any module, and its executable any frame: another backend may wrap
/// it, on a device of its own. So a backend that dereferences [`Frame::addresses`] makes one of
/// these when it compiles, and [checks](Self::check) each frame.
#[derive(Debug)]
pub struct HostInterface {
    signature: Signature,
    leaves: Leaves,
}

/// The leaves of a signature, depth first.
#[derive(Debug)]
pub(super) struct Leaves {
    pub arguments: Vec<ArgumentLeaf>,
    pub results: Vec<ResultLeaf>,
}

#[derive(Debug)]
pub(super) struct ArgumentLeaf {
    pub extent: Extent,
    pub aliased_to: Option<usize>,
}

#[derive(Debug)]
pub(super) struct ResultLeaf {
    pub extent: Extent,
    /// The parameter, and the leaf within it, whose memory this result takes over.
    pub aliases: Option<(usize, usize)>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub size: usize,
    /// The bits of the address that must be clear.
    misalignment: usize,
}

impl HostInterface {
    /// Verifies `module`, whose parameters and result must be row-major.
    pub fn of(module: &Module) -> Result<Self> {
        xla_hlo::verify(module).map_err(Error::invalid_argument)?;
        let signature = module.signature();
        let shapes = signature.parameters.iter().chain([&signature.result]);
        if !shapes.flat_map(Shape::arrays).all(|array| array.is_row_major()) {
            return Err(Error::invalid_argument(format_args!(
                "a backend takes row-major parameters and results, but `{}` is {signature}",
                module.name
            )));
        }
        Ok(Self { leaves: Leaves::of(&signature, &module.input_output_alias), signature })
    }

    /// Succeeds only if each leaf of the frame is host memory of the right size and alignment, the
    /// results can be written, and exactly the module's aliases share memory.
    #[inline]
    pub fn check(&self, frame: &Frame<'_>) -> Result<()> {
        let Leaves { arguments, results } = &self.leaves;
        let counts = [frame.arguments.len(), frame.results.len()];
        if counts != [arguments.len(), results.len()] {
            return Err(self.wrong_counts(counts));
        }
        for (leaf, (input, wanted)) in frame.arguments.iter().zip(arguments).enumerate() {
            match (input, wanted.aliased_to) {
                (Input::Held(memory, _), None) if wanted.extent.fits(memory) => {}
                (Input::Held(memory, _), None) => {
                    return Err(self.wrong_memory("argument", leaf, memory, wanted.extent));
                }
                (&Input::Aliased(result), Some(place))
                    if result == place && wanted.extent.fits(&frame.results[result]) => {}
                _ => return Err(self.wrong_alias(leaf)),
            }
        }
        for (leaf, (memory, wanted)) in frame.results.iter().zip(results).enumerate() {
            if !wanted.extent.fits(memory) || memory.is_read_only() {
                return Err(self.wrong_memory("result", leaf, memory, wanted.extent));
            }
        }
        Ok(())
    }

    #[cold]
    fn wrong_counts(&self, [arguments, results]: [usize; 2]) -> Error {
        self.refusal(format!("it was given {arguments} argument and {results} result leaves"))
    }

    #[cold]
    fn wrong_alias(&self, leaf: usize) -> Error {
        self.refusal(format!("argument leaf {leaf} is not aliased as its module says"))
    }

    #[cold]
    fn wrong_memory(&self, role: &str, leaf: usize, given: &DeviceMemory, wanted: Extent) -> Error {
        let fault = if given.size() != wanted.size {
            format!("has {} bytes, not {}", given.size(), wanted.size)
        } else if given.bytes().is_none() {
            "is not in host memory".into()
        } else if wanted.fits(given) {
            "is read-only".into()
        } else {
            format!("is not aligned to {} bytes", wanted.misalignment + 1)
        };
        self.refusal(format!("{role} leaf {leaf} {fault}"))
    }

    fn refusal(&self, fault: String) -> Error {
        let message = format!("the executable was compiled for {}, but {fault}", self.signature);
        Error::new(ErrorKind::FailedPrecondition, message)
    }
}

impl Extent {
    fn of(leaf: &Shape) -> Self {
        let array = leaf.as_array().filter(|array| array.element_count() > 0);
        let alignment = array.map_or(1, |array| array.element_type().real_type().byte_size());
        Self { size: leaf.byte_size(), misalignment: alignment - 1 }
    }

    #[inline]
    fn fits(self, memory: &DeviceMemory) -> bool {
        memory.bytes().is_some_and(|bytes| {
            bytes.len() == self.size && bytes.as_ptr().addr() & self.misalignment == 0
        })
    }
}

impl Leaves {
    /// The signature and aliases are those of a verified module.
    pub(super) fn of(signature: &Signature, aliases: &[Alias]) -> Self {
        let parameters: Vec<_> = signature.parameters.iter().map(Shape::leaves).collect();
        let outputs = signature.result.leaves();
        let argument = |leaf| ArgumentLeaf { extent: Extent::of(leaf), aliased_to: None };
        let mut arguments: Vec<Vec<_>> = (parameters.iter())
            .map(|leaves| leaves.iter().map(|(_, leaf)| argument(leaf)).collect())
            .collect();
        let mut results: Vec<_> = (outputs.iter())
            .map(|(_, leaf)| ResultLeaf { extent: Extent::of(leaf), aliases: None })
            .collect();
        for alias in aliases {
            let result = outputs.binary_search_by(|(index, _)| index.cmp(&alias.output));
            let leaf = parameters[alias.parameter]
                .binary_search_by(|(index, _)| index.cmp(&alias.parameter_index));
            let (result, leaf) =
                result.ok().zip(leaf.ok()).expect("a verified alias names two leaves");
            arguments[alias.parameter][leaf].aliased_to = Some(result);
            results[result].aliases = Some((alias.parameter, leaf));
        }
        Self { arguments: arguments.into_iter().flatten().collect(), results }
    }
}
