//! One item of a batched call: its operands as matrices, and its results, with their shapes checked.

use faer::traits::ComplexField;
use faer::{ColRef, Mat, MatRef};
use num_complex::{Complex64, ComplexFloat};
use xla_literal::Scalar;
use xla_service::{CustomCallFrame, Error, Result};
use xla_shape::{ArrayShape, Dims};

use super::{elements, workspace};

/// `f64` or `Complex64`.
pub(super) trait Number:
    ComplexField<Real = f64, Canonical = Self>
    + ComplexFloat<Real = f64>
    + From<f64>
    + Into<Complex64>
    + 'static
{
    fn from_complex(value: Complex64) -> Self;

    fn of(real: f64) -> Self {
        real.into()
    }

    fn magnitude(self) -> f64 {
        ComplexFloat::abs(self)
    }

    fn square_magnitude(self) -> f64 {
        (self * self.conj()).re()
    }

    fn times(self, factor: f64) -> Self;

    /// Division that does not overflow on the way.
    fn over(self, divisor: Self) -> Self;
}

impl Number for f64 {
    fn from_complex(value: Complex64) -> Self {
        value.re
    }

    fn times(self, factor: f64) -> Self {
        self * factor
    }

    fn over(self, divisor: Self) -> Self {
        self / divisor
    }
}

impl Number for Complex64 {
    fn from_complex(value: Complex64) -> Self {
        value
    }

    fn times(self, factor: f64) -> Self {
        self * factor
    }

    fn over(self, divisor: Self) -> Self {
        xla_literal::math::complex::divide(self, divisor)
    }
}

pub(super) struct Problem<'f, 'a, 'r> {
    frame: &'f mut CustomCallFrame<'a, 'r>,
    options: Vec<(String, usize)>,
    batch: Dims,
    item: usize,
}

impl<'f, 'a, 'r> Problem<'f, 'a, 'r> {
    /// The batch is all but the last `item_rank` dimensions of the first operand.
    pub fn first(frame: &'f mut CustomCallFrame<'a, 'r>, item_rank: usize) -> Result<Self> {
        let dims = frame.operands().first().map_or(&[][..], |(shape, _)| shape.dims());
        let too_few = || {
            Error::invalid_argument(format_args!("operand 0 needs at least {item_rank} dimensions"))
        };
        let batch = dims[..dims.len().checked_sub(item_rank).ok_or_else(too_few)?].into();
        let options = options(&String::from_utf8_lossy(frame.config()));
        Ok(Self { frame, options, batch, item: 0 })
    }

    pub fn is_complex(&self) -> bool {
        self.frame.operands()[0].0.element_type().is_complex()
    }

    /// The distance from 1 to the next number of the operands' type.
    pub fn epsilon(&self) -> f64 {
        let format = self.frame.operands()[0].0.element_type().real_type().float_format();
        format.map_or(f64::EPSILON, |format| 1.0 / (1u64 << format.mantissa_bits) as f64)
    }

    pub fn for_each_item(&mut self, routine: super::Routine) -> Result<()> {
        if self.frame.results().all(|(_, bytes)| bytes.is_empty()) {
            return Ok(());
        }
        (0..self.batch.iter().product()).try_for_each(|item| {
            self.item = item;
            routine(self)
        })
    }

    pub fn config(&self) -> &[u8] {
        self.frame.config()
    }

    /// A number or a truth value from the configuration.
    pub fn option(&self, name: &str) -> Result<usize> {
        let entry = self.options.iter().find(|entry| entry.0 == name);
        entry.map(|entry| entry.1).ok_or_else(|| {
            let text = String::from_utf8_lossy(self.config());
            Error::invalid_argument(format_args!("backend_config `{text}` gives no `{name}`"))
        })
    }

    /// Whether an option is this letter, in LAPACK's manner.
    pub fn is(&self, name: &str, letter: u8) -> Result<bool> {
        Ok(self.option(name)? == usize::from(letter))
    }

