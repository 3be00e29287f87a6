//! A server's records: application data, alerts and key updates (sections 4.6.3, 5 and 6).

use std::mem;

use neap_channel::{Input, Result, Wire};
use rustls::{AlertDescription as Alert, ContentType, Error, InvalidMessage, PeerMisbehaved};

use super::traffic_key::{TAG_BYTES, TrafficKey};
use super::{HEADER_BYTES, record_length};
use crate::tls::{RECORD_BYTES, TlsError};

/// The longest record that a peer may send, with its header.
const MAX_RECORD_BYTES: usize = HEADER_BYTES + RECORD_BYTES + 256;

/// A sealed record ends with its real type and the tag.
const TRAILER_BYTES: usize = 1 + TAG_BYTES;

/// Room for the next few small writes, so that they need no new allocation.
const SPARE_BYTES: usize = 256;

/// A peer that sends more such records in a row is only making work. rustls has the same limit.
const MAX_RECORDS_WITHOUT_TEXT: u8 = 32;

/// A KeyUpdate is its type and length, and one more byte that asks for the same in return.
pub(super) const KEY_UPDATE_HEAD: [u8; 4] = [24, 0, 0, 1];

const WARNING: u8 = 1;
const FATAL: u8 = 2;

pub(crate) struct Records {
    pub(super) receiving: TrafficKey,
    pub(super) sending: TrafficKey,
    /// The next record: room for its header, and the text so far. It is empty between rounds.
    held: Vec<u8>,
    /// How much of [`KEY_UPDATE_HEAD`] has arrived, since a peer may split it over records.
    pub(super) key_update_bytes: u8,
    /// It goes ahead of the next record, so that many requests cause only one.
    pub(super) due_update: DueUpdate,
    records_without_text: u8,
    /// Nothing may follow a fatal alert, in either direction.
    has_failed: bool,
    pub(crate) needs_close_notify: bool,
}

/// The update of the sending key that is due. The numbers are part of the exported state.
#[derive(Debug, Clone, Copy)]
pub(super) enum DueUpdate {
    None = 0,
    /// The peer has asked for it.
    Answer = 1,
    /// The key is used up. The peer is asked to update too, since not every one watches its limit.
    Own = 2,
}

/// Why a record was refused, and what the peer is told.
struct Fault(Error, Option<Alert>);

impl Fault {
    fn unexpected(error: impl Into<Error>) -> Self {
        Self(error.into(), Some(Alert::UnexpectedMessage))
    }

    fn unexpected_type(got_type: ContentType) -> Self {
        let expect_types = vec![ContentType::ApplicationData];
        Self::unexpected(Error::InappropriateMessage { expect_types, got_type })
    }

    fn oversized() -> Self {
        Self(Error::PeerSentOversizedRecord, Some(Alert::RecordOverflow))
    }
}

impl Records {
    pub(super) fn new(receiving: TrafficKey, sending: TrafficKey) -> Box<Self> {
        Box::new(Self {
            receiving,
            sending,
            held: Vec::new(),
            key_update_bytes: 0,
            due_update: DueUpdate::None,
            records_without_text: 0,
            has_failed: false,
            needs_close_notify: false,
        })
    }

    /// Whether the keys and the key update's progress are all of its state.
    pub(super) fn is_at_rest(&self) -> bool {
        self.held.is_empty() && !self.has_failed
    }

