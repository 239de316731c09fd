//! What JAX's `Exported.serialize()` writes: a FlatBuffers table, of which two fields matter here.

const PLATFORMS: usize = 9;
const MODULE: usize = 13;

pub(crate) struct Serialized<'a> {
    pub bytecode: &'a [u8],
    pub platforms: Vec<&'a str>,
}

/// `None` if the bytes are anything else.
pub(crate) fn read(bytes: &[u8]) -> Option<Serialized<'_>> {
    /// Their names may all be the same bytes.
    const MOST_PLATFORMS: usize = 64;
    let word = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let half = |at: usize| Some(usize::from(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?)));
    let follow = |at: usize| at.checked_add(word(at)? as usize);
    let contents = |at: usize| bytes.get(at.checked_add(4)?..)?.get(..word(at)? as usize);
    let table = follow(0)?;
    let offsets = table.checked_add_signed((word(table)?.cast_signed() as isize).checked_neg()?)?;
    let field = |number: usize| {
        let place = 4 + 2 * number;
        let offset = half(offsets).filter(|&size| place < size).and(half(offsets + place))?;
        follow(table + offset).filter(|_| offset != 0)
    };
    let bytecode = contents(field(MODULE)?).filter(|module| crate::is_bytecode(module))?;
    let list = field(PLATFORMS)?;
    let name = |i: usize| str::from_utf8(contents(follow(list + 4 + 4 * i)?)?).ok();
    let count = (word(list)? as usize).min(MOST_PLATFORMS);
    Some(Serialized { bytecode, platforms: (0..count).map(name).collect::<Option<_>>()? })
}
