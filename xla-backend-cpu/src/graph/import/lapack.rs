//! The factorisations that JAX reaches by custom call: `lapack_*_ffi`, and four of XLA's and JAX's own.

use xla_hlo::{CustomCall, UnaryOp};
use xla_linalg::{Routine, SingularVectors};
use xla_literal::Scalar;
use xla_service::Error;
use xla_shape::ArrayShape;

use super::Importer;
use crate::Result;
use crate::graph::{Edit, ElementOp, NodeId};

/// Where one of a call's results comes from. Those after the last are zeros.
#[derive(Clone, Copy)]
enum Source {
    /// A result of the routine.
    Whole(usize),
    /// The real or the imaginary part of one.
    Part(usize, UnaryOp),
    /// LAPACK's workspace, or something else that programs do not read.
    Zeros,
}

impl Importer<'_> {
    /// The call's results, or `None` if it is not one of these. Programs read those that are `wanted`.
    pub(super) fn lapack(
        &mut self,
        call: &CustomCall,
        operands: &[NodeId],
        shapes: &[ArrayShape],
        wanted: &dyn Fn(usize) -> bool,
    ) -> Result<Option<Vec<NodeId>>> {
        let is_complex = operands.first().is_some_and(|&x| self.graph[x].ty().is_complex());
        let options = Options(&String::from_utf8_lossy(&call.backend_config));
        let mut import = || {
            let Some((routine, sources)) = recognise(&call.target, options, is_complex, wanted)?
            else {
                return Ok(None);
            };
            // Older programs pass `trsm` a factor too, which is always 1.
            let results =
                self.factorise(routine, &operands[..routine.operand_count().min(operands.len())])?;
            let result = |(index, shape): (usize, &ArrayShape)| {
                let source = sources.get(index).filter(|_| wanted(index)).unwrap_or(&Source::Zeros);
                let found = match *source {
                    Source::Whole(number) => results[number],
                    Source::Part(number, part) => {
                        let whole = &self.graph[results[number]].shape;
                        let real = whole.with_element_type(whole.element_type().real_type());
                        self.element(ElementOp::Unary(part), &[results[number]], &real)
                    }
                    Source::Zeros => return Ok(self.splat(shape, Scalar::Signed(0))),
                };
                if self.graph[found].dims() != shape.dims() {
                    let why = format!("result {index} is {shape}, which does not fit the call");
                    return Err(Error::invalid_argument(why));
                }
                Ok(self.convert(found, shape.element_type()))
            };
            shapes.iter().enumerate().map(result).collect::<Result<_>>().map(Some)
        };
        import().map_err(|error| error.context(format!("custom call `{}`", call.target)))
    }
}

