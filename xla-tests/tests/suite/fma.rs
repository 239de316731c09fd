//! `fma` rounds once, in every type.

use xla_hlo::{ArrayShape, ElementType, Scalar};
use xla_tests::{Fixture, Literal, Module, parse};

fn program(shape: &ArrayShape) -> Module {
    let parameters = ["a", "b", "c"].into_iter().enumerate();
    let parameters: String =
        parameters.map(|(i, name)| format!("{name} = {shape} parameter({i})\n")).collect();
    parse(&format!("{parameters} ROOT y = {shape} fma(a, b, c)")).unwrap()
}

/// Each case is three operands and the result. They are repeated to fill vectors and leave a tail.
fn check(ty: ElementType, cases: &[[f64; 4]]) {
    let shape = ArrayShape::new(ty, &[67]).unwrap();
    let column = |i: usize| {
        let values = cases.iter().cycle().map(|case| Scalar::Float(case[i]));
        Literal::from_scalars(shape.clone(), values).unwrap()
    };
    Fixture::local().expect_equal(&program(&shape), &[0, 1, 2].map(column), &column(3));
}

#[test]
fn the_product_is_not_rounded() {
    for ty in [
        ElementType::F8E4M3FN,
        ElementType::F16,
        ElementType::BF16,
        ElementType::F32,
        ElementType::F64,
    ] {
        let format = ty.float_format().unwrap();
        let (step, most) =
            (2f64.powi(-(format.mantissa_bits as i32)), format.decode(format.max_finite_bits()));
        let cancelling = [1.0 + step, 1.0 - step, -1.0, -step * step];
        check(
            ty,
            &[cancelling, [most, 2.0, -most, most], [-0.0, 1.0, -0.0, -0.0], [2.0, 3.0, -6.0, 0.0]],
        );
    }
}

#[test]
fn an_addend_far_below_the_last_place_breaks_a_tie() {
    for (ty, tiny) in
        [(ElementType::F16, 1e-7), (ElementType::BF16, 1e-38), (ElementType::F32, 1e-38)]
    {
        let step = 2f64.powi(-(ty.float_format().unwrap().mantissa_bits as i32));
        // The product is halfway between 1.5 + step and 1.5 + 2 * step.
        let case = |c, steps: f64| [1.5, 1.0 + step, c, 1.5 + steps * step];
        let infinite = [f64::INFINITY, 1.0, -1.0, f64::INFINITY];
        check(ty, &[case(-tiny, 1.0), case(0.0, 2.0), case(tiny, 2.0), infinite]);
    }
}

#[test]
fn it_is_written_under_its_own_name() {
    let module = program(&ArrayShape::new(ElementType::F32, &[2]).unwrap());
    assert!(module.to_string().contains("ROOT y = f32[2] fma(a, b, c)\n"), "{module}");
    assert_eq!(parse(&module.to_string()).unwrap(), module);
    let decoded = xla_proto::decode_module(&xla_proto::encode_module(&module)).unwrap();
    assert!(decoded.entry()[decoded.entry().root()].op.is_fma());
    let refusal = parse("a = s32[] parameter(0)\n y = s32[] fma(a, a, a)").unwrap_err().to_string();
    assert!(refusal.contains("fma: does not accept s32[]"), "{refusal}");
}
