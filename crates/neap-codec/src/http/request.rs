use std::borrow::Cow;
use std::fmt;

use httparse::Status;

use super::RequestError;
use super::head::MAX_HEADERS;

/// A request, borrowed from the input.
///
/// Header names match in any letter case. In a value, bytes that are not UTF-8 read as U+FFFD.
#[derive(Clone)]
pub struct Request<'a> {
    method: &'a str,
    target: &'a str,
    minor_version: u8,
    headers: Vec<(&'a str, Cow<'a, str>)>,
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
        self.headers.iter().map(|(name, value)| (*name, &**value))
    }

    /// The value of the first header called `name`.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.values(name).next()
    }

    /// The values of all headers called `name`.
    pub fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        let named = self.headers().filter(move |(other, _)| other.eq_ignore_ascii_case(name));
        named.map(|(_, value)| value)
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

    /// The body, which is empty without a `Content-Length`.
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    /// Gives the request and the length of its head. Whatever follows the head is the body.
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Option<(Self, usize)>, RequestError> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Request::new(&mut headers);
        let length = match parsed.parse(bytes) {
            Ok(Status::Complete(length)) => length,
            Ok(Status::Partial) => return Ok(None),
            Err(httparse::Error::TooManyHeaders) => return Err(RequestError::TooManyHeaders),
            Err(error) => return Err(RequestError::Malformed(error.to_string())),
        };
        let headers = parsed.headers.iter();
        let request = Self {
            method: parsed.method.unwrap_or_default(),
            target: parsed.path.unwrap_or_default(),
            minor_version: parsed.version.unwrap_or_default(),
            headers: headers.map(|it| (it.name, String::from_utf8_lossy(it.value))).collect(),
            body: &bytes[length..],
        };
        Ok(Some((request, length)))
    }

    /// The length of the body, as the head announces it.
    pub(super) fn body_length(&self, max: usize) -> Result<usize, RequestError> {
        if self.header("transfer-encoding").is_some() {
            return Err(RequestError::TransferEncoding);
        }
        let mut lengths = self.values("content-length");
        let Some(digits) = lengths.next() else { return Ok(0) };
        let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        if !is_number || lengths.any(|other| other != digits) {
            return Err(RequestError::BadContentLength);
        }
        digits.parse().ok().filter(|&length| length <= max).ok_or(RequestError::BodyTooLong(max))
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
