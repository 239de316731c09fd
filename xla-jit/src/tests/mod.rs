//! Compiles functions and runs them against plain Rust.
#![allow(unsafe_code)]

mod random;
mod subnormals;

use crate::{Address, Builder, Compiler, Emitter, Error, Function, Lane, MAX_LANES, Memory, Value};

/// Builds a function of two pointers, and runs it on `input` and `output`. Where there are
/// several emitters, they must agree.
fn run<I, O: Clone + PartialEq + std::fmt::Debug>(
    input: &[I],
    output: &mut [O],
    build: impl for<'b> Fn(Value<'b>, Value<'b>),
) {
    let before = output.to_vec();
    for (number, emitter) in Emitter::supported().enumerate() {
        let (b, mut own) = (Builder::for_target(emitter.target()), before.clone());
        build(b.argument(0), b.argument(1));
        run_with(emitter, &b.finish(), input, &mut own);
        if number == 0 {
            output.clone_from_slice(&own);
        }
        assert_eq!(output.iter().zip(&own).find(|(a, b)| a != b), None, "{emitter:?}");
    }
}

fn run_with<I, O>(emitter: Emitter, function: &Function, input: &[I], output: &mut [O]) {
    let mut compiler = Compiler::with_emitter(emitter).unwrap();
    let id = compiler.add(function).unwrap();
    let arguments = [input.as_ptr() as usize, output.as_mut_ptr() as usize, 0, 0];
    // SAFETY: each test's function stays inside the slices that it passes.
    unsafe { compiler.finish().unwrap().call(id, arguments) };
}

/// Applies `op` to each word, read as a `from` lane, and gives the results' bits.
fn map(words: &[u64], from: Lane, op: impl for<'b> Fn(Value<'b>) -> Value<'b>) -> Vec<u64> {
    let mut results = vec![0u64; words.len()];
    run(words, &mut results, |input, output| {
        let b = input.builder();
        let step = |i, lanes| {
            let at = |base, lane: Lane| {
                let stride = 64 / i64::from(lane.bits());
                Address::new(base, lane.into()).indexed(i, stride).stride(stride)
            };
            let result = op(b.load(at(input, from), lanes));
            // Which NaN an op gives is up to the CPU.
            let result = if result.lane().is_float() {
                result.is_nan().select(result.like(f64::NAN), result)
            } else {
                result
            };
            b.store(at(output, result.lane()), result);
        };
        let whole = (words.len() / 21 * 21) as i64;
        b.repeat(b.index(0), b.index(whole), 21, |i| step(i, 21));
        (whole..words.len() as i64).for_each(|i| step(b.index(i), 1));
    });
    results
}

fn random_words(count: usize) -> Vec<u64> {
    let mut state = 1u64;
    let mut next = || {
        state =
            state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        state ^ (state >> 32)
    };
    (0..count).map(|_| next()).collect()
}

#[test]
fn copies_of_every_length_and_stride_touch_only_their_lanes() {
    let input: Vec<u8> = (0..2048).map(|i| (i % 251 + 1) as u8).collect();
    for memory in [Memory::U8, Memory::I16, Lane::F32.into(), Lane::I64.into()] {
        for (lanes, stride) in (1..=MAX_LANES).flat_map(|lanes| [(lanes, 1), (lanes, 3)]) {
            let mut output = [0u8; 2048];
            run(&input, &mut output, |from, to| {
                let at = |base| Address::new(base, memory).offset(1).stride(stride as i64);
                from.builder().store(at(to), from.builder().load(at(from), lanes));
            });
            let is_copied = |byte: usize| {
                (0..lanes).any(|lane| byte / memory.bytes() as usize == 1 + lane * stride)
            };
            let expected: Vec<u8> =
                (0..2048).map(|i| if is_copied(i) { input[i] } else { 0 }).collect();
            assert_eq!(output[..], expected, "{memory:?} x{lanes} every {stride}");
        }
    }
}

