//! Locations, reduced to an operation's name and the innermost line of the user's source.

use std::sync::Arc;

use xla_hlo::Source;
use xla_hlo::interchange::Scan;

use super::Parser;
use crate::ir::{Result, location_text};

impl Parser<'_> {
    /// Moves past `loc(...)`, if that is next.
    pub(super) fn trailing_location(&mut self) -> Result<Option<Arc<Source>>> {
        if !self.cursor.eat_word("loc") {
            return Ok(None);
        }
        let mut inside = self.cursor;
        inside.expect("(")?;
        self.cursor.skip_brackets()?;
        // A location never changes a result, so one that cannot be followed is dropped.
        Ok(self.elsewhere(inside, Self::location).unwrap_or(None))
    }

    /// Reads only as far as the first place that the location names.
    fn location(&mut self) -> Result<Option<Arc<Source>>> {
        if let Some(definition) = self.alias() {
            if !self.location_aliases.contains_key(&definition.offset) {
                let source = self.elsewhere(definition, Self::trailing_location)?;
                self.location_aliases.insert(definition.offset, source);
            }
            return Ok(self.location_aliases[&definition.offset].clone());
        }
        if !self.cursor.at("\"") {
            self.cursor.word();
            if self.cursor.at("<") {
                self.cursor.skip_brackets()?;
            }
            return if self.cursor.eat("(") || self.cursor.eat("[") {
                self.nested(Self::location)
            } else {
                Ok(None)
            };
        }
        let name = location_text(&self.cursor.name()?);
        if self.cursor.eat(":") {
            let line = self.cursor.size()? as u32;
            let column = if self.cursor.eat(":") { self.cursor.size()? as u32 } else { 0 };
            return Ok(Some(Arc::new(Source { file: name, line, column, ..Source::default() })));
        }
        let inner = if self.cursor.eat("(") { self.nested(Self::location)? } else { None };
        Ok(Some(Arc::new(Source {
            op_name: name,
            ..inner.as_deref().cloned().unwrap_or_default()
        })))
    }
}
