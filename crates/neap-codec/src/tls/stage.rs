use std::fmt;
use std::time::{Duration, Instant};

use neap_channel::{Chunk, CloseReason, Input, Payload, Result, Stage, Wire};
use rustls::{ClientConnection, ContentType, ServerConnection};

use super::TlsError;
use super::session::{Phase, Session};

/// The [`ByteStage`](neap_channel::ByteStage) that encrypts a connection. It comes from a
/// [`TlsAcceptor`](super::TlsAcceptor) or a [`TlsConnector`](super::TlsConnector).
///
/// It is one pointer wide, so where TLS is a setting, `Option<Tls>` costs plain connections little.
pub struct Tls {
    /// `None` once the connection has turned out to be plain text.
    session: Option<Box<Session>>,
}

const _: () = assert!(size_of::<Option<Tls>>() <= 16, "plain connections hold one too");

impl Tls {
    pub(super) fn server(connection: ServerConnection, allows_plain: bool) -> Self {
        let session = Session::new(connection.into(), Phase::Listening { allows_plain }, None);
        Self { session: Some(Box::new(session)) }
    }

    pub(super) fn client(connection: ClientConnection, server_name: Option<String>) -> Self {
        let session = Session::new(connection.into(), Phase::Handshaking, server_name);
        Self { session: Some(Box::new(session)) }
    }

    /// How long the whole handshake may take, from the start of this stage. The default is 10 s.
    #[must_use]
    pub fn handshake_timeout(mut self, timeout: Duration) -> Self {
        if let Some(session) = &mut self.session {
            session.handshake_timeout = timeout;
        }
        self
    }

    /// Closes with [`TlsError::Truncated`] if input ends without the peer's `close_notify`.
    ///
    /// This is for protocols whose data ends only with the connection. One with an ending of its
    /// own, such as WebSocket's close frame, ends input earlier and must not use it.
    #[must_use]
    pub fn require_close_notify(mut self) -> Self {
        if let Some(session) = &mut self.session {
            session.needs_close_notify = true;
        }
        self
    }
}

impl Stage for Tls {
    type In<'a> = Chunk<'a>;
    type Out<'a> = Payload<'a>;

    fn start(&mut self, wire: &mut Wire) -> Result {
        if let Some(session) = &mut self.session {
            session.started = Some(wire.now());
            session.send(wire);
        }
        Ok(())
    }

    fn is_ready(&self) -> bool {
        self.session.as_ref().is_none_or(|session| session.phase == Phase::Established)
    }

    fn decode<'a>(&mut self, input: &mut Input<'a>, wire: &mut Wire) -> Result<Option<Chunk<'a>>> {
        if let Some(session) = &mut self.session {
            match (session.phase, input.first().copied().map(ContentType::from)) {
                (Phase::Listening { .. }, None) => return Ok(None),
                (Phase::Listening { allows_plain: true }, Some(first))
                    if first != ContentType::Handshake =>
                {
                    wire.write(&session.held);
                    self.session = None;
                }
                _ => return Ok(session.read(input, wire).map(Chunk::from)),
            }
        }
        Ok((!input.is_empty()).then(|| input.take_all().into()))
    }

    fn decode_last<'a>(&mut self, _: &mut Input<'a>, wire: &mut Wire) -> Result<Option<Chunk<'a>>> {
        let Some(session) = &self.session else { return Ok(None) };
        match session.phase {
            Phase::Handshaking => wire.fail(TlsError::Interrupted),
            Phase::Established if session.needs_close_notify => wire.fail(TlsError::Truncated),
            // A peer that leaves without sending a byte is usually a health check, which is no error.
            Phase::Listening { .. } | Phase::Established => {}
        }
        Ok(None)
    }

    #[inline]
    fn encode(&mut self, bytes: Payload<'_>, wire: &mut Wire) -> Result {
        match &mut self.session {
            Some(session) => return session.write(&bytes, wire),
            None => wire.write(bytes),
        }
        Ok(())
    }

    #[inline]
    fn flush(&mut self, wire: &mut Wire) -> Result {
        self.session.as_mut().map_or(Ok(()), |session| session.flush(wire))
    }

    fn deadline(&self) -> Option<Instant> {
        let session = self.session.as_ref().filter(|_| !self.is_ready())?;
        session.started?.checked_add(session.handshake_timeout)
    }

    fn timeout(&mut self, _: &mut Wire) -> Result {
        Err(TlsError::TimedOut.into())
    }

    fn close(&mut self, reason: &CloseReason, wire: &mut Wire) -> Result {
        let Some(session) = &mut self.session else { return Ok(()) };
        // Output that waits for the handshake can never be sent now, so this close is not orderly.
        if reason.is_orderly() && !session.held.is_empty() {
            return Err(TlsError::Interrupted.into());
        }
        // After a failure the stream may be cut short, so it gets no `close_notify`.
        if !matches!(reason, CloseReason::Error(_)) {
            session.close(wire);
        }
        Ok(())
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let phase = self.session.as_ref().map(|session| session.phase);
        f.debug_struct("Tls").field("phase", &phase).finish_non_exhaustive()
    }
}
