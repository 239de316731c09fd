//! Lists of small numbers as a custom call's configuration. It is never stored: files have XLA's own spelling.

use std::sync::Arc;

use xla_shape::Shape;

use crate::{CustomCall, Op};

#[derive(Default)]
pub(super) struct Writer(Vec<u8>);

impl Writer {
    /// A number that is too large becomes one that the verifier refuses.
    pub fn word(&mut self, word: usize) {
        self.0.extend(u16::try_from(word).unwrap_or(u16::MAX).to_le_bytes());
    }

    pub fn list<T>(&mut self, items: &[T], mut item: impl FnMut(&mut Self, &T)) {
        self.0.extend((items.len() as u32).to_le_bytes());
        items.iter().for_each(|each| item(self, each));
    }

    pub fn words(&mut self, words: &[usize]) {
        self.list(words, |writer, &word| writer.word(word));
    }

    pub fn into_call(self, target: &str, shape: Shape) -> Op {
        let call = CustomCall {
            target: target.into(),
            shape,
            backend_config: self.0,
            has_side_effect: false,
        };
        Op::CustomCall(Arc::new(call))
    }
}

pub(super) struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    pub fn word(&mut self) -> Option<usize> {
        self.bytes().map(u16::from_le_bytes).map(usize::from)
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..u32::from_le_bytes(self.bytes()?)).map(|_| item(self)).collect()
    }

    pub fn words(&mut self) -> Option<Vec<usize>> {
        self.list(Self::word)
    }
}
