//! What happens to a sum on its way to the destination.

use std::ops::Range;

use crate::{Accumulator, ElementType, Error, MatrixMut};

/// Which index of the destination picks the bias and the multiplier.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Channels {
    /// Each row is a channel.
    #[default]
    Rows,
    /// Each column is a channel.
    Columns,
}

/// How a product is combined with what the destination holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Accumulation {
    /// `destination += product`.
    Add,
    /// `destination -= product`.
    Subtract,
}

/// A fixed-point scale, worth `mantissa * 2^(exponent - 31)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Multiplier {
    mantissa: i32,
    exponent: i32,
}

impl Multiplier {
    const ONE: Self = Self { mantissa: 1 << 30, exponent: 1 };

    /// The mantissa must be 0 or more, and the exponent from -31 to 7.
    pub fn new(mantissa: i32, exponent: i32) -> Result<Self, Error> {
        if mantissa < 0 || !(-31..=7).contains(&exponent) {
            return Err(Error::Multiplier(format!("{mantissa} * 2^({exponent} - 31)")));
        }
        Ok(Self { mantissa, exponent })
    }

    /// The nearest multiplier to `scale`, which must be at least 0 and under 128.
    pub fn from_scale(scale: f64) -> Result<Self, Error> {
        if !(0.0..128.0).contains(&scale) {
            return Err(Error::Multiplier(scale.to_string()));
        }
        let exponent = (scale.log2().floor() + 1.0).clamp(-31.0, 7.0) as i32;
        Self::new((scale * 2f64.powi(31 - exponent)).round() as i32, exponent)
    }

    /// Scales `sum` with a single rounding, ties going up.
    #[inline(always)]
    fn apply(self, sum: i32) -> i64 {
        let shift = 31 - self.exponent;
        (i64::from(sum) * i64::from(self.mantissa) + (1 << (shift - 1))) >> shift
    }
}

/// A finished part of the destination. Its columns start and end at multiples of 16, or at the
/// edge. The blocks of a product cover the destination exactly once.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Block {
    /// Which matrix of the batch.
    pub batch: usize,
    /// The rows of that matrix.
    pub rows: Range<usize>,
    /// The columns of that matrix.
    pub columns: Range<usize>,
}

/// The type `A` that sums are held in, and the steps that follow, in this order: add the bias,
/// apply the multiplier, add the destination's zero point, clamp, then convert or accumulate.
#[derive(Clone, Copy, Default)]
pub struct MulParams<'a, A> {
    bias: Option<&'a [A]>,
    multipliers: Multipliers<'a>,
    clamp: Option<(A, A)>,
    pub(crate) accumulation: Option<Accumulation>,
    pub(crate) channels: Channels,
    pub(crate) on_block: Option<&'a (dyn Fn(Block) + Sync)>,
}

#[derive(Clone, Copy, Default)]
enum Multipliers<'a> {
    #[default]
    One,
    PerTensor(Multiplier),
    PerChannel(&'a [Multiplier]),
}

/// The channels of a row of sums.
#[derive(Clone, Copy)]
pub(crate) enum RowChannels {
    All(usize),
    CountingFrom(usize),
}

impl<'a, A: Accumulator> MulParams<'a, A> {
    /// A plain product. Integers saturate at the range of a narrower destination.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds one value to each channel.
    pub fn with_bias(self, bias: &'a [A]) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Says whether channels are rows, as they are by default, or columns.
    pub fn with_channels(self, channels: Channels) -> Self {
        Self { channels, ..self }
    }

    /// Keeps results between two bounds. If they cross, `lowest` wins. NaN stays NaN.
    pub fn with_clamp(self, lowest: A, highest: A) -> Self {
        Self { clamp: Some((lowest, highest)), ..self }
    }

    /// Combines each result with the destination's element, which must have the type of the sums.
    pub fn with_accumulation(self, accumulation: Accumulation) -> Self {
        Self { accumulation: Some(accumulation), ..self }
    }

    /// Calls `hook` on each block as soon as it is finished, on the thread in whose cache it lies.
    pub fn with_block_hook(self, hook: &'a (dyn Fn(Block) + Sync)) -> Self {
        Self { on_block: Some(hook), ..self }
    }

    pub(crate) fn check(&self, destination: &MatrixMut<'_>) -> Result<(), Error> {
        if self.accumulation.is_some() && destination.element != A::TYPE {
            let role = "destination of an accumulation";
            return Err(Error::Types { role, found: destination.element, accumulator: A::TYPE });
        }
        let [_, rows, columns] = destination.layout.shape();
        let channels = if self.channels == Channels::Rows { rows } else { columns };
        let check = |what, found| match found == channels {
            true => Ok(()),
            false => Err(Error::ChannelCount { what, found, channels }),
        };
        if let Multipliers::PerChannel(multipliers) = self.multipliers {
            check("multiplier", multipliers.len())?;
        }
        self.bias.map_or(Ok(()), |bias| check("bias", bias.len()))
    }

    /// The same parameters, for code in which `A` goes by the name `B`.
    pub(crate) fn cast<B: Accumulator>(&self) -> MulParams<'a, B> {
        let Self { bias, multipliers, clamp, accumulation, channels, on_block } = *self;
        let clamp = clamp.map(|(lowest, highest)| (B::convert(lowest), B::convert(highest)));
        let bias = bias.map(bytemuck::cast_slice);
        MulParams { bias, multipliers, clamp, accumulation, channels, on_block }
    }

