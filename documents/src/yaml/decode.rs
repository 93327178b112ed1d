//! From a file's bytes to its text.

use std::borrow::Cow;
use std::io::{self, Read};

use super::room::too_large;
use super::{MAX_BYTES, Position};
use crate::Problem;

/// Reads just enough of an oversized or endless source for [`decode`] to refuse it.
pub fn read(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    bytes.shrink_to_fit();
    Ok(bytes)
}

/// The text of a UTF-8 or UTF-16 file, without byte order marks. An oversized file is refused.
pub fn decode<'a>(file: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>, Problem> {
    if bytes.len() > MAX_BYTES {
        return Err(too_large(&Position::start_of(file)));
    }
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(file, bytes, u16::from_le_bytes)?.into(),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(file, bytes, u16::from_be_bytes)?.into(),
        _ => Cow::from(utf8(file, bytes)?),
    };
    // The scanner would take a NUL for the end of the input and drop the rest in silence.
    if let Some((before, _)) = text.split_once('\0') {
        return Err(not_text(file, before, "this is a NUL character, so the file is not text"));
    }
    if !text.contains('\u{feff}') {
        return Ok(text);
    }
    // Files joined with `cat` have a mark at the start of each part.
    Ok(text.split_inclusive('\n').map(|line| line.trim_start_matches('\u{feff}')).collect())
}

fn utf8<'a>(file: &str, bytes: &'a [u8]) -> Result<&'a str, Problem> {
    str::from_utf8(bytes).map_err(|error| {
        let before = String::from_utf8_lossy(&bytes[..error.valid_up_to()]);
        not_text(file, &before, "this byte is not UTF-8")
    })
}

fn utf16(file: &str, bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Problem> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| not_text(file, &text, "this is not valid UTF-16"))?);
    }
    match odd {
        [] => Ok(text),
        _ => Err(not_text(file, &text, "the UTF-16 text ends in half a character")),
    }
}

fn not_text(file: &str, before: &str, message: &str) -> Problem {
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|&character| character != '\n').count() + 1;
    let position = Position { file: file.into(), line: line as u32, column: column as u32 };
    Problem::new(&position, "", message).with_fix("save the file as UTF-8")
}
