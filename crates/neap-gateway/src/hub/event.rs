//! The events of a client's connection.

use std::sync::Arc;

use bytes::Bytes;
use neap_engine::{ConnectionsQuery, Notice, Position, UserCommand};

use crate::model::{Batch, BatchKind, StatusPush};
use crate::session::{Answer, Renewed, StatusesRead};

/// What reaches a connection other than from its socket. The boxes keep a delivery small.
#[derive(Debug)]
pub(crate) enum Event {
    Publications(Arc<Batch>),
    /// Joins and leaves.
    Members(Arc<Batch>),
    UserCommand(Arc<UserCommand>),
    /// Commands for an HTTP stream, which cannot carry them itself.
    PostedCommands(Box<Bytes>),
    /// The HTTP status for the commands that this connection has posted.
    Forwarded(u16),
    ConnectionsQuery(Arc<ConnectionsQuery>),
    Answered(Box<Answer>),
    /// The same for the overlapping command of this channel.
    OverlappingAnswered(Box<(String, Answer)>),
    Renewed(Box<Renewed>),
    StatusChange(Arc<StatusPush>),
    StatusesRead(Box<StatusesRead>),
    /// The publications that it has recovered, and that await confirmation.
    #[expect(clippy::box_collection, reason = "it keeps a delivery small")]
    Unconfirmed(Box<Vec<Position>>),
    Notice(Notice),
    /// The end of a call that has no answer, or whose session has ended.
    Finished,
    /// The connection may begin its TLS handshake.
    HandshakePermit,
    /// The reply to its API request is ready.
    ApiReply,
}

impl Event {
    pub(super) fn of(batch: &Arc<Batch>) -> Self {
        match batch.kind() {
            BatchKind::Publications => Self::Publications(Arc::clone(batch)),
            BatchKind::Members => Self::Members(Arc::clone(batch)),
        }
    }
}
