//! The factorisations that JAX reaches by custom call: `lapack_*_ffi`, and four of XLA's and JAX's own.
//!
//! Results are in LAPACK's forms, as programs take them apart. Every type is computed in `f64` or
//! `c128` and rounded once, which also halves the code that `faer` compiles.

mod balance;
mod eigen;
mod elements;
mod elimination;
mod problem;
mod reflectors;
mod schur;
mod spectral;
#[cfg(test)]
mod tests;
mod tridiagonal;
mod workspace;

use num_complex::Complex64;
use xla_service::{CustomCallFrame, CustomCalls, Result};

use self::problem::{Number, Problem};

type Routine = fn(&mut Problem<'_, '_, '_>) -> Result<()>;

/// A routine's real and complex forms, and the rank of one item of its first operand.
#[derive(Clone, Copy)]
struct Forms([Routine; 2], usize);

macro_rules! both {
    ($module:ident::$routine:ident) => {
        Forms([$module::$routine::<f64>, $module::$routine::<Complex64>], 2)
    };
}

/// Registers every target that is not yet taken.
pub(crate) fn register(calls: &CustomCalls) {
    let lapack = [
        (["potrf"; 2], both!(elimination::cholesky)),
        (["trsm"; 2], both!(elimination::triangular_solve)),
        (["getrf"; 2], both!(elimination::lu)),
        (["gtsv"; 2], Forms(both!(tridiagonal::solve).0, 1)),
        (["geqrf"; 2], both!(reflectors::qr)),
        (["geqp3"; 2], both!(reflectors::pivoted_qr)),
        (["orgqr", "ungqr"], both!(reflectors::form_q)),
        (["ormqr", "unmqr"], both!(reflectors::multiply_by_q)),
        (["gehrd"; 2], both!(reflectors::hessenberg)),
        (["sytrd", "hetrd"], both!(reflectors::tridiagonal)),
        (["syevd", "heevd"], both!(spectral::lapack_eigh)),
        (["geev"; 2], both!(eigen::eig)),
        (["gees"; 2], both!(eigen::schur)),
        (["gesdd"; 2], both!(spectral::svd)),
        (["gesvd"; 2], both!(spectral::svd)),
    ];
    let lapack = lapack.into_iter().flat_map(|([real, complex], forms)| {
        let names = [('s', real), ('d', real), ('c', complex), ('z', complex)];
        names.map(|(letter, name)| (format!("lapack_{letter}{name}_ffi"), forms))
    });
    let own = [
        ("Qr", both!(reflectors::qr)),
        ("ProductOfElementaryHouseholderReflectors", both!(reflectors::form_q)),
        ("Eigh", both!(spectral::xla_eigh)),
        ("tridiagonal_solve_perturbed_ffi", Forms(both!(tridiagonal::solve_perturbed).0, 1)),
    ];
    for (target, forms) in lapack.chain(own.map(|(name, forms)| (name.to_owned(), forms))) {
        // It fails only if the name is taken.
        let _ = calls.register(&target, move |frame| run(forms, frame));
    }
}

fn run(Forms(routines, item_rank): Forms, frame: &mut CustomCallFrame<'_, '_>) -> Result<()> {
    let mut problem = Problem::first(frame, item_rank)?;
    let routine = routines[usize::from(problem.is_complex())];
    problem.for_each_item(routine)
}
