//! Checks a program's gradient, and the gradient of that, against differences of the evaluator's results.

use std::error::Error;

use xla_builder::{Value, XlaBuilder};
use xla_grad::GradError;
use xla_hlo::{ElementType, Literal, Module, Scalar};
use xla_service::{Client, CompileOptions};

use super::generate::Program;
use super::random::Random;

const STEP: f64 = 1e-6;
const TOLERANCE: f64 = 1e-4;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// How many orders of derivative could be compared. A kink, an infinity or an op with no derivative ends that.
pub(super) fn check(client: &Client, options: &CompileOptions, program: &Program) -> Result<usize> {
    let (mut module, arguments, mut random) =
        (program.module.clone(), &program.arguments, Random::new(1));
    let arguments =
        arguments.iter().map(Literal::to_row_major).collect::<std::result::Result<Vec<_>, _>>()?;
    let wrt: Vec<_> = (0..arguments.len()).filter(|&index| is_inexact(&arguments[index])).collect();
    for order in 0..2 {
        let objective = weighted_sum(&module, &mut random)?;
        module = match xla_grad::gradient(&objective, &wrt) {
            Err(GradError::NoDerivative { .. }) => return Ok(order),
            other => other?,
        };
        let data = arguments
            .iter()
            .map(|x| client.transfer_to_server(x))
            .collect::<xla_service::Result<Vec<_>>>()?;
        let found = client
            .execute(&client.compile_with(&module, options)?, &data.iter().collect::<Vec<_>>())?;
        let found = client.transfer_to_client(&found)?;
        let direction: Vec<_> =
            wrt.iter().map(|&index| noise(&arguments[index], &mut random)).collect();
        let terms = found
            .arrays()
            .into_iter()
            .skip(1)
            .zip(&direction)
            .flat_map(|(g, d)| g.scalars().zip(d.scalars()));
        let slope: f64 = terms.map(|(g, d)| (g.to_complex() * d.to_complex()).re).sum();
        let at = |step: f64| -> Result<f64> {
            let mut moved = arguments.clone();
            for (&index, d) in wrt.iter().zip(&direction) {
                let values = arguments[index].scalars().zip(d.scalars());
                let values =
                    values.map(|(x, d)| Scalar::Complex(x.to_complex() + step * d.to_complex()));
                moved[index] = Literal::from_scalars(d.array_shape()?.clone(), values)?;
            }
            Ok(xla_eval::evaluate(&objective, &moved)?.get(&[])?)
        };
        let (before, here, after, own) =
            (at(-STEP)?, at(0.0)?, at(STEP)?, found.arrays()[0].get::<f64>(&[])?);
        let (left, right) = ((here - before) / STEP, (after - here) / STEP);
        let allowed = TOLERANCE * (1.0 + right.abs() + here.abs() * 1e-3);
        let is_smooth = (left - right).abs() < allowed && here.abs() < 1e9 && slope.is_finite();
        if !is_smooth {
            return Ok(order);
        }
        if (own - here).abs() > allowed || (slope - (left + right) / 2.0).abs() > allowed {
            let order = order + 1;
            return Err(format!(
                "derivative {order} is {slope} at {own}, but differences give {right} at {here}"
            )
            .into());
        }
    }
    Ok(2)
}

fn is_inexact(array: &Literal) -> bool {
    array.array_shape().is_ok_and(|shape| shape.element_type().real_type().is_float())
}

fn noise(like: &Literal, random: &mut Random) -> Literal {
    let shape = like.array_shape().expect("it is an array").clone();
    Literal::from_scalars(shape, std::iter::repeat_with(|| random.smooth_value()))
        .expect("it is small")
}

/// A module that gives one real number, to which each float of the results adds with a weight of its own.
fn weighted_sum(module: &Module, random: &mut Random) -> Result<Module> {
    let (b, signature) = (XlaBuilder::new("objective"), module.entry().signature());
    let parameters: Vec<_> =
        signature.parameters.iter().map(|shape| b.parameter_of_shape("x", shape)).collect();
    let (result, mut sum) = (b.call(module, &parameters), b.zeros(ElementType::F64, &[]));
    for (index, shape) in signature.result.leaves() {
        let like = Literal::zeros(shape)?;
        if is_inexact(&like) {
            let y: Value<'_> =
                index.iter().fold(result, |tuple, &element| tuple.get_tuple_element(element));
            sum += (y * b.constant(noise(&like, random)))
                .real()
                .reshape_inferring(&[-1])
                .reduce_sum(&[0]);
        }
    }
    Ok(b.build(sum)?)
}
