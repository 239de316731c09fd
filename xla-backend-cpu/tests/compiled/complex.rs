use xla_backend_cpu::{Literal, client, parse};
use xla_literal::compare::equal;
use xla_literal::{Complex64, Scalar};
use xla_shape::{ArrayShape, ElementType};

#[test]
fn magnitudes_and_quotients_have_the_evaluators_bits_at_every_extreme() {
    let parts =
        [0.0, -0.0, 1e-310, 1e-160, -1e-42, 0.3, -7.0, 3e38, 1e200, f64::INFINITY, f64::NAN];
    let numbers: Vec<_> =
        parts.iter().flat_map(|&re| parts.map(|im| Complex64::new(re, im))).collect();
    let count = numbers.len();
    for ty in [ElementType::C64, ElementType::C128] {
        let text = format!(
            "z = {ty}[{count}] parameter(0)
             x = {ty}[{count},{count}] broadcast(z), dimensions={{0}}
             y = {ty}[{count},{count}] broadcast(z), dimensions={{1}}
             quotient = divide(x, y)
             magnitude = abs(z)
             ROOT both = tuple(quotient, magnitude)"
        );
        let (module, shape) = (parse(&text).unwrap(), ArrayShape::new(ty, &[count]).unwrap());
        let z =
            [Literal::from_scalars(shape, numbers.iter().map(|&z| Scalar::Complex(z))).unwrap()];
        equal(&xla_eval::evaluate(&module, &z).unwrap(), &client().run(&module, &z).unwrap())
            .unwrap();
    }
}