    /// A vector comes as one column.
    fn operand<T: Number>(&self, index: usize, rank: usize) -> Result<Mat<T>> {
        let missing = || Error::invalid_argument(format_args!("there is no operand {index}"));
        let &(shape, bytes) = self.frame.operands().get(index).ok_or_else(missing)?;
        let dims = shape.dims().strip_prefix(&self.batch[..]).filter(|dims| dims.len() == rank);
        let dims = dims.ok_or_else(|| wrong_shape("operand", index, shape))?;
        let ty = shape.element_type();
        let size = dims.iter().product::<usize>() * ty.byte_size();
        elements::read(
            ty,
            &bytes[self.item * size..][..size],
            [dims[0], dims[1..].iter().product()],
        )
    }

    pub fn matrix<T: Number>(&self, index: usize) -> Result<Mat<T>> {
        self.operand(index, 2)
    }

    pub fn square<T: Number>(&self, index: usize) -> Result<Mat<T>> {
        let matrix = self.matrix(index)?;
        self.require(index, matrix.nrows() == matrix.ncols())?;
        Ok(matrix)
    }

    pub fn vector<T: Number>(&self, index: usize) -> Result<Vec<T>> {
        workspace::list(self.operand(index, 1)?.col_as_slice(0).iter().copied())
    }

    /// Refuses an operand whose dimensions do not go with the others'.
    pub fn require(&self, index: usize, fits: bool) -> Result<()> {
        if fits {
            Ok(())
        } else {
            Err(wrong_shape("operand", index, self.frame.operands()[index].0))
        }
    }

    /// The result's own dimensions are the first `rank` of the matrix's.
    fn put<T: Number>(&mut self, index: usize, rank: usize, matrix: MatRef<'_, T>) -> Result<()> {
        let missing = || Error::invalid_argument(format_args!("there is no result {index}"));
        let (shape, bytes) = self.frame.results().nth(index).ok_or_else(missing)?;
        let dims = [matrix.nrows(), matrix.ncols()];
        if shape.dims().strip_prefix(&self.batch[..]) != Some(&dims[..rank]) {
            return Err(wrong_shape("result", index, shape));
        }
        let ty = shape.element_type();
        let size = dims[0] * dims[1] * ty.byte_size();
        elements::write(ty, &mut bytes[self.item * size..][..size], matrix);
        Ok(())
    }

    pub fn put_matrix<T: Number>(&mut self, index: usize, matrix: MatRef<'_, T>) -> Result<()> {
        self.put(index, 2, matrix)
    }

    pub fn put_vector<T: Number>(
        &mut self,
        index: usize,
        values: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    ) -> Result<()> {
        let values = workspace::list(values.into_iter())?;
        self.put(index, 1, ColRef::from_slice(&values).as_mat())
    }

    /// LAPACK's status: 0, or the place where the routine failed, counted from 1.
    pub fn put_info(&mut self, index: usize, info: usize) -> Result<()> {
        self.put(index, 0, ColRef::from_slice(&[info as f64]).as_mat())
    }

    /// Fills the floats of this item's results with NaN, and its status, if it has one, with 1.
    pub fn fail(&mut self) -> Result<()> {
        let items = self.batch.iter().product::<usize>();
        for (shape, bytes) in self.frame.results() {
            let (ty, count) = (shape.element_type(), shape.element_count() / items);
            let value = if ty.is_integer() {
                Scalar::Signed(1)
            } else {
                Scalar::Complex(Complex64::new(f64::NAN, f64::NAN))
            };
            bytes
                .chunks_mut(ty.byte_size())
                .skip(self.item * count)
                .take(count)
                .for_each(|place| value.write(ty, place));
        }
        Ok(())
    }
}

fn wrong_shape(role: &str, index: usize, shape: &ArrayShape) -> Error {
    Error::invalid_argument(format_args!(
        "{role} {index} is {shape}, whose dimensions do not fit the call"
    ))
}

/// The numbers and truth values in a configuration such as `{uplo = 76 : ui8, left = true}`.
fn options(config: &str) -> Vec<(String, usize)> {
    let option = |entry: &str| {
        let (name, value) = entry.split_once('=')?;
        let value = value.split(':').next()?.trim();
        let number = value.parse().ok().or(value.parse::<bool>().ok().map(usize::from))?;
        Some((name.trim().to_owned(), number))
    };
    config.split(['{', ',', '}']).filter_map(option).collect()
}
