//! A module, with what its entry asks of a runtime.

use xla_float_mode::FloatMode;
use xla_hlo::Module;

use crate::attribute::Attribute;
use crate::export::error;
use crate::ir::{Operation, location_text};
use crate::translate::{self, Form};
use crate::{ImportError, bytecode, text};

/// A module, and where the arrays that go in and out of it should be.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Program {
    /// What it computes. Its parameters and result are row-major, whatever the placements say.
    pub module: Module,
    /// One for each argument of `main`, or none if the program marks none.
    pub arguments: Vec<Placement>,
    /// The same for its results.
    pub results: Vec<Placement>,
}

/// The marks that JAX puts on an argument or a result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// `mhlo.memory_kind`, such as `pinned_host`.
    pub memory_kind: Option<String>,
    /// `mhlo.layout_mode`: `default`, `auto`, or a layout such as `{0,1}`.
    pub layout: Option<String>,
    /// Whether the caller gives the argument up, be there a result to take it over or not.
    pub is_donated: bool,
}

impl Program {
    /// As [`parse_text`](crate::parse_text).
    pub fn parse_text(text: &str) -> Result<Self, ImportError> {
        let translate = || translate::program(&text::parse(text)?, Form::Text, &[]);
        FloatMode::Ieee.run(translate).map_err(|failure| error(Some(text), failure))
    }

    /// As [`read_bytecode`](crate::read_bytecode).
    pub fn read_bytecode(bytes: &[u8]) -> Result<Self, ImportError> {
        let translate = || translate::program(&bytecode::read(bytes)?, Form::Bytecode, &[]);
        FloatMode::Ieee.run(translate).map_err(|failure| error(None, failure))
    }

    pub(crate) fn new(module: Module, main: &Operation) -> Self {
        let placements = |key| {
            let each = main.find(key).and_then(Attribute::as_list).unwrap_or_default();
            each.iter().map(Placement::new).collect()
        };
        Self { module, arguments: placements("arg_attrs"), results: placements("res_attrs") }
    }
}

impl Placement {
    fn new(marks: &Attribute) -> Self {
        let mark = |key| Some(location_text(marks.as_dictionary()?.find(key)?.as_str()?));
        let has = |key| marks.as_dictionary().and_then(|marks| marks.find(key));
        let is_donated = has("tf.aliasing_output").is_some()
            || has("jax.buffer_donor").and_then(Attribute::as_bool) == Some(true);
        Self { is_donated, memory_kind: mark("mhlo.memory_kind"), layout: mark("mhlo.layout_mode") }
    }
}
