//! MLIR bytecode to operations: the container's sections, and the tree of operations in it.

mod devices;
mod entries;
mod properties;
mod reader;

use self::entries::Entries;
use self::reader::Reader;
use crate::ir::{Argument, MAX_NESTING, Operation, Region, Result, ValueId, short_name, too_deep};

pub(crate) const MAGIC: &[u8] = b"ML\xefR";

/// The newest version of StableHLO that is known. Every older one can be read, and a newer one as far as its ops are known.
pub const NEWEST_VERSION: [u32; 3] = [1, 27, 0];

const NOT_PORTABLE: &str = "this bytecode is not portable; write it with serialize_portable_artifact or jax.export, \
    or save the module as text";

/// The versions of the container that changed its encoding.
mod since {
    pub const DIALECT_VERSIONS: usize = 1;
    pub const REGION_SECTIONS: usize = 2;
    pub const USE_LIST_ORDERS: usize = 3;
    pub const OPTIONAL_ARGUMENT_LOCATIONS: usize = 4;
    pub const PROPERTIES: usize = 5;
    pub const NEWEST: usize = 6;
}

mod section {
    pub const STRINGS: usize = 0;
    pub const DIALECTS: usize = 1;
    pub const ENTRIES: usize = 2;
    pub const ENTRY_SIZES: usize = 3;
    pub const OPERATIONS: usize = 4;
    pub const PROPERTIES: usize = 8;
}

/// The bits that say which parts an operation has.
mod has {
    pub const ATTRIBUTES: u8 = 0x01;
    pub const RESULTS: u8 = 0x02;
    pub const OPERANDS: u8 = 0x04;
    pub const SUCCESSORS: u8 = 0x08;
    pub const REGIONS: u8 = 0x10;
    pub const USE_LIST_ORDERS: u8 = 0x20;
    pub const PROPERTIES: u8 = 0x40;
}

/// The top-level operations of a file.
pub(crate) fn read(bytes: &[u8]) -> Result<Vec<Operation>> {
    let mut file = Reader { rest: bytes, offset: 0 };
    let version = header(&mut file)?;
    let mut sections = [Reader { rest: &[], offset: bytes.len() }; section::PROPERTIES + 1];
    while !file.rest.is_empty() {
        let (id, contents) = file.section()?;
        *sections
            .get_mut(usize::from(id))
            .ok_or_else(|| contents.fail(format!("section {id} is not known")))? = contents;
    }
    let strings = strings(sections[section::STRINGS])?;
    let (dialects, op_names) = dialects(sections[section::DIALECTS], &strings, version)?;
    let mut properties = sections[section::PROPERTIES];
    let mut tree = Tree {
        version,
        op_names,
        properties: if properties.rest.is_empty() {
            Vec::new()
        } else {
            properties.list(Reader::blob)?
        },
        entries: Entries::new(
            sections[section::ENTRY_SIZES],
            sections[section::ENTRIES],
            &dialects,
            strings,
        )?,
        visible: Vec::new(),
        value_count: 0,
    };
    Ok(tree.block(&mut sections[section::OPERATIONS], 0..0, 0)?.operations)
}

/// Checks the magic number and versions, and returns the container's.
fn header(file: &mut Reader<'_>) -> Result<usize> {
    if !file.rest.starts_with(MAGIC) {
        return Err(file.fail("this is not MLIR bytecode"));
    }
    file.take(MAGIC.len())?;
    let version = file.index()?;
    if version > since::NEWEST {
        return Err(file.fail(format!(
            "MLIR bytecode version {version} is newer than {}, the newest that can be read",
            since::NEWEST
        )));
    }
    // The producer's name and version. Each op has a version of its own.
    file.take(file.rest.iter().take_while(|&&byte| byte != 0).count())?;
    file.byte()?;
    Ok(version)
}

/// The sizes come first, in reverse. Each counts a closing zero byte.
fn strings<'a>(mut section: Reader<'a>) -> Result<Vec<&'a [u8]>> {
    let sizes = section.list(Reader::index)?;
    sizes
        .into_iter()
        .rev()
        .map(|size| Ok(&section.take(size)?.rest[..size.saturating_sub(1)]))
        .collect()
}

/// An operation's dialect and name.
type OpName<'a> = (&'a str, &'a str);

fn dialects<'a>(
    mut section: Reader<'a>,
    strings: &[&'a [u8]],
    version: usize,
) -> Result<(Vec<&'a str>, Vec<OpName<'a>>)> {
    let name = |reader: &mut Reader<'a>, is_flagged: bool| {
        let (index, flag) = if is_flagged { reader.flagged()? } else { (reader.index()?, false) };
        let name = str::from_utf8(reader.lookup(strings, index)?)
            .ok()
            .filter(|name| name.len() <= u8::MAX.into());
        Ok((name.ok_or_else(|| reader.fail("a dialect or operation has an invalid name"))?, flag))
    };
    let dialects = section.list(|reader| {
        let (dialect, has_version) = name(reader, version >= since::DIALECT_VERSIONS)?;
        if has_version {
            reader.section()?;
        }
        Ok(dialect)
    })?;
    if version >= since::OPTIONAL_ARGUMENT_LOCATIONS {
        section.index()?;
    }
    let mut op_names = Vec::new();
    while !section.rest.is_empty() {
        let dialect = *section.entry(&dialects)?;
        op_names.extend(
            section.list(|reader| Ok((dialect, name(reader, version >= since::PROPERTIES)?.0)))?,
        );
    }
    Ok((dialects, op_names))
}

