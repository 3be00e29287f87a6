//! What the loops and the side thread of one gateway share.

use http::StatusCode;
use neap::ServerHandle;

use crate::auth::Auth;
use crate::backend::BackendLink;
use crate::engine::Link;
use crate::events::Events;
use crate::settings::Settings;

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) settings: Settings,
    pub(crate) auth: Auth,
    pub(crate) engine: Link,
    pub(crate) backend: BackendLink,
    pub(crate) events: Events,
    pub(crate) server: ServerHandle,
}

impl Node {
    /// The answer to `/readyz`.
    pub(crate) fn readiness(&self) -> (StatusCode, &'static str) {
        if self.server.is_ready() {
            (StatusCode::OK, "ready\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "starting or draining\n")
        }
    }
}
