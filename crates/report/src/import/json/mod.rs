//! A streaming reader of JSON as profilers write it.
//!
//! `serde_json` will not do: timestamps need all their digits, and real traces hold `NaN`, `inf`,
//! stray commas, missing values, raw control characters, backslashes that escape nothing and quotes
//! that nothing escapes.

mod quotes;

use std::io::{ErrorKind, Read};
use std::path::Path;

use super::{MAX_NAME_BYTES, input, name_too_long};
use crate::{Error, Result};

const MAX_DEPTH: usize = 128;
const BUFFER_BYTES: usize = 256 << 10;

pub struct Reader<'a> {
    path: &'a Path,
    source: Box<dyn Read + 'a>,
    buffer: Box<[u8]>,
    place: usize,
    filled: usize,
    /// In what came before the buffer.
    lines: usize,
    bytes: usize,
    depth: usize,
    /// One for each depth, to save allocations.
    keys: Vec<Vec<u8>>,
}

impl<'a> Reader<'a> {
    pub fn new(path: &'a Path, source: Box<dyn Read + 'a>) -> Self {
        let buffer = vec![0; BUFFER_BYTES].into();
        Self { path, source, buffer, place: 0, filled: 0, lines: 0, bytes: 0, depth: 0, keys: Vec::new() }
    }

    /// The first byte of the next value.
    #[inline]
    pub fn peek(&mut self) -> Result<u8> {
        loop {
            while let Some(&byte) = self.buffer[..self.filled].get(self.place) {
                if !byte.is_ascii_whitespace() {
                    return Ok(byte);
                }
                self.place += 1;
            }
            self.need_more()?;
        }
    }

    /// Gives `visit` each key, and it must take the value. Anything but an object is skipped.
    pub fn object(&mut self, mut visit: impl FnMut(&mut Self, &[u8]) -> Result<()>) -> Result<()> {
        if self.peek()? != b'{' {
            return self.skip();
        }
        let mut key = self.keys.pop().unwrap_or_default();
        self.members(b'}', |reader| {
            if reader.peek()? != b'"' {
                return Err(reader.unexpected("a key in quotes"));
            }
            key.clear();
            reader.string(Some(&mut key))?;
            if reader.peek()? != b':' {
                return Err(reader.unexpected("a colon"));
            }
            reader.place += 1;
            visit(reader, &key)
        })?;
        self.keys.push(key);
        Ok(())
    }

    /// Calls `visit` to take each value. Anything but an array is skipped.
    pub fn array(&mut self, visit: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        if self.peek()? == b'[' { self.members(b']', visit) } else { self.skip() }
    }

    fn members(&mut self, close: u8, mut visit: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        (self.place, self.depth) = (self.place + 1, self.depth + 1);
        if self.depth > MAX_DEPTH {
            let detail = format!("its JSON nests more than {MAX_DEPTH} deep {}", self.position());
            return Err(Error::PastLimit { path: self.path.to_owned(), detail });
        }
        let mut parted = true;
        loop {
            match self.peek()? {
                b',' => (self.place, parted) = (self.place + 1, true),
                byte if byte == close => break,
                byte if !parted || b"]}".contains(&byte) => {
                    return Err(self.unexpected(&format!("a comma or `{}`", close as char)));
                }
                _ => parted = visit(self).map(|()| false)?,
            }
        }
        (self.place, self.depth) = (self.place + 1, self.depth - 1);
        Ok(())
    }

    /// Replaces `text` with a string's content, or a number as it is written. Anything else leaves it empty.
    #[inline]
    pub fn scalar(&mut self, text: &mut Vec<u8>) -> Result<()> {
        text.clear();
        match self.peek()? {
            b'"' => self.string(Some(text)),
            b'-' | b'0'..=b'9' => self.word(Some(text)),
            _ => self.skip(),
        }
    }

    /// As [`Self::scalar`] or, with no `text`, [`Self::skip`], for an object's member whose string may hold
    /// bare quotes. `next_keys` are those that can follow it; with none, any can.
    #[inline]
    pub fn loose_value(&mut self, mut text: Option<&mut Vec<u8>>, next_keys: &[&str]) -> Result<()> {
        if self.peek()? != b'"' {
            return match text {
                Some(text) => self.scalar(text),
                None => self.skip(),
            };
        }
        text.iter_mut().for_each(|text| text.clear());
        self.string(text.as_deref_mut())?;
        match &self.buffer[self.place..self.filled] {
            [b',', b'"', ..] | [b',', b' ', b'"', ..] => Ok(()),
            _ => self.read_past_bare_quotes(text, next_keys),
        }
    }

