//! Eigenvalues and singular values by Jacobi's rotations, which every lane can take in the same order.

use std::ops::{BitAnd, BitOr};

use xla_hlo::UnaryOp;

use super::{Matrix, Term, identity, inner_product, reflection, swap_if, transposed};

/// Convergence is quadratic, and takes about five.
const MOST_SWEEPS: usize = 30;

/// The vectors if they are wanted, the values and the status, from the lower triangle.
pub(super) fn eigh<'s>(a: &Matrix<'s>, wants_vectors: bool) -> Vec<Term<'s>> {
    let size = a.len();
    let triangle: Vec<_> = (0..size).flat_map(|i| a[i][..=i].to_vec()).collect();
    let (scaling, area) = (Scaling::of(&triangle), triangle.len());
    let at = |i: usize, j: usize| i.max(j) * (i.max(j) + 1) / 2 + i.min(j);
    let width = if wants_vectors { size } else { 0 };
    let state = [scaling.reduce(&triangle), identity(a[0][0].sheet, size, width).concat()].concat();
    let state = if size == 1 {
        state
    } else {
        a[0][0].sheet.repeat(
            state,
            MOST_SWEEPS,
            |a| {
                any(pairs(size)
                    .map(|(p, q)| is_coupled(a[at(p, p)], a[at(q, q)], a[at(p, q)], 0.5, 0.0)))
            },
            |state| {
                let (mut a, mut vectors) = (state[..area].to_vec(), rows_of(&state[area..], size));
                for (p, q) in pairs(size) {
                    let (own, other, shared) = (a[at(p, p)], a[at(q, q)], a[at(p, q)]);
                    let rotation =
                        Rotation::new(own, other, shared, is_coupled(own, other, shared, 0.5, 0.0));
                    a[at(p, p)] = own.add_product(-rotation.tangent, shared);
                    a[at(q, q)] = other.add_product(rotation.tangent, shared);
                    a[at(p, q)] = shared.sheet.number(0.0);
                    for k in (0..size).filter(|&k| k != p && k != q) {
                        (a[at(k, p)], a[at(k, q)]) = rotation.apply(a[at(k, p)], a[at(k, q)]);
                    }
                    rotation.turn(&mut vectors, p, q);
                }
                [a, vectors.concat()].concat()
            },
        )
    };
    let vectors = rows_of(&state[area..], size).into_iter().enumerate();
    let pairs = sorted(
        vectors.map(|(i, vector)| [vec![state[at(i, i)]], vector].concat()).collect(),
        Term::gt,
    );
    let mut by_element = transposed(&pairs);
    let values = scaling.restore(&by_element.remove(0));
    scaling.finish([by_element.concat(), values].concat())
}

/// The values, U, the transpose of V, and the status. The longer side has `count` vectors.
///
/// Rotations make the columns orthogonal. Those that vanish give no direction, so QR finds the vectors.
pub(super) fn svd(a: Matrix<'_>, count: usize) -> Vec<Term<'_>> {
    let (sheet, is_wide) = (a[0][0].sheet, a.len() < a[0].len());
    let columns = if is_wide { a } else { transposed(&a) };
    let (size, length, scaling) = (columns.len(), columns[0].len(), Scaling::of(&columns.concat()));
    // Each column, followed by the combination of the first ones that it is.
    let combinations = identity(sheet, size, if count > 0 { size } else { 0 });
    let lines = columns
        .iter()
        .zip(combinations)
        .flat_map(|(column, v)| [scaling.reduce(column), v].concat());
    let (mut state, floor) = (lines.collect(), sheet.epsilon().powi(4));
    if size > 1 {
        state = sheet.repeat(
            state,
            MOST_SWEEPS,
            |state| {
                let lines = rows_of(state, size);
                any(pairs(size).map(|(p, q)| {
                    let [own, other, shared] = overlaps(&lines[p][..length], &lines[q][..length]);
                    is_coupled(own, other, shared, length as f64, floor)
                }))
            },
            |state| {
                let mut lines = rows_of(state, size);
                for (p, q) in pairs(size) {
                    let [own, other, shared] = overlaps(&lines[p][..length], &lines[q][..length]);
                    Rotation::new(own, other, shared, is_coupled(own, other, shared, 1.0, floor))
                        .turn(&mut lines, p, q);
                }
                lines.concat()
            },
        );
    }
    let lines = rows_of(&state, size).into_iter();
    let lines =
        lines.map(|line| [vec![inner_product(&line[..length], &line).sqrt()], line].concat());
    let lines = sorted(lines.collect(), |a, b| b.gt(a));
    let mut results = scaling.restore(&transposed(&lines)[0]);
    if count > 0 {
        let (packed, taus) =
            reflection::factor(lines.iter().map(|line| line[1..=length].to_vec()).collect());
        let mut long = reflection::form_q(&packed, &taus, count);
        for (j, column) in packed.iter().enumerate() {
            long[j].iter_mut().for_each(|element| *element = element.times_sign_of(column[j]));
        }
        let short = lines.iter().map(|line| line[1 + length..].to_vec()).collect();
        let (u, v) = if is_wide { (short, long) } else { (long, short) };
        results.extend(transposed(&u).into_iter().chain(v).flatten());
    }
    scaling.finish(results)
}

fn overlaps<'s>(a: &[Term<'s>], b: &[Term<'s>]) -> [Term<'s>; 3] {
    [inner_product(a, a), inner_product(b, b), inner_product(a, b)]
}

