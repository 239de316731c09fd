//! Checks a problem's shapes, and shares its items among the threads.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use num_complex::{Complex32, Complex64};
use parking_lot::Mutex;
use smallvec::SmallVec;
use xla_gemm::Context;
use xla_literal::Scalar;
use xla_shape::{ArrayShape, ElementType};

use crate::item::{Failure, Item};
use crate::number::Number;
use crate::side_by_side::{self, LANES};
use crate::tools::{self, Tools};
use crate::{Error, Routine, cholesky, lu, qr, reduction, reflector, triangular, tridiagonal};

/// About the fewest multiplications that are worth handing to a thread.
const TASK_WORK: usize = 1 << 16;
/// An item with this many can keep several threads busy by itself.
const SHARED_WORK: usize = 1 << 25;

type Solver = fn(Routine, Item<'_>, Tools<'_>) -> Result<(), Failure>;
type GroupSolver = fn(Routine, [[usize; 2]; 2], Item<'_>, Tools<'_>);

/// A routine for operands of given shapes.
#[derive(Clone, Debug)]
pub struct Plan {
    routine: Routine,
    solver: Solver,
    /// Replaces the solver, for several items at a time.
    group_solver: Option<GroupSolver>,
    operands: Vec<ArrayShape>,
    results: Vec<ArrayShape>,
    batch_rank: usize,
    items: usize,
    items_per_task: usize,
    /// How many items may be in progress at once.
    workers: usize,
    scratch_per_worker: usize,
}

impl Plan {
    /// Each operand has the batch's dimensions, then its own. Scratch memory is planned for `threads`.
    pub fn new(routine: Routine, operands: &[ArrayShape], threads: usize) -> Result<Self, Error> {
        let ranks = routine.operand_ranks();
        if operands.len() != ranks.len() {
            return Err(Error::OperandCount { found: operands.len(), wanted: ranks.len() });
        } else if !routine.is_built() {
            return Err(Error::NotBuilt);
        }
        let misfit = |index: usize| Error::Operand { index, shape: operands[index].clone() };
        let (ty, rank) = (operands[0].element_type(), operands[0].rank());
        let batch = &operands[0].dims()[..rank.saturating_sub(ranks[0])];
        let dims = |index: usize| item_dims(&operands[index], batch.len());
        for (index, shape) in operands.iter().enumerate() {
            let is_marks = (routine, index) == (Routine::PivotedQr, 1);
            let fits = shape.element_type() == if is_marks { ElementType::S32 } else { ty }
                && shape.rank() == batch.len() + ranks[index]
                && shape.dims().starts_with(batch)
                && routine.accepts(index, dims(index), dims(0));
            fits.then_some(()).ok_or_else(|| misfit(index))?;
        }
        let (first, last) = (dims(0), dims(operands.len() - 1));
        // Pivots are `s32`, and sizes of workspace are small multiples of a matrix's.
        let is_countable =
            |[m, n]: [usize; 2]| m.max(n) <= i32::MAX as usize && m as u64 * n as u64 <= 1 << 48;
        if !is_countable(first) || !is_countable(last) {
            return Err(Error::TooLarge);
        }
        let (solver, scratch): (Solver, _) = match ty {
            ElementType::F32 => (solve::<f32>, scratch_bytes::<f32> as fn(_, _, _) -> usize),
            ElementType::F64 => (solve::<f64>, scratch_bytes::<f64>),
            ElementType::C64 => (solve::<Complex32>, scratch_bytes::<Complex32>),
            ElementType::C128 => (solve::<Complex64>, scratch_bytes::<Complex64>),
            _ => return Err(misfit(0)),
        };
        let results = routine.results(ty, first, last).into_iter().map(|(ty, dims)| {
            ArrayShape::new(ty, &[batch, &dims].concat()).map_err(|_| Error::TooLarge)
        });
        let results = results.collect::<Result<Vec<_>, _>>()?;

        let is_empty = results.iter().all(|shape| shape.element_count() == 0);
        let items = if is_empty { 0 } else { batch.iter().product() };
        let area = (first[0] * first[1]).max(last[0] * last[1]);
        let work = area.saturating_mul(first[0].min(first[1]) + 8).max(256);
        let (group_solver, group_scratch): (Option<GroupSolver>, _) = match ty {
            _ if items < LANES || !side_by_side::suits(routine, [first, last]) => (None, 0),
            ElementType::F32 => {
                (Some(side_by_side::run::<f32>), side_by_side::scratch_bytes::<f32>([first, last]))
            }
            ElementType::F64 => {
                (Some(side_by_side::run::<f64>), side_by_side::scratch_bytes::<f64>([first, last]))
            }
            _ => (None, 0),
        };
        let items_per_task =
            TASK_WORK.div_ceil(work).next_multiple_of(group_solver.map_or(1, |_| LANES));
        let is_few = items < threads && work >= SHARED_WORK && !routine.is_spectral();
        let workers = if is_few { 1 } else { threads.max(1).min(items.div_ceil(items_per_task)) };
        let scratch_per_worker =
            scratch(routine, first, last).max(group_scratch).max(1).next_multiple_of(64);
        scratch_per_worker
            .checked_mul(workers)
            .filter(|&all| all <= isize::MAX as usize)
            .ok_or(Error::TooLarge)?;
        Ok(Self {
            routine,
            solver,
            group_solver,
            operands: operands.into(),
            results,
            batch_rank: batch.len(),
            items,
            items_per_task,
            workers,
            scratch_per_worker,
        })
    }

