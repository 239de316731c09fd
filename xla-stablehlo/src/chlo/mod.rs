//! The CHLO ops that HLO lacks, written with the builder.

mod bits;
mod chebyshev;
mod fitted;
mod gamma;

use xla_builder::{ArrayShape, ElementType, Module, Value, XlaBuilder};

#[derive(Clone, Copy)]
enum Formula {
    Unary(fn(Value<'_>) -> Value<'_>),
    Binary(for<'b> fn(Value<'b>, Value<'b>) -> Value<'b>),
}

/// One CHLO op.
#[derive(Clone, Copy)]
pub(crate) struct Function {
    formula: Formula,
    /// If it is given, the op takes real floats, and narrower ones are computed in this type.
    precision: Option<ElementType>,
}

impl Function {
    pub fn named(name: &str) -> Option<Self> {
        use Formula::{Binary, Unary};
        let (single, double) = (Some(ElementType::F32), Some(ElementType::F64));
        let (formula, precision) = match name {
            "atan" => (Unary(atan), None),
            "conj" => (Unary(|x| x.conj()), None),
            "square" => (Unary(square), None),
            "is_inf" => (Unary(|x| x.abs().eq(f64::INFINITY)), None),
            "is_pos_inf" => (Unary(|x| x.eq(f64::INFINITY)), None),
            "is_neg_inf" => (Unary(|x| x.eq(f64::NEG_INFINITY)), None),
            "next_after" => (Binary(bits::next_after), None),
            "erfc" => (Unary(fitted::erfc), single),
            "erf_inv" => (Unary(fitted::erf_inv), single),
            "bessel_i1e" => (Unary(fitted::bessel_i1e), single),
            "lgamma" => (Unary(gamma::lgamma), double),
            "digamma" => (Unary(gamma::digamma), double),
            "polygamma" => (Binary(gamma::polygamma), double),
            "zeta" => (Binary(gamma::zeta), double),
            _ => return None,
        };
        Some(Self { formula, precision })
    }

    /// A module that applies the op to parameters of these shapes.
    pub fn build(self, name: &str, operands: &[ArrayShape]) -> Result<Module, String> {
        let b = XlaBuilder::new(name);
        let ty = operands.first().map_or(ElementType::F32, ArrayShape::element_type);
        if self.precision.is_some() && !ty.is_float() {
            return Err(format!("does not accept {ty}"));
        }
        let working = self.precision.filter(|precision| precision.bit_width() > ty.bit_width());
        let parameters =
            operands.iter().map(|shape| b.parameter("x", shape.element_type(), shape.dims()));
        let arguments: Vec<_> =
            parameters.map(|x| working.map_or(x, |working| x.convert(working))).collect();
        let result = match (self.formula, &arguments[..]) {
            (Formula::Unary(formula), &[x]) => formula(x),
            (Formula::Binary(formula), &[x, y]) => formula(x, y),
            _ => return Err(format!("does not take {} operands", operands.len())),
        };
        let built = b.build(if working.is_some() { result.convert(ty) } else { result });
        Ok(without_sources(&built.map_err(|error| error.message)?))
    }
}

/// So that profiles and errors give the user's line, which the call has, and not one of ours.
fn without_sources(module: &Module) -> Module {
    let mut bare = module.without_computations();
    for (_, original) in module.iter() {
        let mut computation = xla_hlo::Computation::clone(original);
        original.iter().for_each(|(id, _)| computation.metadata_mut(id).source = None);
        bare.push(computation);
    }
    bare
}

fn atan(x: Value<'_>) -> Value<'_> {
    if !x.element_type().is_complex() {
        return x.atan2(1);
    }
    let turned = (-x.imag()).complex(x.real()).atanh();
    turned.imag().complex(-turned.real())
}

/// The real part is factored, so that it does not cancel.
fn square(x: Value<'_>) -> Value<'_> {
    if !x.element_type().is_complex() {
        return x * x;
    }
    let (re, im) = (x.real(), x.imag());
    (re.abs().eq(im.abs()) & re.is_finite())
        .select(re.full_like(0), (re - im) * (re + im))
        .complex(re * im * 2)
}
