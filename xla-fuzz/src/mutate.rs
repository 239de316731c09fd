//! Changes that often leave a program valid, which libFuzzer's changes of bytes seldom do.

use fastrand::Rng;
use xla_hlo::{BinaryOp, ElementType, UnaryOp};

const SMALL: &[i64] = &[0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 17, 33, 64, 65, -1, -2, -7];
const LARGE: &[i64] =
    &[1 << 16, 1 << 24, (1 << 31) - 1, 1 << 32, 1 << 40, 1 << 47, 1 << 62, i64::MAX, i64::MIN];

const MLIR_TYPES: &[&str] = &[
    "i1",
    "i4",
    "i8",
    "i32",
    "i64",
    "ui2",
    "ui8",
    "ui32",
    "ui64",
    "f8E5M2",
    "f4E2M1FN",
    "bf16",
    "f16",
    "f32",
    "f64",
    "complex<f32>",
];

/// Replaces a word, or everything spelled like it, which keeps shapes in step. Or copies or drops a line.
pub fn text(input: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let text = str::from_utf8(input).ok()?;
    if random.u8(..8) == 0 {
        return lines(text, random);
    }
    let pieces = pieces(text);
    let is_word = |piece: &&str| piece.starts_with(char::is_alphanumeric);
    let words: Vec<usize> = (0..pieces.len()).filter(|&at| is_word(&pieces[at])).collect();
    let at = random.choice(&words).copied()?;
    let new =
        like(pieces[at], random).or_else(|| Some(pieces[*random.choice(&words)?].to_owned()))?;
    let everywhere = random.bool();
    let pieces = pieces.iter().enumerate().map(|(position, &piece)| {
        if position == at || everywhere && piece == pieces[at] { new.as_str() } else { piece }
    });
    Some(pieces.collect::<String>().into_bytes())
}

/// Words, numbers and single marks. The sizes in `2x3xf32` and `1_2` stand alone.
fn pieces(mut text: &str) -> Vec<&str> {
    let mut pieces: Vec<&str> = Vec::new();
    while let Some(first) = text.chars().next() {
        let after_number = pieces.last().is_some_and(|last| last.starts_with(char::is_numeric));
        let end = match first {
            '0'..='9' => text.find(|c: char| !c.is_ascii_digit()),
            'x' if after_number => Some(1),
            'a'..='z' | 'A'..='Z' => {
                text.find(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c))
            }
            _ => Some(first.len_utf8()),
        };
        let (piece, rest) = text.split_at(end.unwrap_or(text.len()));
        pieces.push(piece);
        text = rest;
    }
    pieces
}

/// Another number, type or elementwise op, if `word` is one.
fn like(word: &str, random: &mut Rng) -> Option<String> {
    if word.starts_with(char::is_numeric) {
        return Some(number(random).to_string());
    }
    let new = if MLIR_TYPES.contains(&word) && random.bool() {
        random.choice(MLIR_TYPES)?
    } else if ElementType::from_name(word).is_some() {
        random.choice(ElementType::ALL)?.name()
    } else if UnaryOp::from_name(word).is_some() {
        random.choice(UnaryOp::ALL)?.name()
    } else {
        BinaryOp::from_name(word).and(random.choice(BinaryOp::ALL))?.name()
    };
    Some(new.to_owned())
}

fn number(random: &mut Rng) -> i64 {
    let numbers = if random.u8(..3) == 0 { LARGE } else { SMALL };
    numbers[random.usize(..numbers.len())]
}

fn lines(text: &str, random: &mut Rng) -> Option<Vec<u8>> {
    let mut lines: Vec<&str> = text.lines().collect();
    let (from, to) = (random.choice(0..lines.len())?, random.usize(..lines.len()));
    let line = if random.bool() { lines.remove(from) } else { lines[from] };
    if random.bool() {
        lines.insert(to, line);
    }
    Some(lines.join("\n").into_bytes())
}

/// Changes bytes in place, so that the lengths of the messages and sections around them stay right.
pub fn binary(input: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let mut bytes = input.to_vec();
    let at = random.choice(0..bytes.len())?;
    match random.u8(..4) {
        0 => bytes[at] = random.u8(..32),
        1 => bytes[at] = bytes[at].wrapping_add_signed(random.i8(-4..=4)),
        2 => bytes.get_mut(at..at + 8)?.copy_from_slice(&number(random).to_le_bytes()),
        _ => {
            // Every copy of a short run, as a size or a type is repeated in each shape that has it.
            let old = input.get(at.checked_sub(2)?..=at)?;
            let new = random.u8(..32);
            let copies = input.windows(3).enumerate().filter(|(_, run)| *run == old);
            copies.for_each(|(start, _)| bytes[start + 2] = new);
        }
    }
    Some(bytes)
}
