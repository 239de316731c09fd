//! Random functions with many live values. On any number of lanes, and with every emitter, each
//! lane must get what it does as a scalar.

use super::{random_words, run_with};
use crate::{Address, Builder, Emitter, Function, Lane, MAX_LANES, Memory, Target, Value, x86};

const KINDS: [Lane; 6] = [Lane::I32, Lane::I64, Lane::F32, Lane::F64, Lane::Mask32, Lane::Mask64];
const MOST_RESULTS: usize = 48;

struct Generator<'b> {
    b: &'b Builder,
    choices: std::vec::IntoIter<u64>,
    values: Vec<Value<'b>>,
    /// The position of the first lane, and how many there are.
    first: Value<'b>,
    lanes: usize,
}

impl<'b> Generator<'b> {
    fn below(&mut self, bound: usize) -> usize {
        (self.choices.next().expect("there are enough choices") >> 8) as usize % bound
    }

    fn load(&mut self, memory: Memory) -> Value<'b> {
        let step = [1, 1, 1, 1, 0, -1, 2, 3, -4, 7][self.below(10)];
        let at = Address::new(self.b.argument(0), memory).offset(300 + self.below(50) as i64);
        self.b
            .load(at.indexed(self.first, step).stride(step), if step == 0 { 1 } else { self.lanes })
    }

    /// An earlier value of this kind, or a new one.
    fn pick(&mut self, lane: Lane) -> Value<'b> {
        let (choice, bits) = (self.below(12), self.below(usize::MAX) as u64);
        let earlier: Vec<_> = self.values.iter().filter(|value| value.lane() == lane).collect();
        match choice {
            2.. if !earlier.is_empty() => *earlier[bits as usize % earlier.len()],
            _ if lane.is_mask() => self.pick(lane.integer()).lt(0),
            0 if !lane.is_float() => self.b.constant(lane, bits),
            _ if lane.is_float() => self.load(Memory::I16).int_to_float(lane, true),
            _ => self.load(lane.into()),
        }
    }

    fn integer(&mut self, lane: Lane) -> Value<'b> {
        let [a, b, c] = [(); 3].map(|()| self.pick(lane));
        let (signed, amount) = (self.below(2) == 0, self.below(lane.bits() as usize) as i64);
        let (other, float) = (KINDS[self.below(2)], KINDS[2 + self.below(2)]);
        match self.below(14) {
            0 => a + b * c,
            1 => a.min(b) - c.max(b),
            2 => (a & b) ^ (c | a),
            3 => !a.and_not(b ^ c),
            4 => (a << amount) | (a >> (i64::from(lane.bits()) - amount)),
            5 => a.shr_signed(amount) + (b >> (c & 127)),
            6 => (a << (c & 127)) + b.shr_signed(c & 127),
            7 => self.pick(other).resize(lane, signed),
            8 => self.pick(float).float_to_int(lane, signed),
            9 => self.pick(lane.mask()).bits(),
            10 => {
                let memory = [Memory::U8, Memory::I8, Memory::U16][self.below(3)];
                self.load(memory).resize(lane, signed)
            }
            11 => {
                self.b.gather(Address::new(self.b.argument(0), lane.into()), self.pick(other) & 255)
            }
            12 => self.finite(Lane::F32).narrow_to_half().resize(lane, signed),
            _ => self
                .pick(KINDS[4 + signed as usize])
                .select(a + b, if amount < 9 { c.like(0) } else { c }),
        }
    }

    fn float(&mut self, lane: Lane) -> Value<'b> {
        let [a, b, c] = [(); 3].map(|()| self.pick(lane));
        let (signed, other) = (self.below(2) == 0, self.below(2));
        match self.below(10) {
            0 => a * b - c,
            1 => a.mul_add(b, c) / b,
            2 => a.min(b).max(c).abs().sqrt(),
            3 => (a * 0.37).floor() + (b * 0.5).round_even(),
            4 => (a * 1e-3).exp(),
            5 => a.sin(),
            6 => self.pick(KINDS[other]).int_to_float(lane, signed),
            7 => self.pick(KINDS[2 + other]).to_float(lane),
            8 => self.load(Memory::U16).widen_half().to_float(lane),
            _ => self.pick(KINDS[4 + other]).select(if signed { a * b } else { a }, c),
        }
    }

    /// Which NaN an op gives is up to the CPU.
    fn finite(&mut self, lane: Lane) -> Value<'b> {
        let x = self.pick(lane);
        x.eq(x).select(x, 1)
    }

    fn mask(&mut self, lane: Lane) -> Value<'b> {
        let [a, b, c] = [(); 3].map(|()| self.pick(lane));
        let kind =
            [lane.integer(), if lane.is_wide() { Lane::F64 } else { Lane::F32 }][self.below(2)];
        let [x, y] = [(); 2].map(|()| self.pick(kind));
        match self.below(8) {
            0 => x.lt(y),
            1 => x.le(y),
            2 => x.ge(3) ^ x.ne(y),
            3 => (a | b).and_not(c),
            4 => a.select(b, c),
            5 => (!a).bits().bitcast(lane),
            _ => {
                let other = KINDS[4 + self.below(2)];
                self.pick(other).select(a, b.like(0))
            }
        }
    }

    fn value(&mut self, lane: Lane) -> Value<'b> {
        let value = match lane {
            Lane::I32 | Lane::I64 => self.integer(lane),
            Lane::F32 | Lane::F64 => self.float(lane),
            Lane::Mask32 | Lane::Mask64 => self.mask(lane),
        };
        // Constants would take the type of their partner.
        if value.as_constant().is_some() { self.value(lane) } else { value }
    }

    fn steps(&mut self, most: usize) {
        for _ in 0..self.below(most) {
            let lane = KINDS[self.below(KINDS.len())];
            let value = self.value(lane);
            self.values.push(value);
        }
    }

    /// A loop that carries the latest values, and passes each kind of them round.
    fn repeat(&mut self) {
        let count = self.below(14).min(self.values.len());
        let (b, outside) = (self.b, self.values.clone());
        let first: Vec<_> = outside.iter().rev().take(count).map(|x| x.splat(self.lanes)).collect();
        let last = b.fold(b.index(0), b.index(3), 1, &first, |_, current| {
            self.values.extend(current);
            self.steps(10);
            current.iter().map(|old| self.pick(old.lane())).collect()
        });
        self.values = [outside, last].concat();
    }
}

