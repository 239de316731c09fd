//! QR by Householder's reflectors, in LAPACK's form. A matrix here is a list of its columns.

use super::{Matrix, Term, add_products, identity, inner_product};

/// R with the reflectors under its diagonal, and their `tau`.
pub(super) fn factor(mut columns: Matrix<'_>) -> (Matrix<'_>, Vec<Term<'_>>) {
    let taus = (0..columns.len().min(columns[0].len())).map(|j| {
        let (done, rest) = columns.split_at_mut(j + 1);
        let tau = clear(&mut done[j][j..]);
        rest.iter_mut().for_each(|column| reflect(&done[j][j + 1..], tau, &mut column[j..]));
        tau
    });
    let taus = taus.collect();
    (columns, taus)
}

/// The first `count` columns of Q.
pub(super) fn form_q<'s>(packed: &Matrix<'s>, taus: &[Term<'s>], count: usize) -> Matrix<'s> {
    let mut q = identity(taus[0].sheet, count, packed[0].len());
    for (j, &tau) in taus.iter().enumerate().rev() {
        q[j..].iter_mut().for_each(|column| reflect(&packed[j][j + 1..], tau, &mut column[j..]));
    }
    q
}

/// Replaces `x` with what remains of it and the reflector's tail, and gives `tau`.
fn clear<'s>(x: &mut [Term<'s>]) -> Term<'s> {
    let (zero, one) = (x[0].sheet.number(0.0), x[0].sheet.number(1.0));
    let Some(rest) = x[1..].iter().map(|element| element.abs()).reduce(Term::at_least) else {
        return zero;
    };
    let (is_clear, scale) = (rest.eq(zero), rest.at_least(x[0].abs()).power_of_two_below());
    let unit: Vec<_> = x.iter().map(|&element| element * (one / scale)).collect();
    let remaining = -inner_product(&unit, &unit).sqrt().times_sign_of(unit[0]);
    let factor = is_clear.select(one, one / (unit[0] - remaining));
    x.iter_mut().zip(&unit).skip(1).for_each(|(element, &unit)| *element = unit * factor);
    x[0] = is_clear.select(x[0], remaining * scale);
    is_clear.select(zero, (remaining - unit[0]) / remaining)
}

fn reflect<'s>(tail: &[Term<'s>], tau: Term<'s>, column: &mut [Term<'s>]) {
    let factor = -(tau * add_products(column[0], tail, &column[1..]));
    column[0] = column[0] + factor;
    column[1..]
        .iter_mut()
        .zip(tail)
        .for_each(|(element, &v)| *element = element.add_product(factor, v));
}