    /// Whether sums go unchanged into a destination of their own type.
    pub(crate) fn is_plain(&self) -> bool {
        self.bias.is_none() && self.clamp.is_none() && matches!(self.multipliers, Multipliers::One)
    }

    /// Takes `sums` through every step but the conversion. Each instruction set has its own copy.
    #[inline(always)]
    pub(crate) fn apply(
        &self,
        sums: &mut [A],
        channels: RowChannels,
        destination: ElementType,
        zero_point: i32,
    ) {
        use RowChannels::{All, CountingFrom};
        match (self.bias, channels) {
            (None, _) => {}
            (Some(bias), All(channel)) => {
                let bias = bias[channel];
                for sum in &mut *sums {
                    *sum = sum.plus(bias);
                }
            }
            (Some(bias), CountingFrom(first)) => {
                for (sum, &bias) in sums.iter_mut().zip(&bias[first..]) {
                    *sum = sum.plus(bias);
                }
            }
        }
        let range = integer_range(destination).filter(|_| !A::IS_FLOAT);
        if let Some((lowest, highest)) = range {
            let scale = |sum: A, multiplier: Multiplier| {
                let shifted = multiplier.apply(sum.to_i32()) + i64::from(zero_point);
                A::convert(shifted.max(lowest.into()).min(highest.into()) as i32)
            };
            let shared = match (self.multipliers, channels) {
                (Multipliers::One, _) => Some(Multiplier::ONE),
                (Multipliers::PerTensor(multiplier), _) => Some(multiplier),
                (Multipliers::PerChannel(each), All(channel)) => Some(each[channel]),
                (Multipliers::PerChannel(each), CountingFrom(first)) => {
                    for (sum, &multiplier) in sums.iter_mut().zip(&each[first..]) {
                        *sum = scale(*sum, multiplier);
                    }
                    None
                }
            };
            if let Some(multiplier) = shared {
                for sum in &mut *sums {
                    *sum = scale(*sum, multiplier);
                }
            }
        }
        if let Some((lowest, highest)) = self.clamp {
            let storable = |bound: A| {
                range.map_or(bound, |(least, most)| A::convert(bound.to_i32().clamp(least, most)))
            };
            let (lowest, highest) = (storable(lowest), storable(highest));
            for sum in sums {
                let capped = if *sum > highest { highest } else { *sum };
                *sum = if capped < lowest { lowest } else { capped };
            }
        }
    }
}

impl<'a> MulParams<'a, i32> {
    /// Scales every sum alike. The default scale is 1.
    pub fn with_multiplier(self, multiplier: Multiplier) -> Self {
        Self { multipliers: Multipliers::PerTensor(multiplier), ..self }
    }

    /// Gives each channel a scale of its own.
    pub fn with_multipliers(self, multipliers: &'a [Multiplier]) -> Self {
        Self { multipliers: Multipliers::PerChannel(multipliers), ..self }
    }
}

pub(crate) fn integer_range(element: ElementType) -> Option<(i32, i32)> {
    match element {
        ElementType::U8 => Some((0, u8::MAX.into())),
        ElementType::I8 => Some((i8::MIN.into(), i8::MAX.into())),
        ElementType::I16 => Some((i16::MIN.into(), i16::MAX.into())),
        ElementType::I32 => Some((i32::MIN, i32::MAX)),
        ElementType::F16 | ElementType::Bf16 | ElementType::F32 | ElementType::F64 => None,
    }
}
