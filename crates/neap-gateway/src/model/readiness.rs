//! The answer to `/readyz`, which the clients' ports and the API both give.

use http::StatusCode;
use neap::ServerHandle;

pub(crate) fn readiness(server: &ServerHandle) -> (StatusCode, &'static str) {
    if server.is_ready() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "starting or draining\n")
    }
}
