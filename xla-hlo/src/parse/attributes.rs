//! The `key=value` pairs after an instruction, and the values that have a syntax of their own.

use std::cell::Cell;

use smallvec::SmallVec;
use xla_shape::Dims;

use super::cursor::{Cursor, Result};
use crate::interchange::Scan;
use crate::{Alias, ConvolutionDims, PadDim, SliceDim, Window, WindowDim};

/// Where each attribute's value starts. A value is read when an op asks for it.
pub(super) struct Attributes<'a> {
    start: Cursor<'a>,
    values: SmallVec<[(&'a str, Cursor<'a>); 6]>,
    /// A bit for each value that has been asked for.
    asked: Cell<u128>,
}

impl<'a> Attributes<'a> {
    /// Reads `, key=value` as often as it occurs.
    pub fn after_commas(cursor: &mut Cursor<'a>) -> Result<Self> {
        let mut attributes = Self { start: *cursor, values: SmallVec::new(), asked: Cell::new(0) };
        while cursor.eat(",") {
            attributes.read_one(cursor)?;
        }
        Ok(attributes)
    }

    /// Reads `{key=value key=value ...}`.
    pub fn in_braces(cursor: &mut Cursor<'a>) -> Result<Self> {
        let mut attributes = Self { start: *cursor, values: SmallVec::new(), asked: Cell::new(0) };
        cursor.expect("{")?;
        while !cursor.eat("}") {
            attributes.read_one(cursor)?;
            cursor.eat(",");
        }
        Ok(attributes)
    }

    fn read_one(&mut self, cursor: &mut Cursor<'a>) -> Result<()> {
        /// Keeps the search for repeats from being quadratic.
        const MAX_ATTRIBUTES: usize = 100;
        let start = *cursor;
        let key = cursor.name()?;
        if self.values.iter().any(|(name, _)| *name == key) {
            return Err(start.fail(format!("attribute `{key}` is given twice")));
        }
        if self.values.len() == MAX_ATTRIBUTES {
            return Err(
                start.fail(format!("there are more attributes than the limit of {MAX_ATTRIBUTES}"))
            );
        }
        cursor.expect("=")?;
        self.values.push((key, *cursor));
        // Groups that are given by a mesh have spaces and commas in them.
        if key == "replica_groups" && cursor.rest().starts_with("mesh[") {
            return cursor.groups().map(drop);
        }
        cursor.value().map(drop)
    }

    pub fn find(&self, key: &str) -> Option<Cursor<'a>> {
        let position = self.values.iter().position(|(name, _)| *name == key)?;
        self.asked.set(self.asked.get() | 1 << position);
        Some(self.values[position].1)
    }

    /// Fails if there is an attribute that has not been asked for, and is in none of the `inert` lists.
    pub fn finish(&self, owner: &str, inert: &[&str]) -> Result<()> {
        let is_inert =
            |key: &str| inert.iter().flat_map(|list| list.split(' ')).any(|known| known == key);
        let unread = self
            .values
            .iter()
            .enumerate()
            .filter(|(position, _)| self.asked.get() >> position & 1 == 0);
        match unread.map(|(_, entry)| entry).find(|(key, _)| !is_inert(key)) {
            Some((key, value)) => Err(value.fail(format!(
                "{owner}: attribute `{key:.60}` is not supported, and might change the result"
            ))),
            None => Ok(()),
        }
    }

    pub fn get(&self, key: &str) -> Result<Cursor<'a>> {
        self.find(key).ok_or_else(|| self.start.fail(format!("attribute `{key}` is missing")))
    }

    /// The value that `read` finds, or `default` if the attribute is absent.
    pub fn or<T>(
        &self,
        key: &str,
        default: T,
        read: fn(&mut Cursor<'a>) -> Result<T>,
    ) -> Result<T> {
        self.find(key).map_or(Ok(default), |mut value| read(&mut value))
    }

    pub fn sizes_or_none(&self, key: &str) -> Result<Dims> {
        self.or(key, Dims::new(), Cursor::sizes)
    }

    pub fn flag(&self, key: &str) -> Result<bool> {
        self.or(key, false, Cursor::boolean)
    }

    /// The one number in `dimensions={n}`.
    pub fn dimension(&self) -> Result<usize> {
        let start = self.get("dimensions")?;
        match { start }.sizes()?[..] {
            [dimension] => Ok(dimension),
            _ => Err(start.fail("exactly one dimension is needed")),
        }
    }

    pub fn window(&self) -> Result<Window> {
        self.or("window", Window::default(), Cursor::window)
    }
}

