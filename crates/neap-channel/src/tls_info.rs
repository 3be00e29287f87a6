use bytes::Bytes;

/// What a TLS handshake established.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TlsInfo {
    /// The name that the client asked for (SNI).
    pub server_name: Option<String>,
    /// The application protocol that was agreed on (ALPN).
    pub protocol: Option<Vec<u8>>,
    /// The peer's verified chain in DER, its own certificate first. Empty if it sent none.
    pub peer_certificates: Vec<Bytes>,
}
