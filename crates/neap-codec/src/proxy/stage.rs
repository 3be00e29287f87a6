use std::net::SocketAddr;
use std::time::{Duration, Instant};

use neap_channel::{ChannelError, Chunk, Input, Payload, Result, Stage, Wire};

use super::ProxyError;
use super::header::{self, V1_MAX_BYTES};

/// The stage that reads or sends a PROXY header. After that it is the size of a pointer, and
/// passes bytes through without copying them.
#[derive(Debug, Clone)]
pub struct Proxy(Option<Box<Pending>>);

#[derive(Debug, Clone)]
struct Pending {
    /// The source and destination that a client announces.
    to_send: Option<(SocketAddr, SocketAddr)>,
    max_bytes: usize,
    timeout: Duration,
    deadline: Option<Instant>,
}

impl Proxy {
    /// Requires a header of either version, and takes the peer's address from it.
    pub fn server() -> Self {
        Self::new(None)
    }

    /// Sends a version 2 header, which says that `source` connected to `destination`. If only one
    /// of them is IPv4, it is sent as an IPv4-mapped IPv6 address.
    pub fn client(source: SocketAddr, destination: SocketAddr) -> Self {
        Self::new(Some((source, destination)))
    }

    /// How long a server waits for the whole header. The default is 5 s.
    #[must_use]
    pub fn header_timeout(self, timeout: Duration) -> Self {
        self.with(|pending| pending.timeout = timeout)
    }

    /// The longest version 2 header that a server accepts. The default is 4 KiB.
    ///
    /// # Panics
    ///
    /// If `bytes` is less than 107, which a version 1 header may need.
    #[must_use]
    #[track_caller]
    pub fn max_header_bytes(self, bytes: usize) -> Self {
        assert!(bytes >= V1_MAX_BYTES, "a PROXY header may need {V1_MAX_BYTES} bytes, not {bytes}");
        self.with(|pending| pending.max_bytes = bytes)
    }

    fn new(to_send: Option<(SocketAddr, SocketAddr)>) -> Self {
        let timeout = Duration::from_secs(5);
        Self(Some(Box::new(Pending { to_send, max_bytes: 4096, timeout, deadline: None })))
    }

    fn with(mut self, change: impl FnOnce(&mut Pending)) -> Self {
        self.0.as_deref_mut().map(change);
        self
    }

    #[cold]
    fn read_header(&mut self, input: &mut Input<'_>, wire: &mut Wire) -> Result {
        if let Some(header) = header::parse(input, self.max_buffered())? {
            input.skip(header.length);
            if let Some(client) = header.client {
                wire.set_peer_addr(client);
            }
            self.0 = None;
        }
        Ok(())
    }
}

impl Stage for Proxy {
    type In<'a> = Chunk<'a>;
    type Out<'a> = Payload<'a>;

    fn start(&mut self, wire: &mut Wire) -> Result {
        let Some(pending) = &mut self.0 else { return Ok(()) };
        if let Some((source, destination)) = pending.to_send {
            wire.write(header::encode(source, destination)?);
            self.0 = None;
        } else {
            pending.deadline = wire.now().checked_add(pending.timeout);
        }
        Ok(())
    }

    #[inline]
    fn is_ready(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>, wire: &mut Wire) -> Result<Option<Chunk<'a>>> {
        if self.is_ready() {
            return Ok((!input.is_empty()).then(|| input.take_all().into()));
        }
        self.read_header(input, wire).map(|()| None)
    }

    fn decode_last<'a>(
        &mut self,
        input: &mut Input<'a>,
        _: &mut Wire,
    ) -> Result<Option<Chunk<'a>>> {
        if self.is_ready() || input.is_empty() {
            Ok(None)
        } else {
            Err(ProxyError::Truncated.into())
        }
    }

    #[inline]
    fn encode(&mut self, bytes: Payload<'_>, wire: &mut Wire) -> Result {
        wire.write(bytes);
        Ok(())
    }

    #[inline]
    fn deadline(&self) -> Option<Instant> {
        self.0.as_ref()?.deadline
    }

    fn timeout(&mut self, _: &mut Wire) -> Result {
        self.0.as_ref().map_or(Ok(()), |pending| Err(ProxyError::TimedOut(pending.timeout).into()))
    }

    fn max_buffered(&self) -> usize {
        self.0.as_ref().map_or(0, |pending| pending.max_bytes)
    }

    /// The state is one byte, which says whether the header has been read or sent.
    fn export(&self) -> Option<Vec<u8>> {
        Some(vec![self.is_ready().into()])
    }

    fn import(&mut self, state: &[u8]) -> Result {
        match state {
            [0] => {}
            [1] => self.0 = None,
            _ => return Err(ChannelError::NotImportable.into()),
        }
        Ok(())
    }
}
