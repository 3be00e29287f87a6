//! Messages and descriptors over a Unix socket, with a bound on every wait.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use prost::Message as _;

use super::wiped::Wiped;
use super::wire::{self, Envelope, Message};
use super::{HandOverError, Outcome, Parcel};
use crate::drain::Status;
use crate::sys;

/// How often a blocked read or write checks for its timeout and for a drain.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// How long either side may take while nothing is paused: to copy or load the bulk, and to start.
pub(super) const PREPARATION_TIMEOUT: Duration = Duration::from_secs(30);

/// The most memory that is allocated for a message before its bytes have arrived.
const READ_CHUNK_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Link {
    stream: UnixStream,
    /// How long the other side may leave a read or a write without progress.
    pub(super) timeout: Duration,
    /// A drain of this server ends every wait.
    server: Option<Arc<Status>>,
    pub(super) peer: u32,
    /// Set by the first timeout, so that the other loops do not each wait for a hung process again.
    has_hung: bool,
}

impl Link {
    /// Fails unless the other end is the same user's.
    pub(super) fn new(stream: UnixStream, server: Option<Arc<Status>>) -> Outcome<Self> {
        stream.set_nonblocking(false)?;
        stream.set_read_timeout(Some(POLL_INTERVAL))?;
        stream.set_write_timeout(Some(POLL_INTERVAL))?;
        let peer = sys::process_of_same_user(&stream)?;
        Ok(Self { stream, timeout: PREPARATION_TIMEOUT, server, peer, has_hung: false })
    }

    pub(super) fn send(&mut self, message: Message, descriptors: &[BorrowedFd]) -> Outcome {
        let body = Wiped::from(Envelope { message: Some(message) }.encode_to_vec());
        let body = body.as_ref();
        let length = (body.len() as u64).to_be_bytes();
        let first = self.retry(|stream| sys::send_with(stream, &length, descriptors))?;
        for mut rest in [&length[first..], body] {
            while !rest.is_empty() {
                rest = &rest[self.retry(|stream| sys::send_with(stream, rest, &[]))?..];
            }
        }
        Ok(())
    }

    /// One attempt, which never waits for long. A short message goes whole or not at all.
    pub(super) fn send_now(&mut self, message: Message) -> Outcome {
        let body = Envelope { message: Some(message) }.encode_to_vec();
        let bytes = [&(body.len() as u64).to_be_bytes(), &body[..]].concat();
        Ok(sys::send_with(&self.stream, &bytes, &[]).map(drop)?)
    }

    /// Reads the next message. A `Failure` message is returned as an error.
    pub(super) fn receive(&mut self) -> Outcome<(Message, Vec<OwnedFd>)> {
        loop {
            let (mut length, mut descriptors) = ([0; 8], Vec::new());
            let first =
                self.retry(|stream| sys::receive_with(stream, &mut length, &mut descriptors))?;
            self.fill(&mut length[first..])?;
            let (length, mut body) = (u64::from_be_bytes(length) as usize, Wiped::default());
            while let start = body.as_ref().len()
                && start < length
            {
                self.fill(body.grow(length.min(start + READ_CHUNK_BYTES), length))?;
            }
            let envelope = Envelope::decode(Bytes::from_owner(body));
            match envelope.map_err(|error| HandOverError::State(error.into()))?.message {
                Some(Message::Failure(reason)) => return Err(HandOverError::Refused(reason)),
                Some(message) => return Ok((message, descriptors)),
                None => {}
            }
        }
    }

    pub(super) fn expect(&mut self, message: Message) -> Outcome {
        if self.receive()?.0 == message { Ok(()) } else { wire::unexpected() }
    }

    pub(super) fn wait_for_close(&mut self, timeout: Duration) -> io::Result<()> {
        self.stream.set_read_timeout(Some(timeout))?;
        self.stream.read(&mut [0]).map(drop)
    }

    /// Replaces [`HandOverError::Gone`] with the reason that the other process sent, if it sent
    /// one.
    pub(super) fn explain(&mut self, error: HandOverError) -> HandOverError {
        match matches!(error, HandOverError::Gone).then(|| self.receive()) {
            Some(Err(reason @ HandOverError::Refused(_))) => reason,
            _ => error,
        }
    }

    fn fill(&mut self, mut buffer: &mut [u8]) -> Outcome {
        while !buffer.is_empty() {
            let count = self.retry(|mut stream| stream.read(buffer))?;
            buffer = &mut buffer[count..];
        }
        Ok(())
    }

    /// Repeats `call` until it has moved some bytes.
    fn retry(&mut self, mut call: impl FnMut(&UnixStream) -> io::Result<usize>) -> Outcome<usize> {
        let start = Instant::now();
        while !self.has_hung {
            match call(&self.stream) {
                Ok(0) => return Err(HandOverError::Gone),
                Err(error)
                    if [ErrorKind::WouldBlock, ErrorKind::Interrupted].contains(&error.kind()) => {}
                result => return Ok(result?),
            }
            if self.server.as_ref().is_some_and(|server| server.is_draining()) {
                return Err(HandOverError::Draining);
            }
            self.has_hung = start.elapsed() > self.timeout;
        }
        Err(HandOverError::TimedOut(self.timeout))
    }
}

impl Parcel {
    pub(super) fn pack(&self) -> (wire::Parcel, impl Iterator<Item = BorrowedFd<'_>>) {
        let names = self.descriptors.keys().cloned().collect();
        (
            wire::Parcel { bytes: self.bytes.clone(), names },
            self.descriptors.values().map(AsFd::as_fd),
        )
    }

    /// Takes the parcel's descriptors off the end of `descriptors`.
    pub(super) fn unpack(packed: wire::Parcel, descriptors: &mut Vec<OwnedFd>) -> Outcome<Self> {
        let Some(first) = descriptors.len().checked_sub(packed.names.len()) else {
            return wire::unexpected();
        };
        let descriptors =
            BTreeMap::from_iter(packed.names.into_iter().zip(descriptors.drain(first..)));
        Ok(Self { bytes: packed.bytes, descriptors })
    }
}
