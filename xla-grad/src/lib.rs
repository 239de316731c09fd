//! Reverse-mode derivatives, from HLO to HLO. The result is an ordinary module, and can be differentiated again.
//!
//! ```
//! let f = xla_hlo::parse("x = f32[3] parameter(0)
//!     ROOT y = f32[] dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}")?;
//! let both = xla_grad::gradient(&f, &[0])?;
//! assert_eq!(both.signature().to_string(), "(f32[3])->(f32[], f32[3])");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `tape` writes a computation out on a `sheet`, with calls inlined and tuples dissolved, and then goes back through it
//! by the `rules`. `joint` holds both ways at once, and cuts them apart for `loops`, `branches` and [`vjp`].
//!
//! Invariants:
//! - Ties, kinks and complex numbers follow JAX.
//! - An op with no derivative is an error if a gradient reaches it, and costs nothing if none does.
//! - Each effect, such as a random draw, happens once, as in the original.
//!
//! Forward mode is left out on purpose, and so are loops whose length depends on data.

mod branches;
mod joint;
mod loops;
mod marks;
mod masked;
mod rounds;
mod rules;
mod sheet;
mod tape;
mod trips;

use std::sync::Arc;

use xla_hlo::{Devices, InferError, Module, Shape, Signature, Source, VerifyError};

use joint::Joint;
pub use marks::{Mark, with_custom_rule};
use sheet::{Book, Sheet, Term, is_inexact};

/// Why a module cannot be differentiated.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GradError {
    /// The module is not valid, or its derivative is past a limit.
    #[error(transparent)]
    InvalidModule(#[from] VerifyError),
    /// An op cannot be written in simpler ones.
    #[error(transparent)]
    InvalidOp(#[from] InferError),
    /// The parameters or the result do not suit.
    #[error("{0}")]
    InvalidRequest(String),
    /// A gradient has reached an op that it cannot pass.
    #[error("{op}{} cannot be differentiated: {reason}", at(.place.as_deref()))]
    #[non_exhaustive]
    NoDerivative {
        /// Its opcode, and its name if it has one.
        op: String,
        /// Its place in the user's program.
        place: Option<Arc<Source>>,
        /// Why not.
        reason: String,
    },
}

fn at(source: Option<&Source>) -> String {
    let known = source.filter(|source| !source.file.is_empty());
    known.map(|source| format!(" at {}:{}", source.file, source.line)).unwrap_or_default()
}

type Result<T, E = GradError> = std::result::Result<T, E>;

/// A module with the same parameters, that gives a tuple of the first result and then its gradient for each parameter
/// that `wrt` numbers. That result must be a float scalar.
pub fn gradient(module: &Module, wrt: &[usize]) -> Result<Module> {
    differentiate(module, wrt, false)
}

/// As [`gradient`], but the tuple starts with the whole result, whose other arrays are not differentiated.
pub fn gradient_with_results(module: &Module, wrt: &[usize]) -> Result<Module> {
    differentiate(module, wrt, true)
}

fn differentiate(module: &Module, wrt: &[usize], keeps_results: bool) -> Result<Module> {
    let request = Request::new(module, wrt)?;
    let results = request.signature.result.leaves();
    let first = results.first().and_then(|(_, first)| first.as_array());
    if !first.is_some_and(|first| first.is_scalar() && first.element_type().is_float()) {
        let result = &request.signature.result;
        return invalid(format!(
            "the first result must be a float scalar, but the result is {result}"
        ));
    }
    let joint = request.joint(|leaf| leaf == 0)?;
    let mut both = request.module(|sheet| {
        let inputs = request.inputs(sheet);
        let one = sheet.full(results[0].1.as_array().expect("it has been checked"), 1);
        let (outputs, gradients) = joint.write_whole(sheet, &inputs, one);
        let first = match keeps_results {
            true => sheet.assemble(&request.signature.result, &mut outputs.into_iter()),
            false => outputs[0],
        };
        sheet.tuple(&[vec![first], request.gradients(sheet, &inputs, &gradients)].concat())
    })?;
    let parameters = module.signature().parameters;
    both.set_signature(Signature { parameters, result: both.entry().result_shape().clone() });
    Ok(both)
}

/// The two halves of a vector-Jacobian product.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Vjp {
    /// Takes the parameters. Gives a pair: the result, and a tuple of what the other half needs.
    pub forward: Module,
    /// Takes that tuple, and a cotangent of the result's shape. Gives a tuple of the parameters' gradients.
    pub backward: Module,
}

