//! Real transforms, whose code differs for odd lengths, and for even ones with and without a middle bin.

use xla_backend_cpu::{Literal, client, parse};
use xla_literal::Scalar;
use xla_literal::compare::{Tolerance, near};

#[test]
fn real_transforms_of_each_length_agree_with_the_evaluator() {
    let client = client();
    for length in (1..=70).chain([243, 250, 256, 262]) {
        let bins = length / 2 + 1;
        for (real, tolerance) in [("f32", 2e-5), ("f64", 1e-12)] {
            // The inverse must ignore the imaginary parts of the bins that are their own mirror images.
            let module = parse(&format!(
                "x = {real}[3,{length}] parameter(0)
                 y = {real}[3,{bins}] parameter(1)
                 z = {real}[3,{bins}] parameter(2)
                 spectrum = complex(y, z)
                 forward = fft(x), fft_type=RFFT, fft_length={{{length}}}
                 inverse = fft(spectrum), fft_type=IRFFT, fft_length={{{length}}}
                 ROOT both = tuple(forward, inverse)"
            ))
            .unwrap();
            let argument = |(number, shape): (usize, &xla_shape::Shape)| {
                let shape = shape.as_array().unwrap().clone();
                let points = (1..=shape.element_count()).map(|i| (i * i + number) as f64);
                Literal::from_scalars(shape, points.map(|x| Scalar::Float(x.sin()))).unwrap()
            };
            let arguments: Vec<_> =
                module.signature().parameters.iter().enumerate().map(argument).collect();
            let wanted = xla_eval::evaluate(&module, &arguments).unwrap();
            let found = client.run(&module, &arguments).unwrap();
            near(&wanted, &found, Tolerance::new(tolerance, 0.0))
                .unwrap_or_else(|error| panic!("{real}[{length}]: {error}"));
        }
    }
}
