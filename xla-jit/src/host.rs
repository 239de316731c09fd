//! The way from generated code back to Rust.

use std::fmt;
use std::sync::Arc;

use crate::MAX_LANES;

pub(crate) const OPERANDS: usize = 4;
pub(crate) const ROW_BYTES: usize = size_of::<[u64; MAX_LANES]>();
pub(crate) const BLOCK_BYTES: usize = size_of::<Block<MAX_LANES>>();

/// A row for each operand, which its result replaces. Generated code zeroes it on entry, so a call
/// on few lanes has short rows.
type Block<const LANES: usize> = [[u64; LANES]; OPERANDS];

/// For a call on this many lanes, the length of the block's rows and the address to call.
pub(crate) fn entry(lanes: usize) -> (usize, i64) {
    match lanes {
        ..=8 => (8, run_lanes::<8> as *const () as i64),
        9..=32 => (32, run_lanes::<32> as *const () as i64),
        _ => (MAX_LANES, run_lanes::<MAX_LANES> as *const () as i64),
    }
}

/// A Rust function that generated code calls for each lane.
///
/// It maps the operands' bits to the results' bits. A 32-bit lane is in the low half of its word,
/// and the high half means nothing. It must not panic, which would abort the process.
#[derive(Clone)]
pub struct LaneFunction(Arc<Named>);

pub(crate) struct Named {
    name: &'static str,
    run: Box<dyn Fn([u64; OPERANDS]) -> [u64; OPERANDS] + Send + Sync>,
}

impl LaneFunction {
    /// Wraps `run`. The name appears in printed IR.
    pub fn new(
        name: &'static str,
        run: impl Fn([u64; 4]) -> [u64; 4] + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Named { name, run: Box::new(run) }))
    }

    pub(crate) fn name(&self) -> &'static str {
        self.0.name
    }

    /// The first argument of [`run_lanes`].
    pub(crate) fn address(&self) -> u64 {
        Arc::as_ptr(&self.0) as u64
    }
}

impl fmt::Debug for LaneFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

macro_rules! with_convention {
    ($convention:literal) => {
        /// What `Op::Call` calls. The `Code` keeps `function` alive, and the block is in its stack frame.
        extern $convention fn run_lanes<const LANES: usize>(
            function: &Named,
            block: &mut Block<LANES>,
            lanes: usize,
        ) {
            for lane in 0..lanes {
                let results = (function.run)(std::array::from_fn(|row| block[row][lane]));
                block.iter_mut().zip(results).for_each(|(row, result)| row[lane] = result);
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
with_convention!("sysv64");
#[cfg(not(target_arch = "x86_64"))]
with_convention!("C");