/// The product of any cotangent with the Jacobian of a module, for the parameters that `wrt` numbers.
pub fn vjp(module: &Module, wrt: &[usize]) -> Result<Vjp> {
    let request = Request::new(module, wrt)?;
    let (joint, result) = (request.joint(|_| true)?, &request.signature.result);
    let cut = joint.cut(&[]);
    let forward = request.module(|sheet| {
        let inputs = request.inputs(sheet);
        let (outputs, saved) = joint.write_forward(sheet, &cut, &inputs);
        let result = sheet.assemble(result, &mut outputs.into_iter());
        sheet.tuple(&[result, sheet.tuple(&[inputs, saved].concat())])
    })?;
    let kept = forward.entry().result_shape().subshape(&[1]).expect("it is a pair");
    let backward = request.module(|sheet| {
        let kept = sheet.parameter(kept).leaves();
        let seeds: Vec<_> = sheet.parameter(result).leaves().into_iter().map(Some).collect();
        let (inputs, saved) = kept.split_at(request.is_active.len());
        let known: Vec<_> = inputs.iter().copied().map(Some).collect();
        let gradients = joint.write_backward(sheet, &cut, &known, saved, &seeds);
        sheet.tuple(&request.gradients(sheet, inputs, &gradients))
    })?;
    Ok(Vjp { forward, backward })
}

/// A module without its composite ops, and the parameters that are asked for.
struct Request<'a> {
    original: &'a Module,
    book: Book,
    entry: xla_hlo::ComputationId,
    signature: Signature,
    wrt: &'a [usize],
    /// For each leaf of the parameters.
    is_active: Vec<bool>,
}

impl<'a> Request<'a> {
    fn new(original: &'a Module, wrt: &'a [usize]) -> Result<Self> {
        xla_hlo::verify(original)?;
        if original.result_at_bounds() != original.signature().result {
            return invalid("a result with a dynamic size cannot be differentiated".into());
        }
        let mut module = xla_hlo::expand_composites_but_rng(original)?;
        (module.entry_layout, module.input_output_alias) = (None, Vec::new());
        let Devices { replicas, partitions, .. } = *module.devices();
        if partitions > 1 {
            return invalid("the program is partitioned already; differentiate it before".into());
        }
        module.set_devices(Devices::replicated(replicas));
        let signature = module.signature();
        for &index in wrt {
            let count = signature.parameters.len();
            let Some(shape) = signature.parameters.get(index) else {
                return invalid(format!("there is no parameter {index} among the {count}"));
            };
            if !shape.leaves().iter().all(|(_, leaf)| is_inexact(leaf)) {
                return invalid(format!(
                    "parameter {index} is {shape}, but only floats and complex numbers have gradients"
                ));
            }
        }
        let mut is_asked = vec![false; signature.parameters.len()];
        wrt.iter().for_each(|&index| is_asked[index] = true);
        let each = |(shape, is_asked): (&Shape, bool)| vec![is_asked; shape.leaves().len()];
        let is_active = signature.parameters.iter().zip(is_asked).flat_map(each).collect();
        Ok(Self {
            original,
            entry: module.entry_id(),
            book: Book::new(module),
            signature,
            wrt,
            is_active,
        })
    }

    fn joint(&self, is_seeded: impl Fn(usize) -> bool) -> Result<Joint> {
        let inputs =
            self.is_active.iter().map(|&is_active| joint::Input { is_active, constant: None });
        Joint::of(&self.book, self.entry, &inputs.collect::<Vec<_>>(), &is_seeded)
    }

    /// The leaves of new parameters, which have the original's names.
    fn inputs<'s>(&self, sheet: &'s Sheet<'s>) -> Vec<Term<'s>> {
        let entry = self.original.entry();
        let each = |&id: &xla_hlo::InstrId| {
            sheet.set_metadata(entry[id].metadata.clone());
            let parameter = sheet.parameter(&entry[id].shape);
            sheet.set_metadata(Default::default());
            parameter.leaves()
        };
        entry.parameters().iter().flat_map(each).collect()
    }

    /// One for each parameter that is asked for, from one for each leaf.
    fn gradients<'s>(
        &self,
        sheet: &'s Sheet<'s>,
        inputs: &[Term<'s>],
        gradients: &[Option<Term<'s>>],
    ) -> Vec<Term<'s>> {
        let mut starts = vec![0];
        for shape in &self.signature.parameters {
            starts.push(starts[starts.len() - 1] + shape.leaves().len());
        }
        let each = |&index: &usize| {
            let mut leaves = (starts[index]..)
                .map(|leaf| gradients[leaf].unwrap_or_else(|| inputs[leaf].full_like(0)));
            sheet.assemble(&self.signature.parameters[index], &mut leaves)
        };
        self.wrt.iter().map(each).collect()
    }

    fn module(&self, body: impl for<'s> FnOnce(&'s Sheet<'s>) -> Term<'s>) -> Result<Module> {
        let sheet = Sheet::new(&self.book, &self.original.entry().name);
        let module = self.book.module_of(sheet.finish(body(&sheet)));
        xla_hlo::verify(&module)?;
        Ok(module)
    }
}

fn invalid<T>(message: String) -> Result<T> {
    Err(GradError::InvalidRequest(message))
}
