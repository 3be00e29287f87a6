//! Long lists, which are read a part at a time.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use neap_protocol::Error;

use crate::Result;

/// A page ends early once it has about this many bytes.
pub(crate) const PAGE_BYTES: usize = 1 << 20;

/// Which page to read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PageQuery {
    /// The most items to read. It must be above zero.
    pub limit: usize,
    /// That of the previous page. One that the store has not made is error 107.
    pub cursor: Option<String>,
}

/// An item that is in the list from the first page to the last is on some page. It may be on a
/// second one, if others come or go meanwhile.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// It is `None` on the last page.
    pub cursor: Option<String>,
}

impl<T> Page<T> {
    pub(crate) fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), cursor: self.cursor }
    }

    /// Takes a page from `rest`, which has each item with its key and its size.
    pub(crate) fn take<'a>(rest: impl Iterator<Item = (&'a str, usize, T)>, limit: usize) -> Self {
        let (mut items, mut last, mut bytes) = (Vec::new(), "", 0);
        for (key, size, item) in rest {
            if items.len() >= limit || bytes > PAGE_BYTES {
                return Self { items, cursor: Some(to_cursor(last.as_bytes())) };
            }
            items.push(item);
            (last, bytes) = (key, bytes + size);
        }
        Self { items, cursor: None }
    }
}

impl PageQuery {
    /// The key after which a page from [`Page::take`] continues.
    pub(crate) fn last_key(&self) -> Result<Option<String>> {
        let key = |cursor| String::from_utf8(from_cursor(cursor)?).map_err(|_| bad_cursor());
        self.cursor.as_deref().map(key).transpose()
    }
}

/// The first byte keeps a cursor from being empty, which callers would take for no cursor.
pub(crate) fn to_cursor(bytes: &[u8]) -> String {
    BASE64.encode([&[1], bytes].concat())
}

pub(crate) fn from_cursor(cursor: &str) -> Result<Vec<u8>> {
    let bytes = BASE64.decode(cursor).unwrap_or_default();
    bytes.strip_prefix(&[1]).map(Vec::from).ok_or_else(bad_cursor)
}

pub(crate) fn bad_cursor() -> Error {
    Error::bad_request().message("bad request: `cursor` is not from an earlier page")
}
