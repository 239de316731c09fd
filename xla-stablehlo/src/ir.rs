//! The tree of operations that both readers produce.

use std::sync::Arc;

use xla_hlo::{Shape, Source};

use crate::attribute::{Attribute, Dictionary};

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
}

pub(crate) type Result<T> = std::result::Result<T, Failure>;

/// Names a value. No two values of a program share one.
pub(crate) type ValueId = usize;

/// A shape, or why the type has none. That is an error only if the translation needs the shape.
pub(crate) type Type = std::result::Result<Shape, Arc<str>>;

pub(crate) const DYNAMIC_SHAPES: &str = "dynamic shapes are not supported";
pub(crate) const QUANTISED_TYPES: &str = "quantised types are not supported";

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
        Failure { offset: self.offset, message: format!("{message}{}", origin.collect::<String>()) }
    }

    pub fn find(&self, key: &str) -> Option<&Attribute> {
        let mut shared = self.shared_attributes.iter();
        self.attributes.find(key).or_else(|| shared.find_map(|group| group.find(key)))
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
        ty.as_ref().map_err(|reason| self.fail(format!("{}: {reason}", self.name)))
    }
}