#[test]
fn lanes_at_every_short_step_arrive_in_order() {
    fn check<T: Copy + Default + From<u16> + PartialEq + std::fmt::Debug>(lane: Lane) {
        let input: Vec<T> = (0..400).map(T::from).collect();
        for (step, lanes) in (-9..=9).flat_map(|step| [4, 8, 11, 16, 21].map(|lanes| (step, lanes)))
        {
            let mut output = vec![T::default(); lanes];
            run(&input, &mut output, |from, to| {
                let (b, at) = (from.builder(), |base| Address::new(base, lane.into()));
                b.store(at(to), b.load(at(from).offset(200).stride(step), lanes));
            });
            let expected: Vec<_> =
                (0..lanes as i64).map(|i| input[(200 + i * step) as usize]).collect();
            assert_eq!(output, expected, "{lane:?} x{lanes} every {step}");
        }
    }
    check::<u32>(Lane::I32);
    check::<u64>(Lane::I64);
}

#[test]
fn stores_through_a_private_pointer_stay_only_if_it_is_read() {
    for (is_read, expected) in [(false, [0, 0]), (true, [7, 7])] {
        let mut output = [0i32; 2];
        run::<u8, _>(&[], &mut output, |_, to| {
            let (b, at) = (to.builder(), Address::new(to, Lane::I32.into()));
            b.make_private(to);
            b.store(at, b.constant(Lane::I32, 7));
            b.when(b.index(is_read.into()), || b.store(at.offset(1), b.load_now(at, 1)));
        });
        assert_eq!(output, expected);
    }
}

#[test]
fn two_vectors_of_every_length_interleave() {
    fn check<T: Copy + Default + From<u8> + PartialEq + std::fmt::Debug>(lane: Lane) {
        let input: Vec<T> = (0..64).map(T::from).collect();
        for lanes in 1..=MAX_LANES / 2 {
            let mut output = vec![T::default(); 2 * lanes];
            run(&input, &mut output, |from, to| {
                let (b, at) = (from.builder(), |base| Address::new(base, lane.into()));
                b.store(
                    at(to),
                    b.load(at(from), lanes).interleave(b.load(at(from).offset(32), lanes)),
                );
            });
            assert_eq!(
                output,
                (0..lanes).flat_map(|i| [input[i], input[32 + i]]).collect::<Vec<_>>()
            );
        }
    }
    check::<u32>(Lane::I32);
    check::<u64>(Lane::I64);
}

#[test]
fn floats_are_compared_straight_from_any_address() {
    let input = [-1.0f32, 2.0, -3.0, 4.0, 5.0, -6.0, 7.0];
    for first in 0..4 {
        let mut output = [0i32; 4];
        run(&input, &mut output, |from, to| {
            let b = from.builder();
            let x = b.load(Address::new(from, Lane::F32.into()).offset(first as i64), 4);
            b.store(Address::new(to, Lane::I32.into()), x.gt(0).bits());
        });
        assert_eq!(output, std::array::from_fn(|i| -i32::from(input[first + i] > 0.0)));
    }
}

#[test]
fn gathers_extracts_and_overlays_move_the_right_lanes() {
    let input: Vec<i32> = (0..64).map(|i| i * 10).collect();
    let mut output = [0i32; 12];
    run(&input, &mut output, |from, to| {
        let b = from.builder();
        let distances = b.lane_ids(Lane::I64, 20) * 3;
        let gathered = b.gather(Address::new(from, Lane::I32.into()), distances);
        let mixed =
            gathered.extract(0, 12).overlay(gathered.extract(12, 3)) + gathered.extract(5, 1);
        b.store(Address::new(to, Lane::I32.into()), mixed);
    });
    assert_eq!(output, [12, 13, 14, 3, 4, 5, 6, 7, 8, 9, 10, 11].map(|lane| (lane + 5) * 30));
}

