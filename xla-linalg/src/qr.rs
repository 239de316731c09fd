//! The routines of QR, which work on copies whose columns are contiguous.

use crate::item::Item;
use crate::number::Number;
use crate::reflector::{self, Reflectors, clear, reflect};
use crate::tools::Tools;
use crate::vector::{length, vectorised};

pub fn plain<T: Number>(mut item: Item<'_>, tools: &mut Tools<'_>) {
    let mut a = tools.copy_of(item.matrix::<T>(0));
    reflector::factor(a.again(), item.result_vector(1), tools);
    tools.copy(item.result_matrix(0), a.view());
}

pub fn pivoted<T: Number>(mut item: Item<'_>, tools: &mut Tools<'_>) {
    let (mut a, marks) = (tools.copy_of(item.matrix::<T>(0)), item.vector::<i32>(1));
    let (order, taus) = (item.result_vector::<i32>(1), item.result_vector::<T>(2));
    (1..).zip(&mut *order).for_each(|(number, place)| *place = number);
    for (column, tau) in taus.iter_mut().enumerate().take_while(|_| !tools.is_cancelled()) {
        let weight = |j: usize| match marks[order[j] as usize - 1] {
            0 => vectorised(
                #[inline(always)]
                || length(&a.view().column(j)[column..]).into(),
            ),
            _ => f64::INFINITY,
        };
        let weights = (column..order.len()).map(|j| (j, weight(j)));
        let (pivot, _) =
            weights.fold((column, -1.0), |best, next| if next.1 > best.1 { next } else { best });
        a.again().transposed().swap_rows(column, pivot);
        order.swap(column, pivot);
        let [own, rest] = a.part(column.., column..).split_columns(1);
        let own = own.into_column(0);
        *tau = clear(own);
        reflect(&own[1..], tau.conjugate(), rest);
    }
    tools.copy(item.result_matrix(0), a.view());
}

pub fn form_q<T: Number>(mut item: Item<'_>, tools: &mut Tools<'_>) {
    let (given, taus) = (item.matrix::<T>(0), item.vector(1));
    let packed = tools.copy_of(given.part(.., ..taus.len()));
    let mut q = tools.matrix(given.rows(), given.columns());
    Reflectors { packed: packed.view(), taus }.multiply_out(q.again(), tools);
    tools.copy(item.result_matrix(0), q.view());
}

/// `c Q` is the adjoint of `Qᴴ cᴴ`.
pub fn apply_q<T: Number>(mut item: Item<'_>, tools: &mut Tools<'_>, left: bool, adjoint: bool) {
    let (given, taus) = (item.matrix::<T>(2), item.vector(1));
    let packed = tools.copy_of(item.matrix(0).part(.., ..taus.len()));
    let mut c = tools.copy_of(if left { given } else { given.adjoint() });
    Reflectors { packed: packed.view(), taus }.apply(c.again(), adjoint == left, tools);
    tools.copy(item.result_matrix(0), if left { c.view() } else { c.view().adjoint() });
}
