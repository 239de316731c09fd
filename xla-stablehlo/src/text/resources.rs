//! `dense_resource`: constants whose bytes are at the end of the text, between `{-#` and `#-}`.

use rustc_hash::FxHashMap;
use xla_hlo::interchange::Scan;
use xla_literal::Bytes;

use super::Parser;
use super::attributes::ELIDED;
use super::cursor::{Cursor, hex_bytes};
use crate::attribute::Tensor;
use crate::ir::Result;

impl Parser<'_> {
    /// `<name> : type`, after the word `dense_resource`.
    pub(super) fn dense_resource(&mut self) -> Result<Tensor> {
        self.cursor.expect("<")?;
        let (start, name) = (self.cursor, self.cursor.name()?);
        self.cursor.expect(">")?;
        let shape = self.constant_type(start)?;
        if self.resources.is_none() {
            self.resources = Some(read_section(self.cursor)?);
        }
        let Some(bytes) = self.resources.as_ref().and_then(|all| all.get(&name)) else {
            return Err(start.fail(format!("resource `{name:.60}` has no data: {ELIDED}")));
        };
        Tensor::from_shared(shape, bytes.clone()).map_err(|reason| start.fail(reason))
    }
}

/// The blobs in `{-# dialect_resources: { builtin: { name: "0x...", ... } } #-}`, if that comes after `from`.
fn read_section(from: Cursor<'_>) -> Result<FxHashMap<String, Bytes>> {
    let (mut cursor, mut blobs) = (from, FxHashMap::default());
    let Some(start) = cursor.rest().rfind("{-#") else { return Ok(blobs) };
    cursor.advance(start + "{-#".len());
    entries(&mut cursor, "#-}", &mut |cursor, kind| {
        cursor.expect("{")?;
        entries(cursor, "}", &mut |cursor, owner| {
            if (kind, owner) != ("dialect_resources", "builtin") {
                return cursor.skip_brackets();
            }
            cursor.expect("{")?;
            entries(cursor, "}", &mut |cursor, name| {
                // The first four bytes give the alignment.
                let start = *cursor;
                let bytes = hex_bytes(cursor.raw_string()?).map(Bytes::from_owner);
                let data = bytes.and_then(|bytes| bytes.slice(4..bytes.len()));
                let invalid =
                    || start.fail(format!("resource `{name:.60}` is not a hexadecimal blob"));
                // The copy is aligned, so the constants that use it can share it.
                let data = Bytes::copy_from(&data.ok_or_else(invalid)?)
                    .map_err(|error| start.fail(error))?;
                blobs.insert(name.to_owned(), data);
                Ok(())
            })
        })
    })?;
    Ok(blobs)
}

/// `key: value` pairs, up to and including `close`.
fn entries<'a>(
    cursor: &mut Cursor<'a>,
    close: &str,
    value: &mut dyn FnMut(&mut Cursor<'a>, &str) -> Result<()>,
) -> Result<()> {
    while !cursor.eat(close) {
        let key = cursor.name()?;
        cursor.expect(":")?;
        value(cursor, &key)?;
        cursor.eat(",");
    }
    Ok(())
}