#[test]
fn halves_of_every_length_fold_and_masks_tell_if_any_lane_is_set() {
    let input: Vec<i64> = (0..64).map(|i| 1 << (i % 60) | i).collect();
    for (lane, lanes) in [Lane::I32, Lane::I64]
        .into_iter()
        .flat_map(|lane| (1..=MAX_LANES).map(move |lanes| (lane, lanes)))
    {
        let mut output = [0i64; 5];
        run(&input, &mut output, |from, to| {
            let b = from.builder();
            let x = b.load(Address::new(from, Lane::I64.into()), lanes).resize(lane, true);
            let position = b.lane_ids(lane, lanes);
            let (last, beyond) = (position.eq(lanes as i64 - 1), position.ge(lanes as i64));
            let results = [
                fold_in_halves(x, |a, b| a ^ b).to_index(),
                fold_in_halves(last, |a, b| a ^ b).bits().to_index(),
                last.any().ne(0),
                beyond.any().ne(0),
                (!position.lt(lanes as i64)).any().ne(0),
            ];
            for (i, result) in (0..).zip(results) {
                b.store(Address::new(to, Lane::I64.into()).offset(i), result.to_scalar(Lane::I64));
            }
        });
        let all = input[..lanes].iter().fold(0, |all, x| all ^ x);
        let all = if lane == Lane::I32 { all as i32 as i64 } else { all };
        assert_eq!(output, [all, -1, -1, 0, 0], "{lane:?} x{lanes}");
    }
}

fn fold_in_halves<'b>(mut x: Value<'b>, merge: fn(Value<'b>, Value<'b>) -> Value<'b>) -> Value<'b> {
    while x.lanes() > 1 {
        let half = x.lanes().next_power_of_two() / 2;
        let rest = x.lanes() - half;
        x = x.extract(0, half).overlay(merge(x.extract(0, rest), x.extract(half, rest)));
    }
    x
}

#[test]
fn loops_carry_more_values_than_there_are_registers() {
    for count in [2, 11, 14, 40] {
        let mut expected: Vec<i32> = (0..count).collect();
        for round in 0..35 {
            expected.rotate_left(1);
            expected[0] = expected[0].wrapping_mul(3).wrapping_add(round % 7);
        }
        let mut output = vec![0i32; count as usize];
        run(&[0u8], &mut output, |_, to| {
            let b = to.builder();
            let first: Vec<_> = (0..count).map(|i| b.constant(Lane::I32, i as u64)).collect();
            let last = b.fold(b.index(0), b.index(5), 1, &first, |_, outer| {
                b.fold(b.index(0), b.index(7), 1, outer, |i, inner| {
                    let mut next = inner.to_vec();
                    next.rotate_left(1);
                    next[0] = next[0] * 3 + i.to_scalar(Lane::I32);
                    next
                })
            });
            for (i, value) in (0..).zip(last) {
                b.store(Address::new(to, Lane::I32.into()).offset(i), value);
            }
        });
        assert_eq!(output, expected);
    }
}

