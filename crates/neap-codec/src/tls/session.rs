//! Moves bytes through a rustls connection, and leaves none in it.

use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use neap_channel::{Input, Result, TlsInfo, Wire};
use rustls::Connection;

use super::movable::{Records, SecretLog, record_length};
use super::{RECORD_BYTES, TlsError};

pub(super) const MAX_EARLY_BYTES: usize = 1024 * 1024;

const DEFAULT_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Session {
    connection: Connection,
    pub(super) phase: Phase,
    /// Plain text on its way out: less than a record once the handshake is over.
    pub(super) held: Vec<u8>,
    /// A failure that is reported once the records before it have been delivered.
    failure: Option<TlsError>,
    /// The name that a client asks for, until the handshake is over.
    server_name: Option<String>,
    pub(super) started: Option<Instant>,
    pub(super) handshake_timeout: Duration,
    pub(super) needs_close_notify: bool,
    /// Present for as long as the connection may yet become movable.
    pub(super) secrets: Option<Arc<SecretLog>>,
    /// While there are `secrets`, how much of the present record rustls has yet to be given.
    unfed: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// A server that has received no byte yet.
    Listening {
        allows_plain: bool,
    },
    Handshaking,
    Established,
}

impl Session {
    pub(super) fn new(connection: Connection, phase: Phase, server_name: Option<String>) -> Self {
        Self {
            connection,
            phase,
            held: Vec::new(),
            failure: None,
            server_name,
            started: None,
            handshake_timeout: DEFAULT_HANDSHAKE_TIMEOUT,
            needs_close_notify: false,
            secrets: None,
            unfed: 0,
        }
    }

    /// The plain text of the next record.
    pub(super) fn read(&mut self, input: &mut Input<'_>, wire: &mut Wire) -> Option<Vec<u8>> {
        loop {
            let feedable = self.feedable(input);
            let mut reader = self.connection.reader();
            match (reader.fill_buf(), &self.failure) {
                (Ok([]), _) => {
                    self.needs_close_notify = false;
                    input.take_all();
                    wire.end_input();
                    return None;
                }
                (Ok(text), _) => {
                    let text = text.to_vec();
                    reader.consume(text.len());
                    return Some(text);
                }
                (Err(_), Some(failure)) => {
                    wire.fail(failure.clone());
                    return None;
                }
                (Err(_), None) if feedable == 0 => {
                    // rustls shrinks its buffer after a large record only when it next reads.
                    _ = self.connection.read_tls(&mut WouldBlockReader);
                    return None;
                }
                (Err(_), None) => {}
            }
            self.failure = self.feed(input, feedable).err();
            self.send(wire);
            if self.phase != Phase::Established {
                self.phase = Phase::Handshaking;
                if !self.connection.is_handshaking() {
                    self.establish(wire);
                    return None;
                }
            }
        }
    }

    /// A connection that may become movable gets one record at a time, so that rustls holds nothing
    /// that follows the handshake.
    fn feedable(&mut self, input: &[u8]) -> usize {
        if self.secrets.is_none() {
            return input.len();
        }
        if self.unfed == 0 {
            self.unfed = record_length(input).unwrap_or(0);
        }
        self.unfed.min(input.len())
    }

    fn feed(&mut self, input: &mut Input<'_>, length: usize) -> Result<(), TlsError> {
        // With no plain text waiting, only a full buffer makes this fail.
        let count = self.connection.read_tls(&mut &input[..length]);
        let count = input.skip(count.map_err(|_| TlsError::HandshakeTooLong)?);
        self.unfed = self.unfed.saturating_sub(count);
        self.connection.process_new_packets().map(drop).map_err(TlsError::Protocol)
    }

    #[cold]
    fn establish(&mut self, wire: &mut Wire) {
        self.phase = Phase::Established;
        let mut info = TlsInfo::default();
        info.server_name = match &self.connection {
            Connection::Server(server) => server.server_name().map(String::from),
            Connection::Client(_) => self.server_name.take(),
        };
        info.protocol = self.connection.alpn_protocol().map(Vec::from);
        let chain = self.connection.peer_certificates().unwrap_or_default();
        info.peer_certificates = chain.iter().map(|der| Bytes::copy_from_slice(der)).collect();
        wire.set_tls(info);
        self.secrets.take_if(|_| self.failure.is_some() || !SecretLog::supports(&self.connection));

        let early = mem::take(&mut self.held);
        if let Err(error) = self.write(&early, wire) {
            wire.fail(error);
        }
    }

    pub(super) fn can_become_movable(&self) -> bool {
        self.phase == Phase::Established && self.secrets.is_some()
    }

    pub(super) fn into_movable(self, wire: &mut Wire) -> Result<Box<Records>> {
        let secrets = self.secrets.expect("it can become movable");
        let mut records = secrets.take_over(self.connection).map_err(TlsError::Protocol)?;
        records.needs_close_notify = self.needs_close_notify;
        records.write(&self.held, wire)?;
        Ok(records)
    }

    /// Sends each record that `text` fills, and holds the rest for [`Self::flush`].
    pub(super) fn write(&mut self, mut text: &[u8], wire: &mut Wire) -> Result {
        if self.phase == Phase::Established {
            while let Some(head) = text.split_off(..RECORD_BYTES - self.held.len()) {
                if self.held.is_empty() {
                    self.encrypt(head, wire)?;
                } else {
                    self.held.extend_from_slice(head);
                    self.flush(wire)?;
                }
            }
        } else if self.held.len() + text.len() > MAX_EARLY_BYTES {
            return Err(TlsError::TooMuchEarlyOutput.into());
        }
        self.held.extend_from_slice(text);
        Ok(())
    }

    #[inline]
    pub(super) fn flush(&mut self, wire: &mut Wire) -> Result {
        if self.held.is_empty() || self.phase != Phase::Established {
            return Ok(());
        }
        let text = mem::take(&mut self.held);
        self.encrypt(&text, wire)
    }

    fn encrypt(&mut self, text: &[u8], wire: &mut Wire) -> Result {
        // Nothing may follow an alert. An error here would abort, and the alert would be lost.
        if self.failure.is_none() {
            self.connection.writer().write_all(text)?;
            self.send(wire);
        }
        Ok(())
    }

    pub(super) fn close(&mut self, wire: &mut Wire) {
        if self.failure.is_none() && !matches!(self.phase, Phase::Listening { .. }) {
            self.connection.send_close_notify();
            self.send(wire);
        }
    }

    /// Passes on every record that rustls has made.
    pub(super) fn send(&mut self, wire: &mut Wire) {
        while self.connection.wants_write() {
            self.connection.write_tls(&mut WireWriter(wire)).expect("a wire takes everything");
        }
    }
}

struct WireWriter<'a, 'w>(&'a mut Wire<'w>);

impl Write for WireWriter<'_, '_> {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        self.0.write(record);
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A reader with no bytes. An empty slice would tell rustls of an EOF.
struct WouldBlockReader;

impl Read for WouldBlockReader {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(ErrorKind::WouldBlock.into())
    }
}
