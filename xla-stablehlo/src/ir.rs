//! The tree of operations that both readers produce.

use std::cell::Cell;
use std::sync::Arc;

use xla_hlo::{Shape, Source};

use crate::attribute::{Attribute, Dictionary};
use crate::types::Type;

/// How deeply regions, attributes, types and locations may nest.
pub(crate) const MAX_NESTING: usize = 64;

pub(crate) fn too_deep() -> String {
    format!("nesting is deeper than the limit of {MAX_NESTING}")
}

/// What went wrong, at which byte of the input.
#[derive(Debug)]
pub(crate) struct Failure {
    pub offset: usize,
    pub message: String,
    /// The program is sound, but refuses the sizes that it was given.
    pub blames_sizes: bool,
}

impl Failure {
    pub fn new(offset: usize, message: impl ToString) -> Self {
        Self { offset, message: message.to_string(), blames_sizes: false }
    }
}

pub(crate) type Result<T> = std::result::Result<T, Failure>;

/// Names a value. No two values of a program share one.
pub(crate) type ValueId = usize;

#[derive(Default)]
pub(crate) struct Operation {
    /// With no dialect for StableHLO's own ops, `func` and `builtin`, and with no version.
    pub name: String,
    pub operands: Vec<ValueId>,
    pub results: Vec<(ValueId, Type)>,
    /// Under VHLO's names.
    pub attributes: Dictionary,
    /// More attributes, which other operations may have too.
    pub shared_attributes: Vec<Arc<Dictionary>>,
    pub regions: Vec<Region>,
    pub offset: usize,
    pub source: Option<Arc<Source>>,
    /// A bit for each of the first attributes that has been asked for, counting on through the shared ones.
    pub asked: Cell<u128>,
}

/// A region, which has one block. It may use the values of the regions around it.
#[derive(Default)]
pub(crate) struct Region {
    pub arguments: Vec<Argument>,
    pub operations: Vec<Operation>,
}

pub(crate) struct Argument {
    pub id: ValueId,
    pub ty: Type,
    pub source: Option<Arc<Source>>,
}

/// A name from a location, cut short, as every operation that refers to it may get a copy.
pub(crate) fn location_text(text: &str) -> String {
    text[..text.floor_char_boundary(4096)].to_owned()
}

/// An operation's name as [`Operation::name`] has it.
pub(crate) fn short_name(name: &str) -> &str {
    ["stablehlo.", "mhlo.", "func.", "builtin."]
        .iter()
        .find_map(|dialect| name.strip_prefix(dialect))
        .unwrap_or(name)
}

impl Operation {
    pub fn fail(&self, message: impl std::fmt::Display) -> Failure {
        let origin = self
            .source
            .iter()
            .filter(|source| !source.file.is_empty())
            .map(|source| format!(", from {}:{}", source.file, source.line));
        Failure::new(self.offset, format!("{message}{}", origin.collect::<String>()))
    }

    pub fn find(&self, key: &str) -> Option<&Attribute> {
        let mut first = 0;
        for group in self.groups() {
            if let Some((position, value)) = group.entry(key) {
                self.asked.set(self.asked.get() | bit(first + position));
                return Some(value);
            }
            first += group.len();
        }
        None
    }

    /// The names of the attributes that nothing has asked for.
    pub fn unread(&self) -> impl Iterator<Item = &str> {
        let keys = self.groups().flat_map(Dictionary::keys).enumerate();
        keys.filter(|&(position, _)| self.asked.get() & bit(position) == 0).map(|(_, key)| key)
    }

    fn groups(&self) -> impl Iterator<Item = &Dictionary> {
        std::iter::once(&self.attributes).chain(self.shared_attributes.iter().map(|group| &**group))
    }

    /// Takes the members of `group`, if it is a dictionary, as attributes.
    pub fn adopt(&mut self, group: Attribute) -> Result<()> {
        /// Keeps the search for one quick, as any number of operations may share a group.
        const MAX_MEMBERS: usize = 100;
        let Attribute::Dictionary(group) = group else { return Ok(()) };
        if group.len() > MAX_MEMBERS {
            return Err(
                self.fail(format!("there are more attributes than the limit of {MAX_MEMBERS}"))
            );
        }
        self.shared_attributes.push(group);
        Ok(())
    }

    /// The attribute `key` as `read` sees it, or `default` if there is none.
    pub fn get_or<'a, T>(
        &'a self,
        key: &str,
        default: T,
        read: impl FnOnce(&'a Attribute) -> Option<T>,
    ) -> Result<T> {
        self.find(key).map_or(Some(default), read).ok_or_else(|| {
            self.fail(format!("{}: attribute `{key}` has an invalid value", self.name))
        })
    }

    pub fn get<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Attribute) -> Option<T>,
    ) -> Result<T> {
        self.get_or(key, None, |attribute| read(attribute).map(Some))?
            .ok_or_else(|| self.fail(format!("{}: attribute `{key}` is missing", self.name)))
    }

    pub fn shape_of<'a>(&self, ty: &'a Type) -> Result<&'a Shape> {
        let declared =
            ty.as_ref().map_err(|reason| self.fail(format!("{}: {reason}", self.name)))?;
        Ok(&declared.shape)
    }
}

fn bit(position: usize) -> u128 {
    if position < 128 { 1 << position } else { 0 }
}
