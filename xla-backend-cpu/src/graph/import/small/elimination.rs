//! Cholesky, LU and substitution.

use xla_hlo::UnaryOp;

use super::{Matrix, Term, add_products, swap_if};

/// The lower factor, and the status.
pub(super) fn cholesky(mut a: Matrix<'_>) -> (Matrix<'_>, Term<'_>) {
    let (zero, mut failures) = (a[0][0].sheet.number(0.0), Vec::new());
    for j in 0..a.len() {
        let negated: Vec<_> = a[j][..j].iter().map(|&known| -known).collect();
        let pivot = add_products(a[j][j], &negated, &a[j]);
        failures.push(pivot.gt(zero).of(UnaryOp::Not));
        let root = pivot.sqrt();
        a[j][j] = root;
        a[j + 1..].iter_mut().for_each(|row| row[j] = add_products(row[j], &negated, row) / root);
    }
    (a, status(&failures))
}

/// Solves `a x = b`.
pub(super) fn solve<'s>(a: &Matrix<'s>, lower: bool, unit: bool, mut x: Matrix<'s>) -> Matrix<'s> {
    let order: Vec<_> =
        (0..a.len()).map(|step| if lower { step } else { a.len() - 1 - step }).collect();
    for (step, &i) in order.iter().enumerate() {
        for &j in &order[..step] {
            let (factor, known) = (-a[i][j], x[j].clone());
            x[i].iter_mut()
                .zip(known)
                .for_each(|(rest, known)| *rest = rest.add_product(factor, known));
        }
        x[i].iter_mut().filter(|_| !unit).for_each(|rest| *rest = *rest / a[i][i]);
    }
    x
}

/// Both factors, the pivots, and the status.
pub(super) fn lu(mut a: Matrix<'_>) -> (Matrix<'_>, Vec<Term<'_>>, Term<'_>) {
    let (sheet, mut pivots, mut failures) = (a[0][0].sheet, Vec::new(), Vec::new());
    for j in 0..a.len().min(a[0].len()) {
        let (mut pivot, mut most) = (sheet.integer(j + 1), a[j][j].abs());
        for (i, row) in a.iter().enumerate().skip(j + 1) {
            let is_larger = row[j].abs().gt(most);
            (pivot, most) = (
                is_larger.select(sheet.integer(i + 1), pivot),
                is_larger.select(row[j].abs(), most),
            );
        }
        (j + 1..a.len()).for_each(|i| swap_if(pivot.eq(sheet.integer(i + 1)), &mut a, j, i));
        pivots.push(pivot);
        // A zero pivot has only zeros under it, which stay.
        failures.push(most.eq(sheet.number(0.0)));
        let (divisor, above) = (failures[j].select(sheet.number(1.0), a[j][j]), a[j].clone());
        for row in &mut a[j + 1..] {
            row[j] = row[j] / divisor;
            let factor = -row[j];
            row.iter_mut()
                .zip(&above)
                .skip(j + 1)
                .for_each(|(rest, &known)| *rest = rest.add_product(factor, known));
        }
    }
    (a, pivots, status(&failures))
}

/// The place of the first failure, counted from 1, or 0.
fn status<'s>(failures: &[Term<'s>]) -> Term<'s> {
    let (sheet, places) = (failures[0].sheet, failures.iter().enumerate());
    places.rfold(sheet.integer(0), |later, (i, failed)| failed.select(sheet.integer(i + 1), later))
}
