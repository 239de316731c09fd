//! Metadata, and the tables of stack frames that it may refer to.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::attributes::Attributes;
use super::cursor::{Cursor, Result};
use crate::Source;
use crate::interchange::Scan;

/// Longer entries are dropped, as every instruction that refers to one gets a copy.
const MAX_ENTRY_BYTES: usize = 4096;

/// For each numbered entry of each table, where its value starts.
#[derive(Default)]
pub(super) struct FrameTables<'a> {
    entries: FxHashMap<(&'static str, usize), Cursor<'a>>,
}

impl<'a> FrameTables<'a> {
    /// Reads the tables that come next, if any do.
    pub fn read(&mut self, cursor: &mut Cursor<'a>) -> Result<()> {
        for table in ["FileNames", "FunctionNames", "FileLocations", "StackFrames"] {
            let mut after = *cursor;
            if !after.eat_keyword(table) || matches!(after.peek(), Some(b'{' | b'(')) {
                continue;
            }
            *cursor = after;
            while cursor.peek().is_some_and(|byte| byte.is_ascii_digit()) {
                let (number, start) = (cursor.size()?, *cursor);
                if cursor.value()?.len() <= MAX_ENTRY_BYTES {
                    self.entries.insert((table, number), start);
                }
            }
        }
        Ok(())
    }

    /// Reads the value of a `metadata` attribute.
    pub fn source(&self, mut metadata: Cursor<'a>) -> Result<Option<Arc<Source>>> {
        let fields = Attributes::in_braces(&mut metadata)?;
        // XLA writes -1 for an unknown line.
        let position = |cursor: &mut Cursor<'a>| {
            cursor.integer().map(|number| u32::try_from(number).unwrap_or(0))
        };
        let mut source = Source {
            op_name: fields.or("op_name", String::new(), Cursor::string)?,
            file: fields.or("source_file", String::new(), Cursor::string)?,
            line: fields.or("source_line", 0, position)?,
            column: fields.or("source_column", 0, position)?,
        };
        if let Some(mut frame) = self.follow(&fields, "stack_frame_id", "StackFrames")?
            && let Some(mut location) = self.follow(
                &Attributes::in_braces(&mut frame)?,
                "file_location_id",
                "FileLocations",
            )?
        {
            let location = Attributes::in_braces(&mut location)?;
            source.file = self
                .follow(&location, "file_name_id", "FileNames")?
                .map_or(Ok(source.file), |mut name| name.string())?;
            (source.line, source.column) =
                (location.or("line", 0, position)?, location.or("column", 0, position)?);
        }
        Ok((source != Source::default()).then(|| Arc::new(source)))
    }

    /// The entry of `table` whose number is in the field `key`.
    fn follow(
        &self,
        fields: &Attributes<'a>,
        key: &str,
        table: &'static str,
    ) -> Result<Option<Cursor<'a>>> {
        Ok(self.entries.get(&(table, fields.or(key, 0, Cursor::size)?)).copied())
    }
}