    /// The shapes of the results.
    pub fn results(&self) -> &[ArrayShape] {
        &self.results
    }

    /// The working memory that a run takes.
    pub fn scratch_bytes(&self) -> usize {
        self.workers * self.scratch_per_worker
    }

    /// Computes the results. It ends early, with an error, once `cancel` is set.
    pub fn run(
        &self,
        operands: &[&[u8]],
        results: &mut [&mut [u8]],
        scratch: &mut [u8],
        context: &Context,
        cancel: &AtomicBool,
    ) -> Result<(), Error> {
        if !holds(&self.operands, operands.iter().copied())
            || !holds(&self.results, results.iter().map(|bytes| &**bytes))
            || scratch.len() < self.scratch_bytes()
        {
            return Err(Error::Buffers);
        }
        let mut rest: SmallVec<[_; 5]> = results.iter_mut().map(|bytes| &mut **bytes).collect();
        let tasks = (0..self.items).step_by(self.items_per_task).map(|first| {
            let items = first..self.items.min(first + self.items_per_task);
            (self.split_off(&mut rest, items.len()), items)
        });
        let (tasks, failure) = (Mutex::new(tasks), OnceLock::new());
        let rooms = scratch.chunks_mut(self.scratch_per_worker).take(self.workers);
        tools::for_each(context, rooms, |room| {
            for (mut results, items) in std::iter::from_fn(|| tasks.lock().next()) {
                let step = self.group_solver.map_or(1, |_| LANES);
                for first in items.clone().step_by(step).take_while(|_| !cancel.load(Relaxed)) {
                    let (tools, group) =
                        (Tools::new(context, cancel, room), first..items.end.min(first + step));
                    let results = self.split_off(&mut results, group.len());
                    if let Err(error) = self.solve(operands, group, results, tools) {
                        _ = failure.set(error);
                    }
                }
            }
        });
        failure
            .into_inner()
            .or(cancel.load(Relaxed).then_some(Error::Cancelled))
            .map_or(Ok(()), Err)
    }

    /// Takes so many items off the front of each result.
    fn split_off<'a>(
        &self,
        rest: &mut [&'a mut [u8]],
        items: usize,
    ) -> SmallVec<[&'a mut [u8]; 5]> {
        let front = |(bytes, shape): (&mut &'a mut [u8], &ArrayShape)| {
            bytes
                .split_off_mut(..shape.byte_size() / self.items * items)
                .expect("the sizes are checked")
        };
        rest.iter_mut().zip(&self.results).map(front).collect()
    }

    fn solve(
        &self,
        operands: &[&[u8]],
        group: Range<usize>,
        mut results: SmallVec<[&mut [u8]; 5]>,
        tools: Tools<'_>,
    ) -> Result<(), Error> {
        let dims = |shape| match (item_dims(shape, self.batch_rank), self.group_solver) {
            ([rows, columns], Some(_)) => [group.len(), rows * columns],
            (dims, None) => dims,
        };
        let given = operands.iter().zip(&self.operands).map(|(bytes, shape)| {
            let size = bytes.len() / self.items;
            (&bytes[group.start * size..group.end * size], dims(shape))
        });
        let wanted =
            results.iter_mut().map(|bytes| &mut **bytes).zip(self.results.iter().map(dims));
        let item = Item::new(given, wanted);
        if let Some(solver) = self.group_solver {
            let ends = [0, operands.len() - 1]
                .map(|index| item_dims(&self.operands[index], self.batch_rank));
            solver(self.routine, ends, item, tools);
            return Ok(());
        }
        match (self.solver)(self.routine, item, tools) {
            Ok(()) => {}
            Err(Failure::Memory(bytes)) => return Err(Error::OutOfMemory(bytes)),
            Err(Failure::NoAnswer) => {
                for (bytes, ty) in
                    results.into_iter().zip(self.results.iter().map(ArrayShape::element_type))
                {
                    let nan = Scalar::Complex(Complex64::new(f64::NAN, f64::NAN));
                    let value = if ty.is_integer() { Scalar::Signed(1) } else { nan };
                    bytes.chunks_mut(ty.byte_size()).for_each(|place| value.write(ty, place));
                }
            }
        }
        Ok(())
    }
}

