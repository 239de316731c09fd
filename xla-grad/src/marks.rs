//! Calls that change how they are differentiated. They are known by their callee's name, so everything else just runs them.

use xla_hlo::ordering::Order;
use xla_hlo::{
    BinaryOp, Computation, ComputationId, Emitter, InferError, InstrId, Module, Op, UnaryOp,
};

const CUSTOM_RULE: &str = "with_custom_gradient";

/// What a call means to a gradient, if its callee has this mark's [name](Self::name). Inlining the call loses that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mark {
    /// Its results count as constants.
    StopGradient,
    /// Nothing inside it is saved for the way back, which computes it again.
    Recompute,
}

impl Mark {
    /// The name to give the callee.
    pub fn name(self) -> &'static str {
        match self {
            Self::StopGradient => xla_hlo::WITHOUT_GRADIENT,
            Self::Recompute => "recomputed_for_gradient",
        }
    }

    pub(crate) fn of(callee: &Computation) -> Option<Self> {
        [Self::StopGradient, Self::Recompute].into_iter().find(|mark| stem(callee) == mark.name())
    }
}

/// Adds a computation that gives what `forward` does, and whose gradient `backward` gives.
///
/// `backward` takes the parameters of `forward`, its result, and that result's cotangent. It gives a tuple of the gradients
/// of the first so many parameters.
pub fn with_custom_rule(
    module: &mut Module,
    forward: ComputationId,
    backward: ComputationId,
) -> Result<ComputationId, InferError> {
    let (parameters, gradients) =
        (module[forward].signature().parameters, module[backward].result_shape());
    if !gradients.as_tuple().is_some_and(|gradients| parameters.starts_with(gradients)) {
        let reason = format!("it gives {gradients} for the inputs {parameters:?}");
        return Err(InferError::new("custom gradient", reason));
    }
    let mut scratch = Computation::new("");
    Emitter::new(module, &mut scratch).subcomputation(CUSTOM_RULE, &parameters, |e, parameters| {
        let result = e.add(Op::Call(forward), parameters)?;
        // Nothing uses this call. It keeps the rule in the module, and checks its shapes.
        e.add(Op::Call(backward), &[parameters, &[result, result]].concat())?;
        Ok(result)
    })
}

/// The `backward` of a computation that [`with_custom_rule`] made.
pub(crate) fn custom_rule(callee: &Computation) -> Option<ComputationId> {
    if stem(callee) != CUSTOM_RULE {
        return None;
    }
    let operands = [callee.parameters(), &[callee.root(); 2]].concat();
    let parameters = callee.signature().parameters;
    callee.iter().find_map(|(_, instr)| match instr.op {
        Op::Call(rule) if instr.operands[..] == operands => {
            instr.shape.as_tuple().is_some_and(|own| parameters.starts_with(own)).then_some(rule)
        }
        _ => None,
    })
}

/// The kinks of functions for which JAX has rules of its own, which its HLO does not hold. Each has a slope of 0.
///
/// They are the `maximum` of `relu`, and the `abs` of `logaddexp`, which is smooth as a whole.
pub(crate) fn flat_kinks(computation: &Computation) -> Vec<InstrId> {
    use UnaryOp::{Abs, Exp, Log1p, Negate};
    let inside = |id, function| match computation.parts(id) {
        (&Op::Unary(own), &[x]) if own == function => Some(x),
        _ => None,
    };
    let kink = |(id, instr): (InstrId, &xla_hlo::Instr)| {
        if instr.op == Op::Binary(BinaryOp::Maximum) && stem(computation) == "relu" {
            return Some(id);
        }
        let distance = [Log1p, Exp, Negate].into_iter().try_fold(id, inside)?;
        (computation[inside(distance, Abs)?].op == Op::Binary(BinaryOp::Subtract))
            .then_some(distance)
    };
    let mut kinks: Vec<_> = computation.iter().filter_map(kink).collect();
    kinks.order();
    kinks
}

/// Writers make names unique with a number, as in `relu.7` or `relu_0`.
fn stem(computation: &Computation) -> &str {
    computation.name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '_')
}
