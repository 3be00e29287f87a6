//! What the loops and the tokio thread of one gateway share.

use std::net::SocketAddr;
use std::sync::Arc;

use http::StatusCode;
use neap::ServerHandle;
use uuid::Uuid;

use crate::auth::Auth;
use crate::backend::BackendLink;
use crate::client::{Admission, Certificates};
use crate::events::Events;
use crate::metrics::ClientMetrics;
use crate::settings::Settings;
use crate::upgrade::Succession;
use neap_engine::Engine;

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) settings: Settings,
    /// It is new with every start, and stays through an upgrade in place.
    pub(crate) uid: Uuid,
    pub(crate) auth: Auth,
    pub(crate) engine: Engine,
    pub(crate) backend: BackendLink,
    pub(crate) events: Events,
    pub(crate) admission: Arc<Admission>,
    pub(crate) certificates: Certificates,
    pub(crate) server: ServerHandle,
    /// With the port that the system chose for port 0.
    pub(crate) api_address: SocketAddr,
    pub(crate) succession: Succession,
    pub(crate) metrics: ClientMetrics,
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