struct Tree<'a> {
    version: usize,
    op_names: Vec<OpName<'a>>,
    properties: Vec<Reader<'a>>,
    entries: Entries<'a>,
    /// The values of each open region since the last isolated one. An operand is an index into them, end to end.
    visible: Vec<std::ops::Range<ValueId>>,
    value_count: usize,
}

impl<'a> Tree<'a> {
    /// Reads a block whose values take the ids in `ids`.
    fn block(
        &mut self,
        reader: &mut Reader<'a>,
        mut ids: std::ops::Range<ValueId>,
        depth: usize,
    ) -> Result<Region> {
        let (op_count, has_arguments) = reader.flagged()?;
        let mut region = Region::default();
        if has_arguments {
            region.arguments = reader.list(|reader| {
                let (ty, has_location) = if self.version >= since::OPTIONAL_ARGUMENT_LOCATIONS {
                    reader.flagged()?
                } else {
                    (reader.index()?, true)
                };
                let source =
                    if has_location { self.entries.location(reader.index()?, 0) } else { None };
                Ok(Argument {
                    id: next_id(reader, &mut ids)?,
                    ty: self.entries.value_type(reader, ty, 0)?,
                    source,
                })
            })?;
            if self.version >= since::USE_LIST_ORDERS && reader.byte()? != 0 {
                skip_use_list_orders(reader, region.arguments.len())?;
            }
        }
        for _ in 0..op_count {
            region.operations.push(self.operation(reader, &mut ids, depth)?);
        }
        Ok(region)
    }

    fn operation(
        &mut self,
        reader: &mut Reader<'a>,
        ids: &mut std::ops::Range<ValueId>,
        depth: usize,
    ) -> Result<Operation> {
        let offset = reader.offset;
        let (dialect, name) = *reader.entry(&self.op_names)?;
        let parts = reader.byte()?;
        let mut op = Operation {
            offset,
            source: self.entries.location(reader.index()?, 0),
            ..Operation::default()
        };
        let attribute_names = match dialect {
            "vhlo" => {
                let (base, names) = properties::lookup(name)
                    .ok_or_else(|| op.fail(format!("operation vhlo.{name} is not supported")))?;
                op.name = base.into();
                names
            }
            "stablehlo" | "func" => return Err(op.fail(NOT_PORTABLE)),
            _ => {
                op.name = short_name(&format!("{dialect}.{name}")).into();
                properties::of_shardy(&op.name).into()
            }
        };
        if parts & has::ATTRIBUTES != 0 {
            op.adopt(self.entries.next_attribute(reader, 0)?)?;
        }
        if parts & has::PROPERTIES != 0 {
            let mut properties = *reader.entry(&self.properties)?;
            for name in attribute_names {
                op.attributes.insert(name, self.entries.next_attribute(&mut properties, 0)?);
            }
            if op.name == "module"
                && let (name, true) = properties.flagged()?
            {
                op.attributes.insert("sym_name", self.entries.attribute(&properties, name, 0)?);
            }
        }
        if parts & has::RESULTS != 0 {
            op.results = reader
                .list(|reader| Ok((next_id(reader, ids)?, self.entries.next_type(reader, 0)?)))?;
        }
        if parts & has::OPERANDS != 0 {
            op.operands = reader.list(|reader| self.operand(reader))?;
        }
        if parts & has::SUCCESSORS != 0 {
            return Err(op.fail("branches between blocks are not supported"));
        }
        if parts & has::USE_LIST_ORDERS != 0 {
            skip_use_list_orders(reader, op.results.len())?;
        }
        if parts & has::REGIONS != 0 {
            op.regions = self.regions(reader, depth + 1)?;
        }
        Ok(op)
    }

    fn operand(&self, reader: &mut Reader<'a>) -> Result<ValueId> {
        let mut index = reader.index()?;
        for ids in &self.visible {
            if index < ids.len() {
                return Ok(ids.start + index);
            }
            index -= ids.len();
        }
        Err(reader.fail("an operand is not a value in scope"))
    }

    fn regions(&mut self, reader: &mut Reader<'a>, depth: usize) -> Result<Vec<Region>> {
        if depth > MAX_NESTING {
            return Err(reader.fail(too_deep()));
        }
        let (count, is_isolated) = reader.flagged()?;
        let mut section = (is_isolated && self.version >= since::REGION_SECTIONS)
            .then(|| reader.section())
            .transpose()?;
        let reader = section.as_mut().map_or(reader, |(_, contents)| contents);
        let hidden = is_isolated.then(|| std::mem::take(&mut self.visible));
        let regions = (0..count).map(|_| self.region(reader, depth)).collect();
        hidden.into_iter().for_each(|hidden| self.visible = hidden);
        regions
    }

    fn region(&mut self, reader: &mut Reader<'a>, depth: usize) -> Result<Region> {
        match reader.index()? {
            0 => return Ok(Region::default()),
            1 => {}
            _ => return Err(reader.fail("regions of several blocks are not supported")),
        }
        let ids = self.value_count..self.value_count + reader.index()?.min(reader.rest.len());
        self.value_count = ids.end;
        self.visible.push(ids.clone());
        let region = self.block(reader, ids, depth);
        self.visible.pop();
        region
    }
}

fn next_id(reader: &Reader<'_>, ids: &mut std::ops::Range<ValueId>) -> Result<ValueId> {
    ids.next().ok_or_else(|| reader.fail("a region has more values than it declares"))
}

/// The order of each value's uses only matters for writing the same file again.
fn skip_use_list_orders(reader: &mut Reader<'_>, value_count: usize) -> Result<()> {
    for _ in 0..if value_count > 1 { reader.index()? } else { 1 } {
        if value_count > 1 {
            reader.index()?;
        }
        (0..reader.flagged()?.0).try_for_each(|_| reader.index().map(drop))?;
    }
    Ok(())
}