    /// Opens the next record in place, and returns its text if it has any.
    pub(crate) fn read<'a>(
        &mut self,
        input: &mut Input<'a>,
        wire: &mut Wire,
    ) -> Option<&'a mut [u8]> {
        self.try_read(input, wire).unwrap_or_else(|Fault(error, alert)| {
            if let Some(alert) = alert {
                // The connection is failing already, and the first error is the one to report.
                _ = self.send_alert(FATAL, alert, wire);
            }
            self.has_failed = true;
            wire.fail(TlsError::Protocol(error));
            None
        })
    }

    fn try_read<'a>(
        &mut self,
        input: &mut Input<'a>,
        wire: &mut Wire,
    ) -> Result<Option<&'a mut [u8]>, Fault> {
        let Some(record) = take_record(input)? else {
            self.receiving.free_context();
            return Ok(None);
        };
        let opened = self.receiving.open(record);
        let (kind, content) = unpad(opened.map_err(|it| Fault(it, Some(Alert::BadRecordMac)))?)?;
        match kind {
            ContentType::Handshake => self.receive_key_update(content)?,
            _ if self.key_update_bytes > 0 => {
                return Err(Fault::unexpected(
                    PeerMisbehaved::MessageInterleavedWithHandshakeMessage,
                ));
            }
            ContentType::ApplicationData if content.is_empty() => {}
            ContentType::ApplicationData => {
                self.records_without_text = 0;
                return Ok(Some(content));
            }
            ContentType::Alert if is_close_notify(content)? => {
                self.needs_close_notify = false;
                input.take_all();
                wire.end_input();
                return Ok(None);
            }
            ContentType::Alert => {}
            other => return Err(Fault::unexpected_type(other)),
        }
        self.records_without_text += 1;
        if self.records_without_text > MAX_RECORDS_WITHOUT_TEXT {
            return Err(Fault::unexpected(PeerMisbehaved::TooManyEmptyFragments));
        }
        Ok(None)
    }

    /// A client has no other handshake message to send, since this side asks for none.
    fn receive_key_update(&mut self, fragment: &[u8]) -> Result<(), Fault> {
        let missing = &KEY_UPDATE_HEAD[self.key_update_bytes.into()..];
        if !fragment.is_empty() && missing.starts_with(fragment) {
            self.key_update_bytes += fragment.len() as u8;
            return Ok(());
        }
        // The message must end with its record, because the next byte has another key.
        match fragment.strip_prefix(missing) {
            Some([0]) => {}
            Some([1]) => self.due_update = DueUpdate::Answer,
            Some([_]) => {
                let error = InvalidMessage::InvalidKeyUpdate.into();
                return Err(Fault(error, Some(Alert::IllegalParameter)));
            }
            _ => return Err(Fault::unexpected_type(ContentType::Handshake)),
        }
        self.key_update_bytes = 0;
        self.receiving.update();
        Ok(())
    }

    /// Sends each record that `text` fills, and holds the rest for [`Self::flush`].
    pub(crate) fn write(&mut self, mut text: &[u8], wire: &mut Wire) -> Result {
        while !text.is_empty() {
            let filled = self.held.len().max(HEADER_BYTES);
            let room = HEADER_BYTES + RECORD_BYTES - filled;
            let (head, rest) = text.split_at(room.min(text.len()));
            if self.held.is_empty() {
                self.held = blank_record(head.len() + SPARE_BYTES);
            }
            self.held.extend_from_slice(head);
            if head.len() == room {
                self.flush(wire)?;
            }
            text = rest;
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn flush(&mut self, wire: &mut Wire) -> Result {
        if self.held.is_empty() {
            return Ok(());
        }
        let record = mem::take(&mut self.held);
        self.send(ContentType::ApplicationData, record, wire)
    }

    pub(crate) fn close(&mut self, wire: &mut Wire) -> Result {
        self.send_alert(WARNING, Alert::CloseNotify, wire)
    }

    fn send_alert(&mut self, level: u8, alert: Alert, wire: &mut Wire) -> Result {
        self.flush(wire)?;
        self.send(ContentType::Alert, record_with(&[level, alert.into()]), wire)
    }

    fn send(&mut self, kind: ContentType, record: Vec<u8>, wire: &mut Wire) -> Result {
        if self.has_failed {
            return Ok(());
        }
        if self.sending.is_nearly_used_up() {
            self.due_update = DueUpdate::Own;
        }
        match mem::replace(&mut self.due_update, DueUpdate::None) {
            DueUpdate::None => {}
            DueUpdate::Answer => self.update_sending_key(false, wire)?,
            DueUpdate::Own => self.update_sending_key(true, wire)?,
        }
        self.seal(kind, record, wire)
    }

    #[cold]
    fn update_sending_key(&mut self, asks_peer: bool, wire: &mut Wire) -> Result {
        let message = [&KEY_UPDATE_HEAD[..], &[asks_peer.into()]].concat();
        self.seal(ContentType::Handshake, record_with(&message), wire)?;
        self.sending.update();
        Ok(())
    }

    fn seal(&mut self, kind: ContentType, mut record: Vec<u8>, wire: &mut Wire) -> Result {
        record.push(kind.into());
        let header =
            rustls::crypto::cipher::make_tls13_aad(record.len() - HEADER_BYTES + TAG_BYTES);
        record[..HEADER_BYTES].copy_from_slice(&header);
        self.sending.seal(&mut record).map_err(TlsError::Protocol)?;
        wire.write(&record);
        Ok(())
    }
}

/// A record that has only the place for its header, and room for `capacity` bytes of content.
fn blank_record(capacity: usize) -> Vec<u8> {
    let mut record = Vec::with_capacity(HEADER_BYTES + capacity + TRAILER_BYTES);
    record.resize(HEADER_BYTES, 0);
    record
}

fn record_with(content: &[u8]) -> Vec<u8> {
    [&[0; HEADER_BYTES], content].concat()
}

/// Refuses a record by its header, without waiting for the rest.
fn take_record<'a>(input: &mut Input<'a>) -> Result<Option<&'a mut [u8]>, Fault> {
    let Some(length) = record_length(input) else { return Ok(None) };
    match ContentType::from(input[0]) {
        ContentType::ApplicationData if length > MAX_RECORD_BYTES => Err(Fault::oversized()),
        ContentType::ApplicationData => Ok(input.take(length)),
        other => Err(Fault::unexpected_type(other)),
    }
}

/// An opened record is its content, its real type, and any number of zeros.
fn unpad(opened: &mut [u8]) -> Result<(ContentType, &mut [u8]), Fault> {
    if opened.len() > RECORD_BYTES + 1 {
        return Err(Fault::oversized());
    }
    let end = opened.iter().rposition(|&byte| byte != 0);
    let end = end.ok_or_else(|| Fault::unexpected(PeerMisbehaved::IllegalTlsInnerPlaintext))?;
    Ok((opened[end].into(), &mut opened[..end]))
}

/// Every alert is an error except `close_notify`, and `user_canceled`, which comes before that.
fn is_close_notify(alert: &[u8]) -> Result<bool, Fault> {
    let &[level @ (WARNING | FATAL), description] = alert else {
        let error = InvalidMessage::MessageTooShort.into();
        return Err(Fault(error, Some(Alert::DecodeError)));
    };
    match (level, description.into()) {
        (_, Alert::CloseNotify) => Ok(true),
        (WARNING, Alert::UserCanceled) => Ok(false),
        (_, other) => Err(Fault(Error::AlertReceived(other), None)),
    }
}