    fn read_past_bare_quotes(&mut self, mut text: Option<&mut Vec<u8>>, next_keys: &[&str]) -> Result<()> {
        let mut keys: &[&str] = &[];
        while !quotes::ends_a_member(self.ahead(quotes::LOOKAHEAD)?, keys) {
            keys = next_keys;
            text.iter_mut().for_each(|text| text.push(b'"'));
            self.rest_of_string(text.as_deref_mut())?;
        }
        Ok(())
    }

    /// Replaces `text` with an array as Python prints it. Anything else leaves it empty, as does an array of over `limit` bytes.
    pub fn array_text(&mut self, text: &mut Vec<u8>, limit: usize) -> Result<()> {
        text.clear();
        if self.peek()? != b'[' {
            return self.loose_value(None, &[]);
        }
        if !self.copy_plain_array(text) {
            text.clear();
            self.copy_value(text, limit)?;
        }
        if text.len() > limit {
            text.clear();
        }
        Ok(())
    }

    /// The usual case: the array is whole in the buffer, with no escape and no object.
    #[inline]
    fn copy_plain_array(&mut self, text: &mut Vec<u8>) -> bool {
        let (mut depth, mut is_in_string) = (self.depth, false);
        for (count, &byte) in self.buffer[self.place..self.filled].iter().enumerate() {
            match byte {
                b'\\' => return false,
                b'"' => is_in_string = !is_in_string,
                _ if is_in_string => {}
                b' ' | b'\n' | b'\r' | b'\t' => continue,
                b'[' if depth < MAX_DEPTH => depth += 1,
                b']' => depth -= 1,
                b',' => {
                    text.extend_from_slice(b", ");
                    continue;
                }
                _ if is_in_word(byte) => {}
                _ => return false,
            }
            text.push(byte);
            if depth == self.depth {
                self.place += count + 1;
                return true;
            }
        }
        false
    }

    fn copy_value(&mut self, text: &mut Vec<u8>, limit: usize) -> Result<()> {
        let mut own = Vec::new();
        match self.peek()? {
            _ if text.len() > limit => self.skip()?,
            b'[' => {
                text.push(b'[');
                let start = text.len();
                self.array(|reader| {
                    if text.len() > start && text.len() <= limit {
                        text.extend(b", ");
                    }
                    reader.copy_value(text, limit)
                })?;
                text.push(b']');
            }
            b'"' => {
                self.scalar(&mut own)?;
                own.retain(|byte| !b"\"\\".contains(byte));
                text.extend([&b"\""[..], &own, b"\""].concat());
            }
            _ => {
                self.scalar(&mut own)?;
                text.extend(if own.is_empty() { b"null" } else { &own[..] });
            }
        }
        Ok(())
    }

    /// The next bytes, which are fewer than `count` only at the end of the file.
    fn ahead(&mut self, count: usize) -> Result<&[u8]> {
        while self.filled - self.place < count && self.refill()? {}
        Ok(&self.buffer[self.place..self.filled.min(self.place + count)])
    }

    pub fn skip(&mut self) -> Result<()> {
        match self.peek()? {
            b'"' => self.string(None),
            b'{' => self.object(|reader, _| reader.skip()),
            b'[' => self.array(Self::skip),
            // A value that was left out.
            b',' | b'}' => Ok(()),
            byte if is_in_word(byte) => self.word(None),
            _ => Err(self.unexpected("a value")),
        }
    }

    /// Reads to the end, where a gzip file has its checksum.
    pub fn finish(mut self) -> Result<()> {
        loop {
            self.place += self.buffer[self.place..self.filled]
                .iter()
                .take_while(|byte| byte.is_ascii_whitespace())
                .count();
            if self.place < self.filled {
                return Err(self.unexpected("the end of the file"));
            }
            if !self.refill()? {
                return Ok(());
            }
        }
    }

