use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use neap_channel::{ChannelError, Chunk, CloseReason, Input, Payload, Result, Stage, Wire};
use rustls::{ClientConnection, ContentType, ServerConnection};

use super::TlsError;
use super::movable::{Records, SecretLog};
use super::session::{Phase, Session};

/// The [`ByteStage`](neap_channel::ByteStage) that encrypts a connection. It comes from a
/// [`TlsAcceptor`](super::TlsAcceptor) or a [`TlsConnector`](super::TlsConnector).
///
/// It is two words wide, so where TLS is a setting, `Option<Tls>` costs plain connections little.
pub struct Tls(State);

const _: () = assert!(size_of::<Option<Tls>>() <= 16, "plain connections hold one too");

/// What a connection in plain text exports. It is not empty, so that the state of another stage can
/// never turn encryption off.
const PLAIN_STATE: &[u8] = &[0];

enum State {
    Rustls(Box<Session>),
    Movable(Box<Records>),
    /// The connection has turned out to be plain text.
    Plain {
        can_move: bool,
    },
    /// It awaits an import, or has failed to become movable. It passes nothing on.
    NoKeys {
        needs_close_notify: bool,
    },
}

impl Tls {
    pub(super) fn server(
        connection: ServerConnection,
        allows_plain: bool,
        secrets: Option<Arc<SecretLog>>,
    ) -> Self {
        let mut session = Session::new(connection.into(), Phase::Listening { allows_plain }, None);
        session.secrets = secrets;
        Self(State::Rustls(Box::new(session)))
    }

    pub(super) fn client(connection: ClientConnection, server_name: Option<String>) -> Self {
        let session = Session::new(connection.into(), Phase::Handshaking, server_name);
        Self(State::Rustls(Box::new(session)))
    }

    /// The stage for a connection that another process hands over, which accepted it with a
    /// [movable](super::TlsAcceptor::movable) acceptor. Any other connection fails at its start.
    pub fn moved() -> Self {
        Self(State::NoKeys { needs_close_notify: false })
    }

    /// How long the whole handshake may take, from the start of this stage. The default is 10 s.
    #[must_use]
    pub fn handshake_timeout(mut self, timeout: Duration) -> Self {
        if let State::Rustls(session) = &mut self.0 {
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
        match &mut self.0 {
            State::Rustls(session) => session.needs_close_notify = true,
            State::Movable(records) => records.needs_close_notify = true,
            State::NoKeys { needs_close_notify } => *needs_close_notify = true,
            State::Plain { .. } => {}
        }
        self
    }

    #[cold]
    fn become_movable(&mut self, wire: &mut Wire) -> Result {
        let no_keys = State::NoKeys { needs_close_notify: false };
        if let State::Rustls(session) = mem::replace(&mut self.0, no_keys) {
            self.0 = State::Movable(session.into_movable(wire)?);
        }
        Ok(())
    }
}

impl Stage for Tls {
    type In<'a> = Chunk<'a>;
    type Out<'a> = Payload<'a>;

    fn start(&mut self, wire: &mut Wire) -> Result {
        match &mut self.0 {
            State::Rustls(session) => {
                session.started = Some(wire.now());
                session.send(wire);
            }
            State::NoKeys { .. } => return Err(TlsError::NoKeys.into()),
            State::Movable(_) | State::Plain { .. } => {}
        }
        Ok(())
    }

    fn is_ready(&self) -> bool {
        match &self.0 {
            State::Rustls(session) => session.phase == Phase::Established,
            State::Movable(_) | State::Plain { .. } => true,
            State::NoKeys { .. } => false,
        }
    }