/// The function for `seed`, which takes `count` positions `lanes` at a time.
fn function(seed: usize, count: usize, lanes: usize, target: Target) -> Function {
    let b = Builder::for_target(target);
    b.repeat(b.index(0), b.index(count as i64), lanes as i64, |first| {
        let salt = |word: u64| word.wrapping_mul(2 * seed as u64 + 1).rotate_left(seed as u32);
        let choices = random_words(3000).into_iter().map(salt).collect::<Vec<_>>().into_iter();
        let mut g = Generator { b: &b, choices, values: Vec::new(), first, lanes };
        g.steps(20);
        g.repeat();
        g.steps(10);
        for (row, value) in g.values.into_iter().take(MOST_RESULTS).enumerate() {
            let value =
                if value.lane().is_float() { value.eq(value).select(value, 1) } else { value };
            let memory = match (value.lane(), row % 4) {
                (Lane::I32, 0) => Memory::U8,
                (Lane::I32, 1) => Memory::U16,
                (lane, _) => lane.integer().into(),
            };
            let step = if row % 5 == 4 && memory.bytes() < 8 { 2 } else { 1 };
            let at = Address::new(b.argument(1), memory)
                .offset((row * 8 * MAX_LANES) as i64 / memory.bytes());
            b.store(at.indexed(first, step).stride(step), value.bits().splat(lanes));
        }
    });
    b.finish()
}

#[test]
fn every_lane_gets_what_it_would_as_a_scalar() {
    let input = random_words(1024);
    for seed in 0..4 * MAX_LANES {
        let count = seed % MAX_LANES + 1;
        let results = |emitter: Emitter, lanes| {
            let mut output = vec![0u64; MOST_RESULTS * MAX_LANES];
            run_with(emitter, &function(seed, count, lanes, emitter.target()), &input, &mut output);
            output
        };
        // Scalars without AVX-512's own ops are the plainest code that this machine has.
        let plain = Emitter::supported().find(|&emitter| emitter != Emitter::Avx512).unwrap();
        let expected = results(plain, 1);
        for emitter in Emitter::supported() {
            let wrong = results(emitter, count).iter().zip(&expected).position(|(a, b)| a != b);
            assert_eq!(
                wrong.map(|word| word / MAX_LANES),
                None,
                "seed {seed}, {emitter:?}, x{count}"
            );
        }
    }
}

/// Any machine can make this code, though it may be unable to run it.
#[test]
fn code_for_avx512_uses_what_it_has() {
    let mut text = String::new();
    for seed in 0..2 * MAX_LANES {
        let (count, mut assembler) = (seed % MAX_LANES + 1, x86::Assembler::new());
        let function = function(seed, count, count, Target::AVX512);
        let range = x86::compile(&function, Target::AVX512, &mut assembler);
        text += &x86::disassemble(&assembler.finish()[range], 0);
    }
    let wanted =
        "zmm31 {k7} }{z} {1to16} {1to8} vpternlog vprold vpermt2d vcvtuqq2pd vcvtph2ps vscalefps";
    assert_eq!(wanted.split(' ').filter(|word| !text.contains(word)).collect::<Vec<_>>(), [""; 0]);
    assert!(!text.contains("(bad)"));
}