impl Cursor<'_> {
    /// A size that a field of 32 bits must hold; larger ones saturate.
    pub(super) fn small_size(&mut self) -> Result<u32> {
        self.size().map(|size| u32::try_from(size).unwrap_or(u32::MAX))
    }

    /// Items with `x` between them.
    fn by<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.rest().starts_with('x')
            && self.rest()[1..].starts_with(|c: char| c.is_ascii_digit() || c == '-')
        {
            self.advance(1);
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// `1_1x0_-2_3`.
    pub(super) fn padding(&mut self) -> Result<Vec<PadDim>> {
        self.by(|cursor| {
            let low = cursor.integer()?;
            cursor.expect("_")?;
            let high = cursor.integer()?;
            let has_interior = cursor.rest().starts_with('_')
                && cursor.rest()[1..].starts_with(|c: char| c.is_ascii_digit() || c == '-');
            Ok(PadDim {
                low,
                high,
                interior: if has_interior && cursor.eat("_") { cursor.size()? } else { 0 },
            })
        })
    }

    /// `{size=3x3 stride=2x2 pad=1_1x1_1}`.
    fn window(&mut self) -> Result<Window> {
        let fields = Attributes::in_braces(self)?;
        let sizes = fields.or("size", Vec::new(), |cursor| cursor.by(Self::size))?;
        let mut window: Vec<_> = sizes.into_iter().map(WindowDim::of_size).collect();
        for &(key, start) in &fields.values {
            let set: fn(&mut WindowDim, usize) = match key {
                "size" => continue,
                "pad" => |_, _| {},
                "stride" => |dimension, value| dimension.stride = value,
                "lhs_dilate" => |dimension, value| dimension.base_dilation = value,
                "rhs_dilate" => |dimension, value| dimension.window_dilation = value,
                "rhs_reversal" => |dimension, value| dimension.reversed = value != 0,
                _ => return Err(start.fail(format!("a window has no field `{key}`"))),
            };
            let count = if key == "pad" {
                let padding = { start }.padding()?;
                window.iter_mut().zip(&padding).for_each(|(dimension, pad)| {
                    (dimension.padding_low, dimension.padding_high) = (pad.low, pad.high)
                });
                padding.len()
            } else {
                let values = { start }.by(Self::size)?;
                window
                    .iter_mut()
                    .zip(&values)
                    .for_each(|(dimension, &value)| set(dimension, value));
                values.len()
            };
            if count != window.len() {
                return Err(start.fail(format!(
                    "the window has {} sizes, but `{key}` has {count} entries",
                    window.len()
                )));
            }
        }
        Ok(window.into())
    }

    /// `[start:limit]` or `[start:limit:stride]`.
    pub(super) fn slice_range(&mut self) -> Result<SliceDim> {
        self.expect("[")?;
        let start = self.size()?;
        self.expect(":")?;
        let range = SliceDim {
            start,
            limit: self.size()?,
            stride: if self.eat(":") { self.size()? } else { 1 },
        };
        self.expect("]").map(|()| range)
    }

    /// `b01f_01io->b01f`.
    pub(super) fn dimension_labels(&mut self) -> Result<ConvolutionDims> {
        let (input_batch, input_feature, input_spatial) = self.labels('b', 'f')?;
        self.expect("_")?;
        let (kernel_input_feature, kernel_output_feature, kernel_spatial) =
            self.labels('i', 'o')?;
        self.expect("->")?;
        let (output_batch, output_feature, output_spatial) = self.labels('b', 'f')?;
        Ok(ConvolutionDims {
            input_batch,
            input_feature,
            input_spatial,
            kernel_input_feature,
            kernel_output_feature,
            kernel_spatial,
            output_batch,
            output_feature,
            output_spatial,
        })
    }

    fn labels(&mut self, first: char, second: char) -> Result<(usize, usize, Dims)> {
        let start = *self;
        let labels = self.take_while(|byte| byte.is_ascii_alphanumeric());
        let find = |label: char| {
            labels
                .find(label)
                .ok_or_else(|| start.fail(format!("labels `{labels:.40}` lack `{label}`")))
        };
        Ok((
            find(first)?,
            find(second)?,
            ('0'..='9').take(labels.len().saturating_sub(2)).map(find).collect::<Result<_>>()?,
        ))
    }

    /// `{0}: (1, {}, may-alias)`.
    pub(super) fn alias(&mut self) -> Result<Alias> {
        let output = self.sizes()?[..].into();
        self.expect(":")?;
        self.expect("(")?;
        let parameter = self.size()?;
        self.expect(",")?;
        let parameter_index = self.sizes()?[..].into();
        if self.eat(",") {
            self.name()?;
        }
        self.expect(")").map(|()| Alias { output, parameter, parameter_index })
    }
}