#[test]
fn conversions_round_once_and_saturate() {
    let mut words = random_words(4000);
    words.iter_mut().enumerate().for_each(|(i, word)| *word = (*word as i64 >> (i % 64)) as u64);
    words.extend([0, u64::MAX, 1 << 63, (1 << 60) + (1 << 36) + 1, 0x8000_0080_0000_0001]);
    let check =
        |words: &[u64], from, op: for<'b> fn(Value<'b>) -> Value<'b>, rust: fn(u64) -> u64| {
            assert_eq!(map(words, from, op), words.iter().map(|&w| rust(w)).collect::<Vec<_>>());
        };
    use Lane::{F32, F64, I32, I64};
    check(&words, I64, |x| x.int_to_float(F32, true), |w| (w as i64 as f32).to_bits().into());
    check(&words, I64, |x| x.int_to_float(F32, false), |w| (w as f32).to_bits().into());
    check(&words, I64, |x| x.int_to_float(F64, true), |w| (w as i64 as f64).to_bits());
    check(&words, I64, |x| x.int_to_float(F64, false), |w| (w as f64).to_bits());
    check(&words, I32, |x| x.int_to_float(F32, false), |w| (w as u32 as f32).to_bits().into());
    check(&words, I64, |x| x.shr_signed(7) * x, |w| ((w as i64 >> 7) as u64).wrapping_mul(w));

    let floats = words.iter().map(|&w| w as i64 as f64 * 2.5).chain([f64::NAN, f64::INFINITY]);
    let floats: Vec<u64> = floats.map(f64::to_bits).collect();
    check(&floats, F64, |x| x.float_to_int(I64, true), |w| f64::from_bits(w) as i64 as u64);
    check(&floats, F64, |x| x.float_to_int(I64, false), |w| f64::from_bits(w) as u64);
    check(
        &floats,
        F64,
        |x| x.float_to_int(I32, true),
        |w| (f64::from_bits(w) as i32 as u32).into(),
    );
    check(&floats, F64, |x| x.float_to_int(I32, false), |w| (f64::from_bits(w) as u32).into());
}

#[test]
fn every_f16_widens_exactly_and_ties_narrow_to_even() {
    let codes: Vec<u64> = (0..0x7c00).chain(0x8000..0xfc00).collect();
    let value = |code: u64| {
        let (exponent, mantissa) = ((code >> 10 & 31) as i32, (code & 0x3ff) as f32);
        let size = if exponent == 0 {
            mantissa * 2f32.powi(-24)
        } else {
            (1024.0 + mantissa) * 2f32.powi(exponent - 25)
        };
        if code >> 15 == 1 { -size } else { size }
    };
    let widened: Vec<u64> = codes.iter().map(|&code| value(code).to_bits().into()).collect();
    assert_eq!(map(&codes, Lane::I32, |x| x.widen_half()), widened);
    let ties: Vec<u64> =
        codes.iter().map(|&code| value(code).midpoint(value(code + 1)).to_bits().into()).collect();
    let even: Vec<u64> = codes.iter().map(|code| code.next_multiple_of(2)).collect();
    assert_eq!(map(&ties, Lane::F32, |x| x.narrow_to_half()), even);

    let special = map(&[0x7c00, 0xfc00].repeat(11), Lane::I32, |x| x.widen_half());
    assert_eq!(special, [0x7f80_0000, 0xff80_0000].repeat(11));
    let beyond = [65519.9, 65520.0, -1e30, f32::INFINITY, f32::NAN].map(|x| x.to_bits().into());
    let narrowed = map(&beyond.repeat(5), Lane::F32, |x| x.narrow_to_half());
    assert_eq!(narrowed, [0x7bff, 0x7c00, 0xfc00, 0x7c00, 0x7e00].repeat(5));
}

#[test]
fn quotients_are_exact_at_the_top_of_their_range() {
    for largest in [1000, (1 << 31) - 1, 1 << 45] {
        for divisor in [1, 3, 7, 64, 1000, (1 << 30) + 1] {
            let dividends =
                [largest, (largest / divisor * divisor - 1).max(0), largest / divisor * divisor];
            let mut quotients = [0i64; 3];
            run(&dividends, &mut quotients, |from, to| {
                let b = from.builder();
                b.repeat(b.index(0), b.index(3), 1, |i| {
                    let at = |base| Address::new(base, Lane::I64.into()).indexed(i, 1);
                    b.store(
                        at(to),
                        b.load_index(at(from)).quotient(divisor, largest).to_scalar(Lane::I64),
                    );
                });
            });
            assert_eq!(quotients, dividends.map(|dividend| dividend / divisor));
        }
    }
}

