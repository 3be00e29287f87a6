//! A connection on its way to another process, as Protobuf.

use prost::Message;

use super::emulation::Post;
use super::peer::{Accepted, Layers, Peer};
use crate::model::Format;
use crate::session::{ExportedSession, Header};
use crate::settings::Listener;

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct ExportedConnection {
    /// A stage for the PROXY protocol comes first.
    #[prost(bool, tag = "1")]
    pub(super) is_proxied: bool,
    /// In nanoseconds since 1970.
    #[prost(uint64, tag = "2")]
    pub(super) accepted: u64,
    /// Its place in [`Format::ALL`]. Before admission, it only tells bare TCP from HTTP.
    #[prost(uint32, tag = "3")]
    pub(super) format: u32,
    /// Absent before admission.
    #[prost(message, optional, tag = "4")]
    pub(super) session: Option<ExportedSession>,
    /// Before admission, the address that its listener has in the settings.
    #[prost(string, tag = "5")]
    pub(super) listener: String,
    #[prost(string, tag = "6")]
    pub(super) ip: String,
    #[prost(message, repeated, tag = "7")]
    pub(super) headers: Vec<Header>,
    /// Before admission, whether a request on a listener with `api = true` has had the API key.
    #[prost(bool, tag = "8")]
    pub(super) has_shown_key: bool,
    /// The secret of an HTTP stream.
    #[prost(bytes = "vec", optional, tag = "9")]
    pub(super) stream_secret: Option<Vec<u8>>,
    /// Before admission, the commands that it has begun to post.
    #[prost(message, optional, tag = "10")]
    pub(super) post: Option<Post>,
    /// Before admission, whether it has carried an earlier request.
    #[prost(bool, tag = "11")]
    pub(super) is_reused: bool,
    /// The first stages are an optional one for the PROXY protocol, and TLS. A build that does not
    /// know this field is sent no such connection.
    #[prost(bool, tag = "12")]
    pub(super) is_tls: bool,
}

impl ExportedConnection {
    fn new(
        Layers { is_proxied, is_tls }: Layers,
        Accepted(accepted): Accepted,
        format: Format,
    ) -> Self {
        let format = Format::ALL.iter().position(|known| *known == format).expect("all are listed");
        Self { is_proxied, is_tls, accepted, format: format as u32, ..Self::default() }
    }
}

/// For a client that has not been admitted yet. `listener` is the one that accepted it.
pub(super) fn export_pending(
    layers: Layers,
    accepted: Accepted,
    format: Format,
    listener: Option<&Listener>,
    has_shown_key: bool,
    is_reused: bool,
    post: Option<Post>,
) -> Vec<u8> {
    let listener = listener.map(|it| it.address.to_string()).unwrap_or_default();
    let blank = ExportedConnection::new(layers, accepted, format);
    ExportedConnection { listener, has_shown_key, is_reused, post, ..blank }.encode_to_vec()
}

pub(super) fn export_client(session: ExportedSession, peer: &Peer) -> Vec<u8> {
    let Peer { ip, format, accepted, extras, layers } = peer;
    let ip = ip.map(|ip| ip.to_string()).unwrap_or_default();
    let blank = ExportedConnection::new(*layers, *accepted, *format);
    ExportedConnection {
        session: Some(session),
        ip,
        headers: Header::list(extras.headers()),
        stream_secret: extras.session().map(Vec::from),
        ..blank
    }
    .encode_to_vec()
}