    fn decode<'a>(&mut self, input: &mut Input<'a>, wire: &mut Wire) -> Result<Option<Chunk<'a>>> {
        let session = match &mut self.0 {
            State::Rustls(session) => session,
            State::Movable(records) => return Ok(records.read(input, wire).map(Chunk::from)),
            State::Plain { .. } => return Ok((!input.is_empty()).then(|| input.take_all().into())),
            State::NoKeys { .. } => return Err(TlsError::NoKeys.into()),
        };
        match (session.phase, input.first().copied().map(ContentType::from)) {
            (Phase::Listening { .. }, None) => Ok(None),
            (Phase::Listening { allows_plain: true }, Some(first))
                if first != ContentType::Handshake =>
            {
                wire.write(&session.held);
                self.0 = State::Plain { can_move: session.secrets.is_some() };
                Ok(Some(input.take_all().into()))
            }
            _ => {
                let text = session.read(input, wire);
                if session.can_become_movable() {
                    self.become_movable(wire)?;
                }
                Ok(text.map(Chunk::from))
            }
        }
    }

    fn decode_last<'a>(&mut self, _: &mut Input<'a>, wire: &mut Wire) -> Result<Option<Chunk<'a>>> {
        match &self.0 {
            State::Rustls(session) => match session.phase {
                Phase::Handshaking => wire.fail(TlsError::Interrupted),
                Phase::Established if session.needs_close_notify => wire.fail(TlsError::Truncated),
                // A peer that leaves without sending a byte is usually a health check, which is no error.
                Phase::Listening { .. } | Phase::Established => {}
            },
            State::Movable(records) if records.needs_close_notify => wire.fail(TlsError::Truncated),
            _ => {}
        }
        Ok(None)
    }

    #[inline]
    fn encode(&mut self, bytes: Payload<'_>, wire: &mut Wire) -> Result {
        match &mut self.0 {
            State::Rustls(session) => return session.write(&bytes, wire),
            State::Movable(records) => return records.write(&bytes, wire),
            State::Plain { .. } => wire.write(bytes),
            State::NoKeys { .. } => return Err(TlsError::NoKeys.into()),
        }
        Ok(())
    }

    #[inline]
    fn flush(&mut self, wire: &mut Wire) -> Result {
        match &mut self.0 {
            State::Rustls(session) => session.flush(wire),
            State::Movable(records) => records.flush(wire),
            State::Plain { .. } | State::NoKeys { .. } => Ok(()),
        }
    }

    fn deadline(&self) -> Option<Instant> {
        match &self.0 {
            State::Rustls(session) if session.phase != Phase::Established => {
                session.started?.checked_add(session.handshake_timeout)
            }
            _ => None,
        }
    }

    fn timeout(&mut self, _: &mut Wire) -> Result {
        Err(TlsError::TimedOut.into())
    }

    fn close(&mut self, reason: &CloseReason, wire: &mut Wire) -> Result {
        match &mut self.0 {
            // Output that waits for the handshake can never be sent now, so this close is not orderly.
            State::Rustls(session) if reason.is_orderly() && !session.held.is_empty() => {
                return Err(TlsError::Interrupted.into());
            }
            // After a failure the stream may be cut short, so it gets no `close_notify`.
            _ if matches!(reason, CloseReason::Error(_)) => {}
            State::Rustls(session) => session.close(wire),
            State::Movable(records) => return records.close(wire),
            State::Plain { .. } | State::NoKeys { .. } => {}
        }
        Ok(())
    }

    /// The state holds the connection's secrets.
    fn export(&self) -> Option<Vec<u8>> {
        match &self.0 {
            State::Movable(records) => records.export(),
            State::Plain { can_move } => can_move.then(|| PLAIN_STATE.into()),
            State::Rustls(_) | State::NoKeys { .. } => None,
        }
    }

    fn import(&mut self, state: &[u8]) -> Result {
        self.0 = match self.0 {
            State::NoKeys { .. } if state == PLAIN_STATE => State::Plain { can_move: true },
            State::NoKeys { needs_close_notify } => {
                let mut records = Records::import(state).ok_or(ChannelError::NotImportable)?;
                records.needs_close_notify = needs_close_notify;
                State::Movable(records)
            }
            _ if state.is_empty() => return Ok(()),
            _ => {
                return Err("a TLS connection that has moved needs the stage `Tls::moved()`".into());
            }
        };
        Ok(())
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let phase = match &self.0 {
            State::Rustls(session) => Some(session.phase),
            State::Movable(_) => Some(Phase::Established),
            State::Plain { .. } | State::NoKeys { .. } => None,
        };
        f.debug_struct("Tls").field("phase", &phase).finish_non_exhaustive()
    }
}
