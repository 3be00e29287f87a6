//! Failed HTTP requests, as errors that can be logged.

use neap_engine::tls_error;

/// Puts a TLS failure in plain words, and leaves out the URL, which may hold a secret.
pub(crate) fn explain_request(error: reqwest::Error) -> anyhow::Error {
    tls_error::find(&error).map_or_else(|| error.without_url().into(), anyhow::Error::from)
}
