//! LU factorisation with row exchanges. The columns are halved until a narrow panel is left.

use std::ops::Range;

use crate::item::Item;
use crate::matrix::MatMut;
use crate::number::Number;
use crate::tools::Tools;
use crate::triangular::{SMALL, Triangle, halfway};
use crate::vector::{add_multiple, largest, vectorised};

pub const PANEL: usize = SMALL;

pub fn run<T: Number>(mut item: Item<'_>, tools: &mut Tools<'_>) {
    let (mut a, pivots) = (item.result_matrix::<T>(0), item.result_vector(1));
    let ([_, columns], size) = (a.dims(), pivots.len());
    tools.copy(a.again(), item.matrix(0));
    factor(&mut a, 0..size, pivots, tools);
    if size < columns {
        update(a.again(), size, tools);
    }
    item.set_status((0..size).find(|&i| a[(i, i)] == T::ZERO));
}

/// Factors some columns from their diagonal down. Whole rows are exchanged at once.
fn factor<T: Number>(
    a: &mut MatMut<'_, T>,
    columns: Range<usize>,
    pivots: &mut [i32],
    tools: &mut Tools<'_>,
) {
    let Range { start, end } = columns;
    if columns.len() > PANEL {
        let middle = start + halfway(columns.len());
        factor(a, start..middle, pivots, tools);
        update(a.part(start.., columns), middle - start, tools);
        return factor(a, middle..end, pivots, tools);
    }
    let mut tools = tools.inner();
    let mut panel = tools.copy_of(a.view().part(start.., columns.clone()));
    vectorised(
        #[inline(always)]
        || {
            for column in 0..columns.len() {
                let pivot = start + eliminate(&mut panel, column);
                a.swap_rows(start + column, pivot);
                pivots[start + column] = pivot as i32 + 1;
            }
        },
    );
    tools.copy(a.part(start.., columns), panel.view());
}

/// Brings the columns after the first `done` up to date with those.
fn update<T: Number>(a: MatMut<'_, T>, done: usize, tools: &mut Tools<'_>) {
    let [[corner, mut right], [below, rest]] = a.split(done);
    Triangle { matrix: corner.view(), lower: true, unit: true }.solve(right.again(), tools);
    tools.subtract_product(rest, below.view(), right.view());
}

/// Clears a column of a panel under its diagonal, and gives the pivot's row.
#[inline(always)]
fn eliminate<T: Number>(panel: &mut MatMut<'_, T>, column: usize) -> usize {
    let candidates = &panel.view().column(column)[column..];
    let most = largest(candidates);
    let pivot = column + candidates.iter().position(|x| x.size() == most).unwrap_or(0);
    for j in 0..panel.dims()[1] {
        panel.column(j).swap(column, pivot);
    }
    let [mut done, mut rest] = panel.again().split_columns(column + 1);
    let (&mut divisor, factors) =
        done.column(column)[column..].split_first_mut().expect("it has a diagonal");
    if divisor != T::ZERO {
        for factor in &mut *factors {
            *factor = factor.over(divisor);
        }
        for j in 0..rest.dims()[1] {
            let (above, below) = rest.column(j).split_at_mut(column + 1);
            add_multiple(below, -above[column], factors);
        }
    }
    pivot
}