fn recognise(
    target: &str,
    options: Options<'_>,
    is_complex: bool,
    wanted: &dyn Fn(usize) -> bool,
) -> Result<Option<(Routine, Vec<Source>)>> {
    use Source::{Part, Whole, Zeros};
    let lapack_name =
        target.strip_prefix("lapack_").and_then(|rest| rest.strip_prefix(['s', 'd', 'c', 'z']));
    let name = match (target, lapack_name.and_then(|rest| rest.strip_suffix("_ffi"))) {
        (_, Some(name)) => name,
        ("Qr", _) => "geqrf",
        ("ProductOfElementaryHouseholderReflectors", _) => "orgqr",
        ("Eigh" | "tridiagonal_solve_perturbed_ffi", _) => target,
        _ => return Ok(None),
    };
    let (lower, first) = (|| options.is("uplo", b'L'), |count| (0..count).map(Whole).collect());
    let whole_if = |is_there, number| if is_there { Whole(number) } else { Zeros };
    // A real matrix's eigenvalues take two results.
    let eigenvalues = |number| match is_complex {
        true => vec![Whole(number)],
        false => vec![Part(number, UnaryOp::Real), Part(number, UnaryOp::Imag)],
    };
    Ok(Some(match name {
        "potrf" => (Routine::Cholesky { lower: lower()? }, first(2)),
        "trsm" => {
            let (left, unit) = (options.is("side", b'L')?, options.is("diag", b'U')?);
            let (transposes, conjugates) =
                (!options.is("trans_x", b'N')?, options.is("trans_x", b'C')?);
            (
                Routine::TriangularSolve { left, lower: lower()?, transposes, conjugates, unit },
                first(1),
            )
        }
        "getrf" => (Routine::Lu, first(3)),
        "gtsv" => (Routine::TridiagonalSolve { perturbed: false }, first(5)),
        "tridiagonal_solve_perturbed_ffi" => {
            (Routine::TridiagonalSolve { perturbed: true }, vec![Whole(3)])
        }
        "geqrf" => (Routine::Qr, first(2)),
        "geqp3" => (Routine::PivotedQr, first(3)),
        "orgqr" | "ungqr" => (Routine::FormQ, first(1)),
        "ormqr" | "unmqr" => {
            let (left, adjoint) = (!options.is("left", 0)?, !options.is("transpose", 0)?);
            (Routine::ApplyQ { left, adjoint }, first(1))
        }
        // Outside its `low` and `high` the matrix is reduced already, so they need no reading.
        "gehrd" => (Routine::Hessenberg, first(2)),
        "sytrd" | "hetrd" => (Routine::Tridiagonal { lower: lower()? }, first(4)),
        "syevd" | "heevd" => (Routine::Eigh { lower: lower()?, vectors: wanted(0) }, first(3)),
        // Its configuration is `lower,sort,iterations,tolerance`. Values are always sorted.
        "Eigh" => {
            (Routine::Eigh { lower: !options.0.starts_with('0'), vectors: wanted(0) }, first(2))
        }
        "gesdd" | "gesvd" => {
            let has_vectors = !options.is("mode", b'N')? && (wanted(2) || wanted(3));
            let vectors = match (has_vectors, options.is("mode", b'A')?) {
                (false, _) => SingularVectors::None,
                (_, true) => SingularVectors::Full,
                _ => SingularVectors::Thin,
            };
            let sources =
                vec![Zeros, Whole(0), whole_if(has_vectors, 1), whole_if(has_vectors, 2), Whole(3)];
            (Routine::Svd(vectors), sources)
        }
        "geev" => {
            let values = eigenvalues(0);
            let left = options.is("compute_left", b'V')? && wanted(values.len());
            let right = options.is("compute_right", b'V')? && wanted(values.len() + 1);
            (
                Routine::Eig { left, right },
                [values, vec![whole_if(left, 1), whole_if(right, 2), Whole(3)]].concat(),
            )
        }
        "gees" if options.is("sort", b'N')? => {
            let factors = vec![Whole(0), whole_if(options.is("mode", b'V')?, 1)];
            (Routine::Schur, [factors, eigenvalues(2), vec![Zeros, Whole(3)]].concat())
        }
        "gees" => {
            return Err(Error::unimplemented("the eigenvalues of a Schur form cannot be sorted"));
        }
        _ => return Ok(None),
    }))
}

/// A configuration such as `{uplo = 76 : ui8, left = true}`.
#[derive(Clone, Copy)]
struct Options<'a>(&'a str);

impl Options<'_> {
    /// Whether an option is this letter, in LAPACK's manner. `false` is 0.
    fn is(self, name: &str, letter: u8) -> Result<bool> {
        let value = |entry: &str| {
            let value = entry.split_once('=').filter(|pair| pair.0.trim() == name)?.1;
            let value = value.split(':').next()?.trim();
            value.parse().ok().or(value.parse::<bool>().ok().map(u8::from))
        };
        let missing = || {
            Error::invalid_argument(format_args!("backend_config `{}` gives no `{name}`", self.0))
        };
        Ok(self.0.split(['{', ',', '}']).find_map(value).ok_or_else(missing)? == letter)
    }
}
