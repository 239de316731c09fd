//! Factorisations of small real matrices, written out as graphs of scalars.
//!
//! With no branches, they run with a batch across the lanes, or inside a loop's generated code.

mod elimination;
mod jacobi;
mod reflection;
mod term;

use xla_linalg::{Routine, SingularVectors};
use xla_shape::ArrayShape;

use self::term::{Sheet, Term};
use crate::graph::Graph;

/// The longest side of a matrix that is written out, which bounds the code to about 1,000 ops.
const LONGEST: usize = 8;
/// The same for those that rotate or reflect, and for the SVD, which does both.
const LONGEST_ORTHOGONAL: usize = 5;
const LONGEST_FOR_SVD: usize = 4;
/// The most right-hand sides of a solve, times the triangle's area.
const MOST_SOLVED: usize = 512;

/// A list of rows.
type Matrix<'s> = Vec<Vec<Term<'s>>>;

/// The graph from the elements of one item's operands to those of its results. The shapes fit the routine.
pub(super) fn graph(routine: Routine, operands: &[ArrayShape]) -> Option<Graph> {
    let (ty, &[.., rows, columns]) = (operands[0].element_type(), operands[0].dims()) else {
        return None;
    };
    let item = |position: usize| &operands[position].dims()[operands[0].rank() - 2..];
    let longest = match routine {
        Routine::Cholesky { .. } | Routine::Lu => LONGEST,
        Routine::TriangularSolve { .. }
            if item(1).iter().product::<usize>() * rows <= MOST_SOLVED =>
        {
            LONGEST
        }
        Routine::Qr | Routine::FormQ | Routine::Eigh { .. } => LONGEST_ORTHOGONAL,
        Routine::Svd(_) => LONGEST_FOR_SVD,
        _ => return None,
    };
    if ty.is_complex()
        || rows.max(columns) > longest
        || operands.iter().any(|x| x.element_count() == 0)
    {
        return None;
    }
    let sheet = Sheet::new(ty);
    let operand = |position: usize| -> Matrix<'_> {
        let (rows, columns) = (item(position)[0], item(position).get(1).copied().unwrap_or(1));
        (0..rows).map(|_| (0..columns).map(|_| sheet.parameter(ty)).collect()).collect()
    };
    let (a, turned_if) = (operand(0), |turns: bool, a| if turns { transposed(&a) } else { a });
    let results = match routine {
        Routine::Cholesky { lower } => {
            let (factor, status) = elimination::cholesky(turned_if(!lower, a));
            [turned_if(!lower, factor).concat(), vec![status]].concat()
        }
        Routine::TriangularSolve { left, lower, transposes, unit, .. } => {
            let (turns, b) = (transposes == left, turned_if(!left, operand(1)));
            turned_if(!left, elimination::solve(&turned_if(turns, a), lower != turns, unit, b))
                .concat()
        }
        Routine::Lu => {
            let (factors, pivots, status) = elimination::lu(a);
            [factors.concat(), pivots, vec![status]].concat()
        }
        Routine::Qr => {
            let (packed, taus) = reflection::factor(transposed(&a));
            [transposed(&packed).concat(), taus].concat()
        }
        Routine::FormQ => {
            transposed(&reflection::form_q(&transposed(&a), &operand(1).concat(), columns)).concat()
        }
        Routine::Eigh { lower, vectors } => jacobi::eigh(&turned_if(!lower, a), vectors),
        Routine::Svd(vectors) => {
            let left = match vectors {
                SingularVectors::None => 0,
                SingularVectors::Thin => rows.min(columns),
                _ => rows.max(columns),
            };
            jacobi::svd(a, left)
        }
        _ => return None,
    };
    let results = results.into_iter().map(Term::id).collect();
    Some(sheet.finish(results))
}

fn transposed<'s>(a: &Matrix<'s>) -> Matrix<'s> {
    (0..a.first().map_or(0, Vec::len)).map(|j| a.iter().map(|row| row[j]).collect()).collect()
}

/// The leading rows of the identity.
fn identity(sheet: &Sheet, rows: usize, columns: usize) -> Matrix<'_> {
    (0..rows).map(|i| (0..columns).map(|j| sheet.number(f64::from(i == j))).collect()).collect()
}

/// `first + a · b`.
fn add_products<'s>(first: Term<'s>, a: &[Term<'s>], b: &[Term<'s>]) -> Term<'s> {
    a.iter().zip(b).fold(first, |sum, (&a, &b)| sum.add_product(a, b))
}

fn inner_product<'s>(a: &[Term<'s>], b: &[Term<'s>]) -> Term<'s> {
    add_products(a[0] * b[0], &a[1..], &b[1..])
}

/// Exchanges two rows where a condition holds.
fn swap_if<'s>(condition: Term<'s>, a: &mut Matrix<'s>, i: usize, j: usize) {
    for k in 0..a[i].len() {
        (a[i][k], a[j][k]) =
            (condition.select(a[j][k], a[i][k]), condition.select(a[i][k], a[j][k]));
    }
}
