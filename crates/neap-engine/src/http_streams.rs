//! This node's HTTP streams, to which their clients post commands.

use std::collections::HashMap;
use std::fmt;

use bytes::Bytes;
use neap_protocol::Error;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::{Engine, Result};

/// Commands that a client has posted for its HTTP stream, possibly to another node.
#[derive(Clone, PartialEq, Eq)]
pub struct PostedCommands {
    /// The stream's secret.
    pub session: Uuid,
    pub commands: Bytes,
}

/// Gives commands to a connection, and returns false if that has no room for them.
type Receiver = Box<dyn Fn(Bytes) -> bool + Send>;

/// Anybody may post, so posts go straight to their connection and take no room in a feed.
#[derive(Default)]
pub(crate) struct HttpStreams(Mutex<HashMap<Uuid, Receiver>>);

impl HttpStreams {
    /// A post with an unknown secret is dropped without an error, so that guessing tells nothing.
    pub(crate) fn deliver(
        &self,
        PostedCommands { session, commands }: PostedCommands,
    ) -> Result<()> {
        let is_refused = self.0.lock().get(&session).is_some_and(|receive| !receive(commands));
        if is_refused { Err(Error::too_many_requests()) } else { Ok(()) }
    }
}

impl Engine {
    /// `receive` must not block. It returns false if the connection has no room for the commands.
    pub fn add_http_stream(&self, session: Uuid, receive: impl Fn(Bytes) -> bool + Send + 'static) {
        self.0.fanout.streams.0.lock().insert(session, Box::new(receive));
    }

    pub fn remove_http_stream(&self, session: Uuid) {
        self.0.fanout.streams.0.lock().remove(&session);
    }
}

/// Leaves out both fields, which are credentials.
impl fmt::Debug for PostedCommands {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostedCommands").finish_non_exhaustive()
    }
}

impl fmt::Debug for HttpStreams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpStreams").finish_non_exhaustive()
    }
}