    #[inline]
    fn word(&mut self, text: Option<&mut Vec<u8>>) -> Result<()> {
        self.run(text, |bytes| bytes.iter().position(|&byte| !is_in_word(byte)))
    }

    #[inline(always)]
    fn string(&mut self, text: Option<&mut Vec<u8>>) -> Result<()> {
        self.place += 1;
        // The usual case: it is whole in the buffer, which is smaller than a name may be, and has no escape.
        let bytes = &self.buffer[self.place..self.filled];
        if let Some(length) = find_quote_or_backslash(bytes)
            && bytes[length] == b'"'
        {
            if let Some(text) = text {
                append(text, bytes, length);
            }
            self.place += length + 1;
            return Ok(());
        }
        self.rest_of_string(text)
    }

    #[inline(never)]
    fn rest_of_string(&mut self, mut text: Option<&mut Vec<u8>>) -> Result<()> {
        let mut units = Vec::new();
        loop {
            let before = self.bytes + self.place;
            let length = text.as_ref().map_or(0, |text| text.len());
            self.run(text.as_deref_mut(), find_quote_or_backslash)?;
            let plain = self.bytes + self.place > before;
            let escape = if self.byte()? == b'"' { None } else { Some(self.byte()?) };
            if let Some(text) = &mut text {
                // Two `\u` escapes in a row may be one character.
                if !units.is_empty() && (plain || escape != Some(b'u') || units.len() > MAX_NAME_BYTES) {
                    text.splice(length..length, String::from_utf16_lossy(&units).into_bytes());
                    units.clear();
                }
                match escape {
                    None if text.len() > MAX_NAME_BYTES => return Err(name_too_long(self.path)),
                    None => {}
                    Some(b'u') => self.code_unit(text, &mut units)?,
                    Some(byte) => match b"\"\\/bfnrt".iter().position(|&known| known == byte) {
                        Some(index) => text.push(b"\"\\/\x08\x0c\n\r\t"[index]),
                        None => text.extend([b'\\', byte]),
                    },
                }
            }
            if escape.is_none() {
                return Ok(());
            }
        }
    }

    /// Takes what follows `\u`. Without four hex digits it is plain text, as in `C:\users`.
    fn code_unit(&mut self, text: &mut Vec<u8>, units: &mut Vec<u16>) -> Result<()> {
        let mut digits = String::new();
        while digits.len() < 4 {
            let byte = self.byte()?;
            if !byte.is_ascii_hexdigit() {
                self.place -= 1;
                text.extend(
                    format!("{}\\u{digits}", String::from_utf16_lossy(&std::mem::take(units))).bytes(),
                );
                return Ok(());
            }
            digits.push(byte.into());
        }
        units.extend(u16::from_str_radix(&digits, 16));
        Ok(())
    }

    /// Takes bytes up to the one that `find` finds.
    #[inline]
    fn run(&mut self, mut text: Option<&mut Vec<u8>>, find: impl Fn(&[u8]) -> Option<usize>) -> Result<()> {
        loop {
            let bytes = &self.buffer[self.place..self.filled];
            let found = find(bytes);
            let count = found.unwrap_or(bytes.len());
            self.place += count;
            if let Some(text) = &mut text {
                append(text, bytes, count);
                if text.len() > MAX_NAME_BYTES {
                    return Err(name_too_long(self.path));
                }
            }
            if found.is_some() {
                return Ok(());
            }
            self.need_more()?;
        }
    }

    #[inline]
    fn byte(&mut self) -> Result<u8> {
        if self.place == self.filled {
            self.need_more()?;
        }
        self.place += 1;
        Ok(self.buffer[self.place - 1])
    }

    #[cold]
    fn need_more(&mut self) -> Result<()> {
        if self.refill()? {
            return Ok(());
        }
        Err(Error::damaged(self.path, format!("its JSON is truncated: it ends {}", self.position())))
    }

    /// Keeps what has not been taken yet, and says whether there was more.
    fn refill(&mut self) -> Result<bool> {
        (self.lines, self.bytes) = (self.line() - 1, self.bytes + self.place);
        self.buffer.copy_within(self.place..self.filled, 0);
        (self.place, self.filled) = (0, self.filled - self.place);
        loop {
            match self.source.read(&mut self.buffer[self.filled..]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => {
                    let count = outcome.map_err(|error| input::failure(self.path, error))?;
                    self.filled += count;
                    return Ok(count > 0);
                }
            }
        }
    }

