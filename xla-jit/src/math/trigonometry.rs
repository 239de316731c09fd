//! Sine, cosine and tangent.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2};

use crate::{Lane, Value};

/// `(sin(r) / r - 1) / r^2` in `r^2`, for `r^2 <= 0.63`.
const SIN_32: &[f64] = &[-1.666665417e-01, 8.332128136e-03, -1.951039384e-04];
const SIN_64: &[f64] = &[
    -0.16666666666666627,
    0.008333333333321204,
    -0.0001984126982880492,
    2.755731333327243e-06,
    -2.505070045806601e-08,
    1.589337520699987e-10,
];
/// `(cos(r) - 1) / r^2` in `r^2`, on the same interval.
const COS_32: &[f64] = &[-4.999999970e-01, 4.166662048e-02, -1.388667206e-03, 2.438170433e-05];
const COS_64: &[f64] = &[
    -0.5,
    0.04166666666666646,
    -0.0013888888888861125,
    2.4801587283548305e-05,
    -2.7557312954680386e-07,
    2.087555919188489e-09,
    -1.1352048900437186e-11,
];
/// Three floats that sum to half of pi.
const QUARTER_TURN_32: [f64; 3] = [FRAC_PI_2, -4.371138828673793e-08, -1.7151245100058819e-15];
const QUARTER_TURN_64: [f64; 3] = [FRAC_PI_2, 6.123233995736766e-17, -1.4973849048591698e-33];

impl Value<'_> {
    /// The sine.
    pub fn sin(self) -> Self {
        self.keeping_tiny(|x| x.eq(0).select(x, x.sine_after_turns(0, "sin", libm::sin)))
    }

    /// The cosine.
    pub fn cos(self) -> Self {
        self.unless_tiny().sine_after_turns(1, "cos", libm::cos)
    }

    /// The tangent.
    pub fn tan(self) -> Self {
        if self.lane() == Lane::F32 {
            return self.to_float(Lane::F64).tan().to_float(Lane::F32);
        }
        self.keeping_tiny(|x| {
            let (quadrant, sine, cosine) = x.quadrant_sine_and_cosine();
            let is_even = (quadrant & 1).eq(0);
            let tangent = is_even.select(sine, -cosine) / is_even.select(cosine, sine);
            x.eq(0).select(x, x.unless_large(tangent, "tan", libm::tan))
        })
    }

    /// The sine of this value plus some quarter turns.
    fn sine_after_turns(self, turns: i64, name: &'static str, exact: fn(f64) -> f64) -> Self {
        let (quadrant, sine, cosine) = self.quadrant_sine_and_cosine();
        let quadrant = quadrant + turns;
        let sign = (quadrant & 2) << i64::from(self.lane().bits() - 2);
        let result = (quadrant & 1).eq(0).select(sine, cosine) ^ sign.bitcast(self.lane());
        self.unless_large(result, name, exact)
    }

    /// `exact` serves arguments too large to reduce.
    fn unless_large(self, result: Self, name: &'static str, exact: fn(f64) -> f64) -> Self {
        let is_large = self.abs().gt(self.pick(32_768.0, 1e9));
        self.builder().call_where(is_large, &self.in_rust(name, exact), &[self], &[result])[0]
    }

    /// The nearest number of quarter turns, in the low bits of an integer, and those of what is left.
    fn quadrant_sine_and_cosine(self) -> (Self, Self, Self) {
        let rounded = self.mul_add(FRAC_2_PI, self.rounder());
        let n = rounded - self.rounder();
        let parts = self.pick(QUARTER_TURN_32, QUARTER_TURN_64);
        let r = parts.iter().fold(self, |r, &part| n.mul_add(-part, r));
        let square = r * r;
        let sine = (r * square).mul_add(square.polynomial(self.pick(SIN_32, SIN_64)), r);
        let cosine = square.mul_add(square.polynomial(self.pick(COS_32, COS_64)), 1.0);
        (rounded.bits(), sine, cosine)
    }
}