/// Whether the element that two on the diagonal share is over so many roundings of them. Its square
/// must also be normal, and over `floor` squared.
fn is_coupled<'s>(
    own: Term<'s>,
    other: Term<'s>,
    shared: Term<'s>,
    roundings: f64,
    floor: f64,
) -> Term<'s> {
    let sheet = own.sheet;
    let [tolerance, least] =
        [(roundings * sheet.epsilon()).powi(2), sheet.least_normal().max(floor * floor)];
    (shared * shared)
        .gt(sheet.number(least).add_product((own * other).abs(), sheet.number(tolerance)))
}

/// The smaller rotation that makes a symmetric 2 x 2 matrix diagonal, or none.
struct Rotation<'s> {
    tangent: Term<'s>,
    cosine: Term<'s>,
    sine: Term<'s>,
}

impl<'s> Rotation<'s> {
    fn new(own: Term<'s>, other: Term<'s>, shared: Term<'s>, is_needed: Term<'s>) -> Self {
        let (zero, one) = (own.sheet.number(0.0), own.sheet.number(1.0));
        let (gap, twice) = (other - own, shared + shared);
        let reach = (gap * gap).add_product(twice, twice).sqrt().times_sign_of(gap);
        let tangent = is_needed.select(twice / (gap + reach), zero);
        let cosine = one / one.add_product(tangent, tangent).sqrt();
        Self { tangent, cosine, sine: tangent * cosine }
    }

    fn apply(&self, x: Term<'s>, y: Term<'s>) -> (Term<'s>, Term<'s>) {
        ((self.cosine * x).add_product(-self.sine, y), (self.cosine * y).add_product(self.sine, x))
    }

    fn turn(&self, rows: &mut Matrix<'s>, p: usize, q: usize) {
        (0..rows[p].len())
            .for_each(|k| (rows[p][k], rows[q][k]) = self.apply(rows[p][k], rows[q][k]));
    }
}

/// Brings a matrix's largest element near 1, and remembers whether all were finite.
struct Scaling<'s> {
    scale: Term<'s>,
    is_finite: Term<'s>,
}

impl<'s> Scaling<'s> {
    fn of(elements: &[Term<'s>]) -> Self {
        let largest = elements.iter().map(|element| element.abs()).reduce(Term::at_least);
        let is_finite =
            elements.iter().map(|element| element.of(UnaryOp::IsFinite)).reduce(BitAnd::bitand);
        let (largest, is_finite) = largest.zip(is_finite).expect("the matrix is not empty");
        Self { scale: largest.power_of_two_below(), is_finite }
    }

    fn reduce(&self, elements: &[Term<'s>]) -> Vec<Term<'s>> {
        elements
            .iter()
            .map(|&element| element * (self.scale.sheet.number(1.0) / self.scale))
            .collect()
    }

    fn restore(&self, values: &[Term<'s>]) -> Vec<Term<'s>> {
        values.iter().map(|&value| value * self.scale).collect()
    }

    /// The results, or NaN, and then the status.
    fn finish(&self, results: Vec<Term<'s>>) -> Vec<Term<'s>> {
        let sheet = self.scale.sheet;
        let checked =
            results.into_iter().map(|result| self.is_finite.select(result, sheet.number(f64::NAN)));
        checked.chain([self.is_finite.select(sheet.integer(0), sheet.integer(1))]).collect()
    }
}

/// Orders rows by their first elements.
fn sorted<'s>(
    mut rows: Matrix<'s>,
    goes_after: impl Fn(Term<'s>, Term<'s>) -> Term<'s>,
) -> Matrix<'s> {
    for end in 1..rows.len() {
        (0..end)
            .rev()
            .for_each(|i| swap_if(goes_after(rows[i][0], rows[i + 1][0]), &mut rows, i, i + 1));
    }
    rows
}

fn rows_of<'s>(elements: &[Term<'s>], count: usize) -> Matrix<'s> {
    let length = elements.len() / count;
    (0..count).map(|row| elements[row * length..][..length].to_vec()).collect()
}

fn pairs(size: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..size).flat_map(move |p| (p + 1..size).map(move |q| (p, q)))
}

fn any<'s>(conditions: impl Iterator<Item = Term<'s>>) -> Term<'s> {
    conditions.reduce(BitOr::bitor).expect("there is a pair")
}