/// Rows and columns, with 1 for those that an item lacks.
fn item_dims(shape: &ArrayShape, batch_rank: usize) -> [usize; 2] {
    [0, 1].map(|index| shape.dims().get(batch_rank + index).copied().unwrap_or(1))
}

fn holds<'a>(shapes: &[ArrayShape], buffers: impl ExactSizeIterator<Item = &'a [u8]>) -> bool {
    let fits = |(bytes, shape): (&[u8], &ArrayShape)| {
        let alignment = shape.element_type().real_type().byte_size();
        bytes.len() == shape.byte_size()
            && (bytes.is_empty() || bytes.as_ptr().addr().is_multiple_of(alignment))
    };
    buffers.len() == shapes.len() && buffers.zip(shapes).all(fits)
}

fn solve<T: Number>(routine: Routine, item: Item<'_>, tools: Tools<'_>) -> Result<(), Failure> {
    let tools = &mut tools.with_room_for_products::<T>(item.longest_side());
    match routine {
        Routine::Cholesky { lower } => cholesky::run::<T>(item, tools, lower),
        Routine::TriangularSolve { left, lower, transposes, conjugates, unit } => {
            let given = triangular::Triangle { matrix: item.matrix::<T>(0), lower, unit };
            let turned = if transposes == left { given.transposed() } else { given };
            triangular::run(item, tools, turned.conjugated_if(conjugates), left);
        }
        // What follows is generic, so this keeps it from being compiled.
        _ if !cfg!(feature = "factor") => unreachable!("the plan refused it"),
        Routine::Lu => lu::run::<T>(item, tools),
        Routine::Qr => qr::plain::<T>(item, tools),
        Routine::PivotedQr => qr::pivoted::<T>(item, tools),
        Routine::FormQ => qr::form_q::<T>(item, tools),
        Routine::ApplyQ { left, adjoint } => qr::apply_q::<T>(item, tools, left, adjoint),
        Routine::Hessenberg => reduction::hessenberg::<T>(item, tools),
        Routine::Tridiagonal { lower } => reduction::tridiagonal::<T>(item, tools, lower),
        Routine::TridiagonalSolve { perturbed } => tridiagonal::solve::<T>(item, perturbed),
        #[cfg(feature = "spectral")]
        _ => return crate::spectral::solve::<T>(routine, item, tools),
        #[cfg(not(feature = "spectral"))]
        _ => unreachable!("the plan refused it"),
    }
    Ok(())
}

fn scratch_bytes<T: Number>(routine: Routine, [m, n]: [usize; 2], last: [usize; 2]) -> usize {
    let room = |[rows, columns]: [usize; 2]| tools::matrix_bytes::<T>(rows, columns);
    let own = match routine {
        Routine::Cholesky { .. } | Routine::TriangularSolve { .. } => 0,
        Routine::TridiagonalSolve { .. } => return 0,
        Routine::Lu => room([m, lu::PANEL]),
        Routine::Qr | Routine::PivotedQr => room([m, n]) + reflector::scratch_bytes::<T>(m, n, n),
        Routine::FormQ => 2 * room([m, n]) + reflector::scratch_bytes::<T>(m, n, n),
        Routine::ApplyQ { left, .. } => {
            let others = last[usize::from(left)];
            room([m, n]) + room([m, others]) + reflector::scratch_bytes::<T>(m, n, others)
        }
        Routine::Hessenberg | Routine::Tridiagonal { .. } => {
            room([n, n]) + reduction::scratch_bytes::<T>(n)
        }
        #[cfg(feature = "spectral")]
        _ => crate::spectral::scratch_bytes::<T>(routine, m, n),
        #[cfg(not(feature = "spectral"))]
        _ => unreachable!("the plan refused it"),
    };
    own + tools::product_bytes::<T>(m.max(n).max(last[0]).max(last[1]))
}