    fn line(&self) -> usize {
        1 + self.lines + memchr::memchr_iter(b'\n', &self.buffer[..self.place]).count()
    }

    fn position(&self) -> String {
        format!("at line {}, byte {}", self.line(), self.bytes + self.place)
    }

    #[cold]
    fn unexpected(&self, wanted: &str) -> Error {
        let found = self.buffer[self.place].escape_ascii();
        Error::damaged(
            self.path,
            format!("its JSON is invalid {}: expected {wanted}, found `{found}`", self.position()),
        )
    }
}

/// Appends the first `length` bytes. Most values are short, and a copy of a fixed size needs no call.
#[inline(always)]
fn append(text: &mut Vec<u8>, bytes: &[u8], length: usize) {
    match bytes.first_chunk::<32>() {
        Some(chunk) if length <= chunk.len() => {
            let end = text.len() + length;
            text.extend_from_slice(chunk);
            text.truncate(end);
        }
        _ => text.extend_from_slice(&bytes[..length]),
    }
}

#[inline]
fn is_in_word(byte: u8) -> bool {
    const TABLE: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0_u8);
        while byte < 128 {
            table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'+');
            byte += 1;
        }
        table
    };
    TABLE[usize::from(byte)]
}

/// Looks at eight bytes at a time, since most of a trace is strings.
#[inline]
fn find_quote_or_backslash(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let (words, rest) = bytes.as_chunks();
    for (index, &word) in words.iter().enumerate() {
        let zeros = |byte: u8| {
            let differences = u64::from_le_bytes(word) ^ (ONES * u64::from(byte));
            differences.wrapping_sub(ONES) & !differences & (ONES << 7)
        };
        let found = zeros(b'"') | zeros(b'\\');
        if found != 0 {
            return Some(8 * index + found.trailing_zeros() as usize / 8);
        }
    }
    rest.iter().position(|byte| b"\"\\".contains(byte)).map(|index| 8 * words.len() + index)
}

/// A decimal number times ten to the `power`, rounded to a whole number, with no double on the way.
#[inline]
pub fn scaled(number: &[u8], power: i32) -> Option<i64> {
    if number.is_empty() { None } else { scaled_plain(number, power).or_else(|| scaled_any(number, power)) }
}

/// The usual case: a few digits, with no more after the point than the power makes whole.
#[inline]
fn scaled_plain(number: &[u8], power: i32) -> Option<i64> {
    if number.len() > 18 {
        return None;
    }
    let (mut digits, mut point) = (0_i64, None);
    for (place, &byte) in number.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + i64::from(byte - b'0'),
            b'.' if point.is_none() && place > 0 => point = Some(place),
            _ => return None,
        }
    }
    let decimals = point.map_or(0, |place| number.len() - 1 - place);
    digits.checked_mul(10_i64.checked_pow(u32::try_from(power - decimals as i32).ok()?)?)
}

fn scaled_any(number: &[u8], mut power: i32) -> Option<i64> {
    let (sign, number) = number.strip_prefix(b"-").map_or((1, number), |rest| (-1, rest));
    let (mut digits, mut any, mut in_fraction) = (0_u128, false, false);
    for (index, &byte) in number.iter().enumerate() {
        match byte {
            b'0'..=b'9' if digits < 10_u128.pow(30) => {
                (digits, any) = (digits * 10 + u128::from(byte - b'0'), true);
                power -= i32::from(in_fraction);
            }
            b'0'..=b'9' => power += i32::from(!in_fraction),
            b'.' if !in_fraction => in_fraction = true,
            b'e' | b'E' => {
                power = power.checked_add(str::from_utf8(&number[index + 1..]).ok()?.parse().ok()?)?;
                break;
            }
            _ => return None,
        }
    }
    let whole = match 10_u128.checked_pow(power.unsigned_abs()) {
        scale if power >= 0 => digits.checked_mul(scale?)?,
        scale => scale.map_or(0, |scale| (digits + scale / 2) / scale),
    };
    i64::try_from(whole).ok().filter(|_| any).map(|whole| sign * whole)
}

#[cfg(test)]
mod tests;
