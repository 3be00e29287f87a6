//! Finds a TLS failure inside another library's error, so that it can be told in plain words.

use std::error::Error;
use std::sync::Arc;
use std::{io, iter};

use neap::codec::tls::{TlsError, rustls};

type Cause<'a> = &'a (dyn Error + 'static);

pub fn find(error: Cause) -> Option<TlsError> {
    causes(error).find_map(|it| it.downcast_ref::<rustls::Error>()).cloned().map(TlsError::Protocol)
}

/// `error` and all its causes, including those that `source` skips inside an `io::Error` or an `Arc`.
pub fn causes(error: Cause<'_>) -> impl Iterator<Item = Cause<'_>> {
    iter::successors(Some(error), |&error| {
        let shared = error.downcast_ref::<Arc<dyn Error + Send + Sync>>().map(|it| &**it);
        let inner = shared.or_else(|| error.downcast_ref::<io::Error>()?.get_ref());
        inner.map(|inner| inner as Cause).or_else(|| error.source())
    })
}
