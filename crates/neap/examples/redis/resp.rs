//! As much of Redis's protocol, RESP 2, as a server needs.

use neap::{Codec, Input, Payload, Result, Wire};

/// A command that arrives in pieces is parsed again for each, so its words are bounded.
const MAX_WORDS: usize = 1024;

/// Reads commands as lists of words, and writes replies that are encoded already.
pub(crate) struct Resp;

impl Codec for Resp {
    type In<'a> = Vec<&'a [u8]>;
    type Out<'a> = Payload<'a>;

    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<Vec<&'a [u8]>>> {
        let mut rest = &input[..];
        if command(&mut rest)?.is_none() {
            return Ok(None);
        }
        // The words must borrow from the bytes that are taken.
        let length = input.len() - rest.len();
        input.take(length).map_or(Ok(None), |taken| command(&mut &*taken))
    }

    fn encode(&mut self, reply: Payload<'_>, wire: &mut Wire) -> Result {
        wire.write(reply);
        Ok(())
    }

    fn export(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}

/// Takes an array of strings, or a line of words, off the front of `bytes`.
pub(crate) fn command<'a>(bytes: &mut &'a [u8]) -> Result<Option<Vec<&'a [u8]>>> {
    let Some(first) = line(bytes) else { return Ok(None) };
    let Some(count) = first.strip_prefix(b"*") else {
        return Ok(Some(first.split(|byte| *byte == b' ').filter(|it| !it.is_empty()).collect()));
    };
    let count = number(count)?;
    if count > MAX_WORDS {
        return Err(format!("a command has more than {MAX_WORDS} words").into());
    }
    (0..count).map(|_| string(bytes)).collect()
}

fn string<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>> {
    let Some(head) = line(bytes) else { return Ok(None) };
    let length = number(head.strip_prefix(b"$").ok_or("a word does not begin with `$`")?)?;
    Ok(bytes.split_off(..length + 2).map(|word| &word[..length]))
}

fn line<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let end = bytes.iter().position(|byte| *byte == b'\n')?;
    Some(bytes.split_off(..end + 1)?.trim_ascii_end())
}

fn number(digits: &[u8]) -> Result<usize> {
    Ok(str::from_utf8(digits)?.parse::<u32>()? as usize)
}

pub(crate) fn bulk(bytes: &[u8]) -> Vec<u8> {
    [format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat()
}

pub(crate) fn integer(number: impl std::fmt::Display) -> Vec<u8> {
    format!(":{number}\r\n").into()
}

pub(crate) fn array(items: &[Vec<u8>]) -> Vec<u8> {
    [format!("*{}\r\n", items.len()).into_bytes(), items.concat()].concat()
}
