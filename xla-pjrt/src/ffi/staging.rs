//! Arrays as handlers expect them: in the layout that they ask for, aligned, and with narrow elements packed.

use std::ops::Deref;

use xla_literal::Scalar;
use xla_service::{ArrayShape, Bytes, ElementType, Literal, Result};

/// What XLA promises of a buffer.
const ALIGNMENT: usize = 16;

pub(super) enum Input<'a> {
    Direct(&'a [u8]),
    Copied(Bytes),
}

impl Deref for Input<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Direct(bytes) => bytes,
            Self::Copied(bytes) => bytes,
        }
    }
}

/// Row-major `bytes`, in the form for `shape`.
pub(super) fn operand<'a>(shape: &ArrayShape, bytes: &'a [u8]) -> Result<Input<'a>> {
    if is_ready(shape, bytes) {
        return Ok(Input::Direct(bytes));
    }
    let arranged = Literal::from_bytes(shape.to_row_major(), bytes)?.with_layout(shape.layout())?;
    let Some(width) = packed_width(shape.element_type()) else {
        return Ok(Input::Copied(arranged.shared_bytes()));
    };
    let mut packed = Bytes::zeroed((bytes.len() * width).div_ceil(8))?;
    for (byte, elements) in packed.make_mut()?.iter_mut().zip(arranged.bytes().chunks(8 / width)) {
        *byte = elements
            .iter()
            .rfold(0, |later, element| later << width | element & ((1 << width) - 1));
    }
    Ok(Input::Copied(packed))
}

/// A result, and the memory that the handler writes in its place if it needs another form.
pub(super) struct Staged<'a> {
    target: &'a mut [u8],
    stand_in: Option<(ArrayShape, Bytes)>,
}

impl<'a> Staged<'a> {
    pub fn new(shape: &ArrayShape, target: &'a mut [u8]) -> Result<Self> {
        let stand_in =
            (!is_ready(shape, target)).then(|| Bytes::zeroed(target.len())).transpose()?;
        Ok(Self { target, stand_in: stand_in.map(|bytes| (shape.clone(), bytes)) })
    }

    pub fn bytes(&mut self) -> Result<&mut [u8]> {
        self.stand_in.as_mut().map_or(Ok(self.target), |(_, bytes)| Ok(bytes.make_mut()?))
    }

    pub fn finish(self) -> Result<()> {
        let Some((shape, mut bytes)) = self.stand_in else { return Ok(()) };
        let ty = shape.element_type();
        if let Some(width) = packed_width(ty) {
            // From the end, so that no byte is overwritten before it is read.
            let bytes = bytes.make_mut()?;
            for index in (0..bytes.len()).rev() {
                let bits = bytes[index * width / 8] >> (index * width % 8) & ((1 << width) - 1);
                bytes[index] = Scalar::from_bits(ty, bits.into()).to_bits(ty) as u8;
            }
        }
        self.target.copy_from_slice(Literal::from_shared(shape, bytes)?.to_row_major()?.bytes());
        Ok(())
    }
}

fn is_ready(shape: &ArrayShape, bytes: &[u8]) -> bool {
    shape.is_row_major()
        && packed_width(shape.element_type()).is_none()
        && bytes.as_ptr().addr().is_multiple_of(ALIGNMENT)
}

/// The bits of an element, if several share a byte. The first is in the lowest.
fn packed_width(ty: ElementType) -> Option<usize> {
    Some(ty.bit_width() as usize).filter(|&width| width < 8 && ty != ElementType::Pred)
}