#[test]
fn transcendental_functions_are_within_four_ulp() {
    type Case = (&'static str, for<'b> fn(Value<'b>) -> Value<'b>, fn(f64) -> f64);
    let cases: [Case; 10] = [
        ("exp", |x| x.exp(), libm::exp),
        ("expm1", |x| x.expm1(), libm::expm1),
        ("log", |x| x.log(), libm::log),
        ("log1p", |x| x.log1p(), libm::log1p),
        ("tanh", |x| x.tanh(), libm::tanh),
        ("erf", |x| x.erf(), libm::erf),
        ("sin", |x| x.sin(), libm::sin),
        ("cos", |x| x.cos(), libm::cos),
        ("tan", |x| x.tan(), libm::tan),
        ("pow", |x| x.pow(x.like(-3)), |x| libm::pow(x, -3.0)),
    ];
    let words = random_words(60_000);
    let sample = |(i, &word): (usize, &u64)| match i % 6 {
        0 => f64::from_bits(word),
        1 => f32::from_bits(word as u32).into(),
        scale => word as i64 as f64 / 2f64.powi(63) * [1.5, 5.0, 110.0, 750.0][scale - 2],
    };
    let specials =
        [0.0, -0.0, 1.0, -1.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 1e-310, 1e-44];
    let inputs: Vec<f64> = words.iter().enumerate().map(sample).chain(specials).collect();
    for (name, op, exact) in cases {
        let doubles: Vec<u64> = inputs.iter().map(|x| x.to_bits()).collect();
        for (&x, got) in inputs.iter().zip(map(&doubles, Lane::F64, op)) {
            let both_nan = exact(x).is_nan() && f64::from_bits(got).is_nan();
            assert!(both_nan || got.abs_diff(exact(x).to_bits()) < 4, "{name}({x:e}) in f64");
        }
        let singles: Vec<u64> = inputs.iter().map(|&x| (x as f32).to_bits().into()).collect();
        for (&x, got) in inputs.iter().zip(map(&singles, Lane::F32, op)) {
            let want = exact((x as f32).into()) as f32;
            let both_nan = want.is_nan() && f32::from_bits(got as u32).is_nan();
            assert!(both_nan || got.abs_diff(want.to_bits().into()) < 4, "{name}({x:e}) in f32");
        }
    }
}

#[test]
fn invariants_leave_loops_and_equal_values_are_shared() {
    let b = Builder::new();
    let data = Address::new(b.argument(0), Lane::F32.into());
    b.repeat(b.index(1), b.index(17), 8, |i| {
        let scale = b.load(data, 1).sqrt();
        b.store(data.indexed(i, 1), b.load(data.indexed(i, 1), 8) * scale * b.load(data, 1).sqrt());
    });
    expect_test::expect![[r#"
        v0: index = argument(0)
        v4: f32 = load [v0]
        v5: f32 = sqrt v4
        v7: f32x8 = splat v5
        loop (v3 = 1) {
          v6: f32x8 = load [v0 + v3*4]
          v8: f32x8 = mul v6, v7
          v9: f32x8 = mul v8, v7
          store [v0 + v3*4], v9
          v12: index = add v3, 8
          v13: index = lt v12, 17
        } while v13 (v15 = v12)
    "#]]
    .assert_eq(&b.finish().to_string());
}

#[test]
fn the_verifier_refuses_mixed_types() {
    let b = Builder::new();
    let at = |lane: Lane| Address::new(b.argument(0), lane.into());
    b.store(at(Lane::F32), b.load(at(Lane::F32), 4) + b.load(at(Lane::I32), 4));
    let refusal = Compiler::new().unwrap().add(&b.finish());
    assert!(matches!(refusal, Err(Error::Invalid(why)) if why.contains("add v1, v2")));
}

#[test]
fn a_function_for_avx512_is_refused_by_other_emitters() {
    let function = Builder::for_target(Emitter::Avx512.target()).finish();
    for emitter in Emitter::supported() {
        let added = Compiler::with_emitter(emitter).unwrap().add(&function);
        assert_eq!(added.is_ok(), emitter == Emitter::Avx512);
    }
}
