//! What an operator is given: one node's inputs and attributes.

use std::cell::RefCell;

use xla_builder::{ArrayShape, Dims, ElementType, Literal, Value, XlaBuilder};

use crate::graph::{Attribute, Node, Values};
use crate::operand::Tensor;
use crate::tensor::from_end;
use crate::{NEWEST_OPSET, Result, ensure, quoted, tensor};

/// Bounds what an attribute or an input may give as a size, so that a product of two fits any integer here.
const LARGEST_SIZE: i64 = i32::MAX as i64;

pub(crate) struct Site<'a, 'b> {
    pub b: &'b XlaBuilder,
    pub node: &'a Node,
    pub inputs: Vec<Option<Tensor<'b>>>,
    values: &'a Values,
    /// The rank of the first input, if that is given with its channels last, and the results are to be so too.
    moved_rank: Option<usize>,
    /// Whether all inputs are given so.
    moves_all: bool,
    asked: RefCell<Vec<&'a str>>,
}

impl<'a, 'b> Site<'a, 'b> {
    pub fn new(
        b: &'b XlaBuilder,
        node: &'a Node,
        inputs: Vec<Option<Tensor<'b>>>,
        values: &'a Values,
    ) -> Self {
        Self {
            b,
            node,
            inputs,
            values,
            moved_rank: None,
            moves_all: false,
            asked: RefCell::default(),
        }
    }

    pub fn move_channels_last(&mut self, rank: Option<usize>, moves_all: bool) {
        (self.moved_rank, self.moves_all) = (rank, moves_all);
    }

    /// In an opset that is not known, an attribute that nothing has read might change the result.
    pub fn check_attributes_were_read(&self) -> Result<()> {
        let names = self.node.attributes.iter().filter(|_| self.node.opset > NEWEST_OPSET);
        let unread =
            names.map(|(name, _)| name).find(|name| !self.asked.borrow().contains(&name.as_str()));
        unread
            .map_or(Ok(()), |name| Err(format!("the attribute {} is not supported", quoted(name))))
    }
}

/// Inputs.
impl<'b> Site<'_, 'b> {
    pub fn has(&self, position: usize) -> bool {
        self.node.input(position).is_some()
    }

    /// Whether the node names this output.
    pub fn wants(&self, output: usize) -> bool {
        self.node.outputs.get(output).is_some_and(Option::is_some)
    }

    pub fn tensor(&self, position: usize) -> Result<&Tensor<'b>> {
        let tensor = self.inputs.get(position).and_then(Option::as_ref);
        tensor.ok_or_else(|| format!("its input {position} is missing"))
    }

    /// With its dimensions in the model's order.
    pub fn shape(&self, position: usize) -> Result<&ArrayShape> {
        Ok(&self.tensor(position)?.shape)
    }

    pub fn input(&self, position: usize) -> Result<Value<'b>> {
        if position == 0 || self.moves_all {
            return self.like_first(position);
        }
        Ok(self.tensor(position)?.value(self.b))
    }

    /// With its dimensions in the order that those of the first input have here.
    pub fn like_first(&self, position: usize) -> Result<Value<'b>> {
        let tensor = self.tensor(position)?;
        Ok(match self.moved_rank {
            Some(rank) => tensor.with_channels_last(self.b, rank),
            None => tensor.value(self.b),
        })
    }

    pub fn optional(&self, position: usize) -> Option<Value<'b>> {
        self.input(position).ok()
    }

    pub fn all(&self, first: usize) -> Result<Vec<Value<'b>>> {
        (first..self.inputs.len()).map(|position| self.input(position)).collect()
    }

    /// An input that must have `RANK` dimensions, and those.
    pub fn ranked<const RANK: usize>(&self, position: usize) -> Result<(Value<'b>, [usize; RANK])> {
        let (x, shape) = (self.input(position)?, self.shape(position)?);
        let dims = x.dims()[..].try_into();
        Ok((x, dims.map_err(|_| format!("its input {position} is {shape}, not of rank {RANK}"))?))
    }

    /// An input that must have at least `rank` dimensions.
    pub fn at_least(&self, position: usize, rank: usize) -> Result<Value<'b>> {
        let shape = self.shape(position)?;
        ensure!(
            shape.rank() >= rank,
            "its input {position} is {shape}, not of rank {rank} or more"
        );
        self.input(position)
    }

    /// Where an axis of the first input is here. A negative one counts from the end.
    pub fn place(&self, axis: i64) -> Result<usize> {
        let rank = self.shape(0)?.rank();
        Ok(match from_end(axis, rank)? {
            1 if self.moved_rank.is_some() => rank - 1,
            axis @ 2.. if self.moved_rank.is_some() => axis - 1,
            axis => axis,
        })
    }

    /// The [place](Self::place) of the attribute `axis`.
    pub fn axis(&self, default: i64) -> Result<usize> {
        self.place(self.int("axis", default)?)
    }
}

/// Inputs whose elements are known while importing.
impl Site<'_, '_> {
    pub fn known(&self, position: usize) -> Option<&Literal> {
        self.tensor(position).ok()?.known.as_ref()
    }

    /// One that is the same in every call.
    pub fn stored(&self, position: usize) -> Option<&Literal> {
        self.values[self.node.input(position)?].stored.as_ref()?.as_ref().ok()
    }

    /// Whether it is left out, or known to be zero throughout.
    pub fn is_zero(&self, position: usize) -> bool {
        !self.has(position)
            || self.known(position).is_some_and(|array| array.bytes().iter().all(|&byte| byte == 0))
    }

