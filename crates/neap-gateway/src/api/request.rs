//! What a route is given of a request.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    /// It also stands for `HEAD`.
    Get,
    Post,
}

/// The header by which a caller asks for errors as HTTP statuses, with its value.
pub(super) const ERROR_MODE: (&str, &str) = ("x-centrifugo-error-mode", "transport");

#[derive(Debug)]
pub(super) struct ApiRequest {
    /// The path, without extra slashes.
    pub(super) path: String,
    /// Whether it has the [`ERROR_MODE`] header.
    pub(super) wants_error_status: bool,
    pub(super) traceparent: Option<String>,
    /// The body of a `POST`.
    pub(super) body: Vec<u8>,
}
