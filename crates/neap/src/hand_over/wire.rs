//! What the two processes say: Protobuf messages, each behind its length as 8 big-endian bytes.
//!
//! Fields and kinds of message may be added, and a reader skips those that it does not know. Any
//! other change to a [`Connection`], or to what a stage of `neap-codec` exports, needs a new
//! [`FORMAT`]. The rest can never change, since it is how two versions find out that they differ.
//!
//! An addition that a reader must not skip is sent only to a successor whose [`Hello`] asks for it.

use std::fmt;

use bytes::Bytes;
use zeroize::Zeroize;

use super::{HandOverError, Outcome};

pub(super) const FORMAT: u32 = 1;

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Envelope {
    #[prost(oneof = "Message", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10")]
    pub(super) message: Option<Message>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
pub(super) enum Message {
    #[prost(message, tag = "1")]
    Hello(Hello),
    /// Carries descriptors: the socket that successors connect to, the listeners, and the parcel's
    /// own.
    #[prost(message, tag = "2")]
    Offer(Offer),
    #[prost(message, tag = "3")]
    Ready(()),
    #[prost(message, tag = "4")]
    Rest(Parcel),
    /// Carries the connections' sockets.
    #[prost(message, tag = "5")]
    Connections(Connections),
    #[prost(message, tag = "6")]
    End(()),
    #[prost(message, tag = "7")]
    Imported(()),
    #[prost(message, tag = "8")]
    Commit(()),
    /// Either side ends the hand-over with this reason.
    #[prost(string, tag = "9")]
    Failure(String),
    /// It comes before the first connection that refers to it.
    #[prost(message, tag = "10")]
    Block(Block),
}

/// What the successor can read.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Hello {
    #[prost(uint32, repeated, tag = "1")]
    pub(super) formats: Vec<u32>,
    #[prost(uint32, tag = "2")]
    pub(super) oldest_version: u32,
    #[prost(uint32, tag = "3")]
    pub(super) newest_version: u32,
    /// Whether it knows [`Block`] and [`Piece`].
    #[prost(bool, tag = "4")]
    pub(super) reads_shared_output: bool,
    /// Whether it knows [`Connections::is_admin`].
    #[prost(bool, tag = "5")]
    pub(super) reads_admin_connections: bool,
    /// Whether it knows [`Connection::tls`].
    #[prost(bool, tag = "6")]
    pub(super) reads_tls: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Offer {
    #[prost(uint32, tag = "1")]
    pub(super) format: u32,
    /// The version of the handlers' state. It is absent if the two sides share none, and then no
    /// connection moves.
    #[prost(uint32, optional, tag = "2")]
    pub(super) version: Option<u32>,
    /// About how many connections will be sent.
    #[prost(uint32, tag = "3")]
    pub(super) connections: u32,
    #[prost(message, required, tag = "4")]
    pub(super) parcel: Parcel,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Parcel {
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) bytes: Bytes,
    /// The names of the message's last descriptors.
    #[prost(string, repeated, tag = "2")]
    pub(super) names: Vec<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Connections {
    #[prost(message, repeated, tag = "1")]
    pub(super) list: Vec<Connection>,
    /// Whether they came from an admin listener.
    #[prost(bool, tag = "2")]
    pub(super) is_admin: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Connection {
    /// The peer's address as text, or empty if there is none.
    #[prost(string, tag = "1")]
    pub(super) peer: String,
    #[prost(message, repeated, tag = "2")]
    pub(super) stages: Vec<Stage>,
    #[prost(bytes = "vec", tag = "3")]
    pub(super) handler: Vec<u8>,
    #[prost(bool, tag = "4")]
    pub(super) is_active: bool,
    #[prost(bytes = "vec", tag = "5")]
    pub(super) unsent: Vec<u8>,
    /// The output that follows `unsent`.
    #[prost(message, repeated, tag = "6")]
    pub(super) pieces: Vec<Piece>,
    #[prost(message, optional, tag = "7")]
    pub(super) tls: Option<Tls>,
    /// The milliseconds until it is drained for its age.
    #[prost(uint64, optional, tag = "8")]
    pub(super) time_left: Option<u64>,
}

/// What a TLS handshake established.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Tls {
    #[prost(string, optional, tag = "1")]
    pub(super) server_name: Option<String>,
    #[prost(bytes = "vec", optional, tag = "2")]
    pub(super) protocol: Option<Vec<u8>>,
    #[prost(bytes = "vec", repeated, tag = "3")]
    pub(super) peer_certificates: Vec<Vec<u8>>,
}

/// Queued output that several connections share.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Block {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    #[prost(bytes = "bytes", tag = "2")]
    pub(super) bytes: Bytes,
}

/// A range of a [`Block`], followed by output that only this connection has.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Piece {
    #[prost(uint64, tag = "1")]
    pub(super) block: u64,
    #[prost(uint64, tag = "2")]
    pub(super) start: u64,
    #[prost(uint64, tag = "3")]
    pub(super) length: u64,
    #[prost(bytes = "vec", tag = "4")]
    pub(super) own: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub(super) struct Stage {
    #[prost(bytes = "vec", tag = "1")]
    pub(super) state: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) input: Vec<u8>,
}

/// A stage's state may hold secrets.
impl fmt::Debug for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stage").finish_non_exhaustive()
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.state.zeroize();
    }
}

pub(super) fn unexpected<T>() -> Outcome<T> {
    Err(HandOverError::State("the other process does not keep to the hand-over's order".into()))
}
