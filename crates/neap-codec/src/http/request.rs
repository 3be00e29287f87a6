use std::borrow::Cow;
use std::fmt;

use super::head::Head;

/// A request, borrowed from the input.
///
/// Header names match in any letter case. In a value, bytes that are not UTF-8 read as U+FFFD.
#[derive(Clone)]
pub struct Request<'a> {
    method: &'a str,
    target: &'a str,
    minor_version: u8,
    /// The header lines as they were sent, if they are UTF-8. Reading them in place needs no allocation.
    header_lines: &'a str,
    /// The headers, if their lines are not UTF-8.
    repaired_headers: Vec<(&'a str, Cow<'a, str>)>,
    body: &'a [u8],
}

impl<'a> Request<'a> {
    /// The method, such as `GET`.
    pub fn method(&self) -> &'a str {
        self.method
    }

    /// The path, without the query and not percent-decoded.
    pub fn path(&self) -> &'a str {
        let path = self.target.split_once('?').map_or(self.target, |(path, _)| path);
        match path.split_once("://") {
            // A proxy may send the whole URL.
            Some((_, rest)) if !path.starts_with('/') => {
                rest.find('/').map_or("/", |at| &rest[at..])
            }
            _ => path,
        }
    }

    /// What follows the first `?`, not percent-decoded.
    pub fn query(&self) -> Option<&'a str> {
        self.target.split_once('?').map(|(_, query)| query)
    }

    /// 0 for HTTP/1.0, and 1 for HTTP/1.1.
    pub fn minor_version(&self) -> u8 {
        self.minor_version
    }

    /// Every header's name and value, in the order sent.
    pub fn headers(&self) -> impl Iterator<Item = (&'a str, &str)> {
        let lines = self.header_lines.split('\n').filter_map(|line| line.split_once(':'));
        let repaired = self.repaired_headers.iter().map(|(name, value)| (*name, &**value));
        lines.map(|(name, value)| (name, value.trim_ascii())).chain(repaired)
    }

    /// The value of the first header called `name`.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.values(name).next()
    }

    /// The values of all headers called `name`.
    pub fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        let lines = self.header_lines.split('\n').filter_map(move |line| {
            let (other, rest) = line.split_at_checked(name.len())?;
            let value = rest.strip_prefix(':')?;
            (other.eq_ignore_ascii_case(name) && !other.contains(':')).then(|| value.trim_ascii())
        });
        let repaired = self.repaired_headers.iter();
        let repaired = repaired.filter(move |(other, _)| other.eq_ignore_ascii_case(name));
        lines.chain(repaired.map(|(_, value)| &**value))
    }

    /// The comma-separated items of all headers called `name`, as in `keep-alive, Upgrade`.
    pub fn tokens(&self, name: &str) -> impl Iterator<Item = &str> {
        let items = self.values(name).flat_map(|value| value.split(','));
        items.map(str::trim_ascii).filter(|item| !item.is_empty())
    }

    /// Whether `token` is among the [`tokens`](Self::tokens) of `name`, in any letter case.
    pub fn has_token(&self, name: &str, token: &str) -> bool {
        self.tokens(name).any(|item| item.eq_ignore_ascii_case(token))
    }

    /// The body that [`Http`](super::Http) has read. [`HttpServer`](super::HttpServer) leaves this
    /// empty, and delivers the body after the head.
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    /// `bytes` starts with what `head` was parsed from. Whatever follows that is the body.
    pub(super) fn new(head: &Head, bytes: &'a [u8]) -> Self {
        let (bytes, body) = bytes.split_at(head.length);
        // httparse has checked that the request line and the header names are UTF-8.
        let text = |bytes| str::from_utf8(bytes).unwrap_or_default();
        let (start, rest) = bytes.split_at(head.method_length + 1 + head.target_length);
        let (method, target) = text(start).split_at(head.method_length);
        let lines = &rest[" HTTP/1.1".len()..];
        let repair = |line: &'a [u8]| {
            let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
            Some((text(name), String::from_utf8_lossy(value[1..].trim_ascii())))
        };
        let (header_lines, repaired_headers) = match str::from_utf8(lines) {
            Ok(lines) => (lines.trim_ascii(), Vec::new()),
            Err(_) => ("", lines.split(|&byte| byte == b'\n').filter_map(repair).collect()),
        };
        let (target, minor_version) = (&target[1..], head.minor_version);
        Self { method, target, minor_version, header_lines, repaired_headers, body }
    }
}

/// Leaves out the query, the headers and the body, which often carry credentials.
impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("method", &self.method)
            .field("path", &self.path())
            .finish_non_exhaustive()
    }
}