    pub fn numbers(&self, position: usize) -> Result<Vec<f64>> {
        Ok(self.required(position)?.scalars().map(|number| number.to_f64()).collect())
    }

    /// Floats are cut towards zero.
    pub fn integers(&self, position: usize) -> Result<Vec<i64>> {
        let integers =
            self.required(position)?.convert(ElementType::S64).and_then(|all| all.to_vec());
        integers.map_err(|error| error.to_string())
    }

    pub fn integer(&self, position: usize) -> Result<i64> {
        match self.integers(position)?[..] {
            [number] => Ok(number),
            _ => Err(format!("its input {position} is {}, not one number", self.shape(position)?)),
        }
    }

    /// A list that is an attribute in early opsets, and an input in later ones.
    pub fn list(&self, name: &str, position: usize) -> Result<Option<Vec<i64>>> {
        match self.has(position) {
            true => self.integers(position).map(Some),
            false => Ok(self.ints(name)?.map(<[i64]>::to_vec)),
        }
    }

    fn required(&self, position: usize) -> Result<&Literal> {
        let known = self.tensor(position)?.known.as_ref();
        known.ok_or_else(|| {
            format!("its input {position} decides a shape, but is only known at run time")
        })
    }
}

/// Attributes.
impl<'a> Site<'a, '_> {
    fn attribute<T>(
        &self,
        name: &str,
        read: impl Fn(&'a Attribute) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some((own, attribute)) = self.node.attributes.iter().find(|(own, _)| own == name)
        else {
            return Ok(None);
        };
        if self.node.opset > NEWEST_OPSET {
            self.asked.borrow_mut().push(own);
        }
        read(attribute)
            .map(Some)
            .ok_or_else(|| format!("its attribute `{name}` has the wrong type"))
    }

    pub fn optional_int(&self, name: &str) -> Result<Option<i64>> {
        self.attribute(
            name,
            |own| if let &Attribute::Int(number) = own { Some(number) } else { None },
        )
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    /// With no default, it must be there.
    pub fn size(&self, name: &str, default: Option<usize>) -> Result<usize> {
        let size = self.optional_int(name)?.map(to_size).transpose();
        let size = size.map_err(|why| format!("`{name}`: {why}"))?;
        size.or(default).ok_or_else(|| format!("its attribute `{name}` is missing"))
    }

    /// A size that is not zero.
    pub fn count(&self, name: &str, default: Option<usize>) -> Result<usize> {
        Some(self.size(name, default)?)
            .filter(|&count| count > 0)
            .ok_or_else(|| format!("`{name}` is 0"))
    }

    pub fn optional_float(&self, name: &str) -> Result<Option<f64>> {
        self.attribute(
            name,
            |own| if let &Attribute::Float(x) = own { Some(x.into()) } else { None },
        )
    }

    /// Attributes are `f32`, and so are their defaults.
    pub fn float(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.optional_float(name)?.unwrap_or(default.into()))
    }

    pub fn ints(&self, name: &str) -> Result<Option<&'a [i64]>> {
        self.attribute(
            name,
            |own| if let Attribute::Ints(all) = own { Some(&all[..]) } else { None },
        )
    }

    pub fn floats(&self, name: &str) -> Result<Option<&'a [f32]>> {
        self.attribute(
            name,
            |own| if let Attribute::Floats(all) = own { Some(&all[..]) } else { None },
        )
    }

    pub fn texts(&self, name: &str) -> Result<Option<&'a [String]>> {
        self.attribute(
            name,
            |own| if let Attribute::Texts(all) = own { Some(&all[..]) } else { None },
        )
    }

    pub fn text(&self, name: &str) -> Result<Option<&'a str>> {
        self.attribute(
            name,
            |own| if let Attribute::Text(text) = own { Some(&**text) } else { None },
        )
    }

    /// One of some words, of which the first is the default.
    pub fn choice(&self, name: &str, words: &[&'static str]) -> Result<&'static str> {
        let given = self.text(name)?.filter(|text| !text.is_empty()).unwrap_or(words[0]);
        let word = words.iter().find(|word| word.eq_ignore_ascii_case(given));
        word.copied().ok_or_else(|| {
            format!("`{name}` is {}, not one of {}", quoted(given), words.join(", "))
        })
    }

    pub fn array(&self, name: &str) -> Result<Option<&'a Literal>> {
        self.attribute(
            name,
            |own| if let Attribute::Tensor(array) = own { Some(array) } else { None },
        )
    }

    pub fn element_type(&self, name: &str) -> Result<Option<ElementType>> {
        self.optional_int(name)?.filter(|&number| number != 0).map(tensor::element_type).transpose()
    }
}

pub(crate) fn to_size(number: i64) -> Result<usize> {
    ensure!((0..=LARGEST_SIZE).contains(&number), "{number} is not a size");
    Ok(number as usize)
}

pub(crate) fn to_sizes(numbers: &[i64]) -> Result<Dims> {
    numbers.iter().copied().map(to_size).collect()
}

/// Amounts of padding, which may be negative.
pub(crate) fn check_amounts(numbers: &[i64]) -> Result<()> {
    let is_small = |number: &i64| (-LARGEST_SIZE..=LARGEST_SIZE).contains(number);
    ensure!(numbers.iter().all(is_small), "the padding {numbers:?} is out of range");
    Ok(())
}
