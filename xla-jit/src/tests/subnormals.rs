//! The detours round subnormals give the bits that the CPU's own instructions do.

use super::{random_words, run_with};
use crate::{Address, Builder, Emitter, Lane, Value};

type Formula = for<'b> fn([Value<'b>; 3]) -> Value<'b>;

const LANES: usize = 27;

/// Operands whose products and quotients crowd round the subnormal range, many with so few bits
/// that the result is a tie or just misses one.
fn operands(lane: Lane, count: usize) -> Vec<u64> {
    let (fraction, bias) = if lane == Lane::F32 { (23, 127) } else { (52, 1023) };
    let operand = |words: &[u64]| {
        let (choice, spread) = (words[0], words[0] >> 32);
        let exponent = match choice % 8 {
            0 => 0,
            1 => spread % 8,
            2 | 3 => bias - 56 + spread % 112,
            4 => bias - 3 + spread % 6,
            5 => bias / 2 - 28 + spread % 36,
            6 => 2 * bias + 1 - spread % 8,
            _ => spread % (2 * bias + 2),
        };
        let all = (1u64 << fraction) - 1;
        let mantissa = match choice >> 8 & 7 {
            0 => 0,
            1 => words[1] % 8,
            2 => all - words[1] % 4,
            3 => words[1] & all & all << (fraction - 3),
            4 => (words[1] & all) >> (spread % fraction),
            _ => words[1] & all,
        };
        (choice >> 16 & 1) << (lane.bits() - 1) | exponent << fraction | mantissa
    };
    random_words(2 * count).chunks(2).map(operand).collect()
}

fn results(b: Builder, emitter: Emitter, lane: Lane, words: &[u64], formula: Formula) -> Vec<u64> {
    let mut results = vec![0; words.len() / 3];
    let (count, word) = (results.len() as i64, 64 / i64::from(lane.bits()));
    b.repeat(b.index(0), b.index(count), LANES as i64, |i| {
        let at =
            |number| Address::new(b.argument(number), lane.into()).indexed(i, word).stride(word);
        let operands = [0, 1, 2].map(|row| b.load(at(0).offset(row * count * word), LANES));
        b.store(at(1), formula(operands));
    });
    let function = b.finish();
    assert!(function.has_detour());
    run_with(emitter, &function, words, &mut results);
    results
}

fn check(name: &str, lanes: &[Lane], rounds: usize, formula: Formula) {
    for &lane in lanes {
        let (words, emitter) = (operands(lane, 3 * LANES * rounds), Emitter::default());
        let builder = || Builder::for_target(emitter.target());
        let direct = results(builder(), emitter, lane, &words, formula);
        let detour = results(builder().avoiding_subnormals(), emitter, lane, &words, formula);
        for (i, (direct, detour)) in direct.iter().zip(&detour).enumerate() {
            let operands = [0, 1, 2].map(|row| words[row * LANES * rounds + i]);
            // Among several NaNs ARM prefers one that signals, which widening has made quiet.
            let is_nan = |bits: u64| match lane {
                Lane::F32 => f32::from_bits(bits as u32).is_nan(),
                _ => f64::from_bits(bits).is_nan(),
            };
            if cfg!(target_arch = "aarch64") && is_nan(*direct) && is_nan(*detour) {
                continue;
            }
            assert_eq!(direct, detour, "{name} of {operands:x?} in {lane:?}");
        }
    }
}

const FLOATS: &[Lane] = &[Lane::F32, Lane::F64];

#[test]
fn arithmetic_rounds_as_the_cpu_does() {
    check("product", FLOATS, 10_000, |[a, b, _]| a.guarded_mul(b));
    check("product with a constant", FLOATS, 1000, |[a, ..]| a.guarded_mul(0.9));
    check("quotient", FLOATS, 10_000, |[a, b, _]| a.guarded_div(b));
    check("root", FLOATS, 1000, |[a, ..]| a.guarded_sqrt());
    check("fused sum", &[Lane::F32], 10_000, |[a, b, c]| a.guarded_mul_add(b, c));
}

#[test]
fn functions_keep_their_bits() {
    check("exp", FLOATS, 1000, |[a, ..]| a.exp());
    check("exp that underflows", FLOATS, 1000, |[a, ..]| {
        let (lowest, range) = if a.lane() == Lane::F32 { (-105.0, 20.0) } else { (-747.0, 40.0) };
        let fraction = (a.bits() & 0xf_ffff).int_to_float(a.lane(), true) / f64::from(1 << 20);
        fraction.mul_add(range, lowest).exp()
    });
    check("expm1", FLOATS, 500, |[a, ..]| a.expm1());
    check("log1p", FLOATS, 500, |[a, ..]| a.log1p());
    check("logistic", FLOATS, 500, |[a, ..]| a.logistic());
    check("tanh", FLOATS, 500, |[a, ..]| a.tanh());
    check("sin", FLOATS, 200, |[a, ..]| a.sin());
    check("cos", FLOATS, 200, |[a, ..]| a.cos());
}
