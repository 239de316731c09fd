//! Programs that the fuzzer once found wrong, with their right values.

use xla_literal::Complex32;
use xla_tests::{Fixture, Literal, parse};

fn check(text: &str, arguments: &[Literal], results: impl IntoIterator<Item = Literal>) {
    let (module, expected) = (parse(text).unwrap(), Literal::tuple(results).unwrap());
    Fixture::local().expect_equal(&module, arguments, &expected);
}

#[test]
fn clamp_compares_u64_as_unsigned() {
    let text = "x = u64[2] parameter(0)
        high = u64[] constant(7)
        y = u64[2] clamp(x, x, high)
        ROOT t = (u64[2]) tuple(y)";
    check(text, &[Literal::vector(&[3, u64::MAX])], [Literal::vector(&[3u64, 7])]);
}

#[test]
fn a_constant_result_is_stored_before_the_first_kernel_that_reads_it() {
    let text = "x = f32[] parameter(0)
        high = s32[] parameter(1)
        zero = s32[] constant(0)
        one = f32[] constant(1)
        shared = f32[] clamp(x, one, one)
        whole = s32[] convert(shared)
        a = s32[] clamp(whole, zero, high)
        b = f32[] maximum(shared, x)
        ROOT t = (s32[], s32[], f32[]) tuple(zero, a, b)";
    let arguments = [Literal::scalar(3.0f32), Literal::scalar(5)];
    check(text, &arguments, [Literal::scalar(0), Literal::scalar(1), Literal::scalar(3.0f32)]);
}

#[test]
fn a_complex_number_is_true_by_its_real_part() {
    let text = "x = c64[2] parameter(0)\n y = pred[2] convert(x)\n ROOT t = (pred[2]) tuple(y)";
    let values = [Complex32::new(0.0, 1.0), Complex32::new(2.0, 0.0)];
    check(text, &[Literal::vector(&values)], [Literal::vector(&[false, true])]);
}

#[test]
fn a_variadic_reduction_over_one_element_of_a_transpose() {
    let text = "HloModule m
        add_both {
          a = s32[] parameter(0)
          b = s32[] parameter(1)
          c = s32[] parameter(2)
          d = s32[] parameter(3)
          first = s32[] add(a, c)
          second = s32[] add(b, d)
          ROOT both = (s32[], s32[]) tuple(first, second)
        }
        ENTRY main {
          x = s32[16,1,90] parameter(0)
          t = s32[90,1,16] transpose(x), dimensions={2,1,0}
          zero = s32[] constant(0)
          ROOT r = (s32[90,16], s32[90,16]) reduce(t, t, zero, zero), dimensions={1}, to_apply=add_both
        }";
    let values: Vec<i32> = (0..16 * 90).collect();
    let transposed = values.iter().map(|index| index % 16 * 90 + index / 16).collect();
    let expected = Literal::from_vec(&[90, 16], transposed).unwrap();
    check(text, &[Literal::from_vec(&[16, 1, 90], values).unwrap()], [expected.clone(), expected]);
}

#[test]
fn the_padding_of_a_type_with_no_zero_adds_nothing_to_a_convolution() {
    let text = "two = f8e8m0fnu[] constant(2)
        x = f8e8m0fnu[1,10,1] broadcast(two), dimensions={}
        k = f8e8m0fnu[10,1,1] broadcast(two), dimensions={}
        y = f32[1,2,1] convolution(x, k), window={size=10 pad=1_0}, dim_labels=b0f_0io->b0f
        ROOT t = (f32[1,2,1]) tuple(y)";
    check(text, &[], [Literal::from_vec(&[1, 2, 1], vec![36.0f32, 40.0]).unwrap()]);
}
