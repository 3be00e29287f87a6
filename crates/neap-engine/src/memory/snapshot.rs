//! The format of the snapshot.
//!
//! ```text
//! file      = header body SHA-256(header body)
//! header    = "neapsnap" version:u32 check      check: 4 bytes of the SHA-256 of the 12 before
//! body      = written:time list(stream) list(key) list(block) list(progress) denials status
//! stream    = channel:bytes top:position left:time ttl:time option(version) list(entry)
//! version   = number:u64 option(digest)         the digest of its version epoch
//! entry     = age:time publication:bytes        Protobuf; oldest first, and the last is the top
//! key       = digest left:time option(position) an idempotency key, and its first answer
//! block     = digest left:time
//! progress  = partition:bytes sequence:u128 latest:u64 list(step:u64)
//! denials   = list(user:bytes left:time option(expire_at:u64)) list(digest left:time before:u64)
//! status    = list(held:bytes linger:time)      see `Held::to_key`
//!             list(digest left:time last_seen:u64)
//!             list(channel:bytes position left:time)   the unconfirmed publications
//!             list(digest left:time)                   the decided ones
//!             lost:u64 list(change:bytes)              see `change.rs`
//!
//! position  = epoch offset:u64                  an epoch is 8 letters
//! digest    = 16 bytes                          see `Digest::of`
//! time      = u64                               nanoseconds
//! bytes     = length:u64, and so many bytes
//! list(x)   = count:u64, and so many of x
//! option(x) = the byte 0, or the byte 1 and x
//! ```
//!
//! Numbers are little-endian. `written` counts from 1970. An `age`, and the time that something has
//! `left`, count from `written`, so the time between two processes counts too.
//!
//! Version 2 has no `denials` and no `status`, and version 1 has no `list(progress)` either. The
//! lowest version that holds the contents is written, so that a gateway which uses none of those can
//! go back to an older release.
//!
//! The header is the same in every version. Its own check tells a newer file from a damaged one.
//! Any other change needs a new [`VERSION`], a new sample in the tests, and a reader for the old one.

use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_lc_rs::digest::{Context, SHA256, digest};
use neap_protocol::Publication;
use prost::Message;
use tokio::time::Instant;

use super::consumed::Progress;
use super::denials::Denials;
use super::expiring::Expiring;
use super::status_records::StatusRecords;
use super::stream::{Stream, Version};
use super::{Contents, after};
use crate::digest::Digest;
use crate::{Change, Epoch, Held, Position, Retention};

const MAGIC: [u8; 8] = *b"neapsnap";
pub(super) const VERSION: u32 = 3;
const BUFFER: usize = 256 << 10;

/// One time, by both clocks. Only the wall clock means anything to another process.
#[derive(Debug, Clone, Copy)]
pub(super) struct Moment {
    pub(super) instant: Instant,
    pub(super) wall: SystemTime,
}

impl Moment {
    pub(super) fn now() -> Self {
        Self { instant: Instant::now(), wall: SystemTime::now() }
    }

    fn since_1970(self) -> Duration {
        self.wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{0}")]
    Damaged(&'static str),
    #[error(
        "it has format {0}, from a newer neap-gateway, and this one reads format {VERSION}; \
         run the newer one, or remove the file to start without history"
    )]
    Newer(u32),
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::UnexpectedEof => Self::Damaged("it ends too soon"),
            _ => Self::Io(error),
        }
    }
}

pub(super) fn header(version: u32) -> Vec<u8> {
    let start = [&MAGIC[..], &version.to_le_bytes()].concat();
    [&start, &digest(&SHA256, &start).as_ref()[..4]].concat()
}

pub(super) fn write(contents: &Contents, output: impl Write, now: Moment) -> io::Result<()> {
    let output = BufWriter::with_capacity(BUFFER, output);
    let mut writer = Writer { output, hash: Context::new(&SHA256), now: now.instant };
    let version = match contents {
        Contents { denials, status, .. } if !denials.is_empty() || !status.is_empty() => 3,
        Contents { consumed, .. } if !consumed.0.is_empty() => 2,
        _ => 1,
    };
    writer.raw(&header(version))?;
    writer.time(now.since_1970())?;
    writer.list(contents.streams.iter(), |writer, (channel, stream)| {
        writer.stream(channel, stream, contents.streams.lease_of(stream, now.instant))
    })?;
    writer.table(&contents.keys, |writer, first| writer.option(first, Writer::position))?;
    writer.table(&contents.blocks, |_, ()| Ok(()))?;
    if version > 1 {
        writer.list(contents.consumed.0.iter(), |writer, (name, it)| writer.progress(name, it))?;
    }
    if version > 2 {
        writer.denials(&contents.denials)?;
        writer.status(&contents.status)?;
    }
    writer.output.write_all(writer.hash.finish().as_ref())?;
    writer.output.flush()
}

/// Reads a snapshot, without what has expired by `now` and the history that does not fit in
/// `max_history`.
///
/// The file is never in memory as a whole, so the checksum comes last, and no length is trusted.
pub(super) fn read(
    input: impl Read,
    max_history: usize,
    now: Moment,
) -> Result<Contents, ReadError> {
    let input = BufReader::with_capacity(BUFFER, input);
    let mut reader = Reader { input, hash: Context::new(&SHA256), written: now.instant };
    let version = reader.header()?;
    // A clock that was set back lengthens no lifetime beyond what was left of it.
    let downtime = now.since_1970().saturating_sub(reader.time()?);
    reader.written = before(now.instant, downtime)?;

    let mut contents = Contents::default();
    for _ in 0..reader.number()? {
        let (channel, stream) = reader.stream()?;
        if !contents.streams.restore(channel, stream, now.instant) {
            return Err(ReadError::Damaged("it has a channel twice"));
        }
        while contents.streams.bytes() > max_history && contents.streams.evict_one(max_history / 4)
        {
        }
    }
    reader.table(&mut contents.keys, now.instant, |reader| reader.option(Reader::position))?;
    reader.table(&mut contents.blocks, now.instant, |_| Ok(()))?;
    for _ in 0..if version > 1 { reader.number()? } else { 0 } {
        let (partition, progress) = reader.progress()?;
        contents.consumed.0.insert(partition, progress);
    }
    if version > 2 {
        contents.denials = reader.denials(now.instant)?;
        contents.status = reader.status(now.instant)?;
    }
    reader.finish()?;
    Ok(contents)
}

fn before(time: Instant, duration: Duration) -> Result<Instant, ReadError> {
    time.checked_sub(duration).ok_or(ReadError::Damaged("a time is out of range"))
}

struct Writer<W: Write> {
    output: BufWriter<W>,
    hash: Context,
    now: Instant,
}

impl<W: Write> Writer<W> {
    fn stream(&mut self, channel: &str, stream: &Stream, lease: Instant) -> io::Result<()> {
        self.bytes(channel.as_bytes())?;
        self.position(stream.top)?;
        self.end(lease)?;
        self.time(stream.ttl())?;
        self.option(stream.version(), |writer, Version(number, epoch)| {
            writer.number(number)?;
            writer.option(epoch, |writer, epoch| writer.raw(&epoch.0))
        })?;
        self.list(stream.log(), |writer, (stored, publication)| {
            writer.time(writer.now.saturating_duration_since(*stored))?;
            writer.bytes(&publication.encode_to_vec())
        })
    }

    fn progress(&mut self, partition: &str, progress: &Progress) -> io::Result<()> {
        self.bytes(partition.as_bytes())?;
        self.raw(&progress.sequence.to_le_bytes())?;
        self.number(progress.time)?;
        self.list(progress.steps.iter().copied(), Self::number)
    }

    fn denials(&mut self, Denials { users, tokens }: &Denials) -> io::Result<()> {
        self.list(users.iter(), |writer, (user, expire_at, end)| {
            writer.bytes(user.as_bytes())?;
            writer.end(end)?;
            writer.option(expire_at, Self::number)
        })?;
        self.table(tokens, Self::number)
    }

    fn status(&mut self, records: &StatusRecords) -> io::Result<()> {
        self.list(records.lingering.iter(), |writer, (held, linger, _)| {
            writer.bytes(held.to_key().as_bytes())?;
            writer.time(linger)
        })?;
        self.table(&records.last_seen, Self::number)?;
        self.list(records.unconfirmed.iter(), |writer, ((channel, position), (), end)| {
            writer.bytes(channel.as_bytes())?;
            writer.position(position)?;
            writer.end(end)
        })?;
        self.table(&records.decided, |_, ()| Ok(()))?;
        self.number(records.lost)?;
        self.list(records.log.iter(), |writer, change| writer.bytes(&change.to_bytes()))
    }

    fn table<V: Copy>(
        &mut self,
        table: &Expiring<V>,
        mut write_value: impl FnMut(&mut Self, V) -> io::Result<()>,
    ) -> io::Result<()> {
        self.list(table.iter(), |writer, (key, value, end)| {
            writer.raw(&key.0)?;
            writer.end(end)?;
            write_value(writer, value)
        })
    }

    fn list<T>(
        &mut self,
        mut items: impl ExactSizeIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T) -> io::Result<()>,
    ) -> io::Result<()> {
        self.number(items.len() as u64)?;
        items.try_for_each(|item| write(self, item))
    }

    fn option<T>(
        &mut self,
        value: Option<T>,
        write: impl FnOnce(&mut Self, T) -> io::Result<()>,
    ) -> io::Result<()> {
        self.raw(&[value.is_some().into()])?;
        value.map_or(Ok(()), |value| write(self, value))
    }

    fn position(&mut self, position: Position) -> io::Result<()> {
        self.raw(position.epoch.to_string().as_bytes())?;
        self.number(position.offset)
    }

    fn end(&mut self, end: Instant) -> io::Result<()> {
        self.time(end.saturating_duration_since(self.now))
    }

    fn time(&mut self, time: Duration) -> io::Result<()> {
        self.number(time.as_nanos().try_into().unwrap_or(u64::MAX))
    }

    fn bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.number(bytes.len() as u64)?;
        self.raw(bytes)
    }

    fn number(&mut self, number: u64) -> io::Result<()> {
        self.raw(&number.to_le_bytes())
    }

    fn raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.hash.update(bytes);
        self.output.write_all(bytes)
    }
}

struct Reader<R> {
    input: BufReader<R>,
    hash: Context,
    /// When the file was written, by this process's clock.
    written: Instant,
}

impl<R: Read> Reader<R> {
    /// Returns the version.
    fn header(&mut self) -> Result<u32, ReadError> {
        let found: [u8; 16] = self.array()?;
        let version = u32::from_le_bytes([found[8], found[9], found[10], found[11]]);
        if found[..] != header(version) || version == 0 {
            return Err(ReadError::Damaged("its header is wrong"));
        }
        if version > VERSION { Err(ReadError::Newer(version)) } else { Ok(version) }
    }

    fn stream(&mut self) -> Result<(Arc<str>, Stream), ReadError> {
        let channel = self.text()?;
        let (top, lease, ttl) = (self.position()?, self.end()?, self.time()?);
        let version =
            self.option(|reader| Ok(Version(reader.number()?, reader.option(Self::digest)?)))?;
        let count = self.number()?;
        let offset = (top.offset.checked_sub(count))
            .ok_or(ReadError::Damaged("a channel has more publications than offsets"))?;
        let mut stream = Stream::resume(Position { offset, ..top }, version, lease);
        for _ in 0..count {
            let stored = before(self.written, self.time()?)?;
            let publication = Publication::decode(&self.bytes()?[..])
                .map_err(|_| ReadError::Damaged("a publication is malformed"))?;
            stream.append(publication, None, Retention { size: usize::MAX, ttl }, stored);
        }
        Ok((channel, stream))
    }

    fn progress(&mut self) -> Result<(Arc<str>, Progress), ReadError> {
        let partition = self.text()?;
        let (sequence, time) = (u128::from_le_bytes(self.array()?), self.number()?);
        let steps = (0..self.number()?).map(|_| self.number()).collect::<Result<_, _>>()?;
        Ok((partition, Progress { sequence, time, steps }))
    }

    fn denials(&mut self, now: Instant) -> Result<Denials, ReadError> {
        let mut denials = Denials::default();
        for _ in 0..self.number()? {
            let (user, end, expire_at) = (self.text()?, self.end()?, self.option(Self::number)?);
            if now < end {
                denials.users.insert(user, expire_at, end);
            }
        }
        self.table(&mut denials.tokens, now, Self::number)?;
        Ok(denials)
    }

    /// What has become due meanwhile is kept, since the backend must still be told of it.
    fn status(&mut self, now: Instant) -> Result<StatusRecords, ReadError> {
        let mut records = StatusRecords::default();
        for _ in 0..self.number()? {
            let held =
                Held::from_key(&self.text()?).ok_or(ReadError::Damaged("a hold is malformed"))?;
            records.lingering.insert(held, self.time()?, now);
        }
        self.table(&mut records.last_seen, now, Self::number)?;
        for _ in 0..self.number()? {
            records.unconfirmed.insert((self.text()?, self.position()?), (), self.end()?);
        }
        self.table(&mut records.decided, now, |_| Ok(()))?;
        records.lost = self.number()?;
        for _ in 0..self.number()? {
            let change = Change::parse(&self.bytes()?);
            records.log.push_back(change.ok_or(ReadError::Damaged("a change is malformed"))?);
        }
        Ok(records)
    }

    fn table<V: Copy>(
        &mut self,
        table: &mut Expiring<V>,
        now: Instant,
        mut read_value: impl FnMut(&mut Self) -> Result<V, ReadError>,
    ) -> Result<(), ReadError> {
        for _ in 0..self.number()? {
            let (key, end, value) = (self.digest()?, self.end()?, read_value(self)?);
            if now < end {
                table.insert(key, value, end);
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<(), ReadError> {
        let expected = self.hash.clone().finish();
        if self.array::<32>()? != expected.as_ref() {
            return Err(ReadError::Damaged("its checksum is wrong"));
        }
        match self.input.bytes().next().transpose()? {
            Some(_) => Err(ReadError::Damaged("it goes on after its checksum")),
            None => Ok(()),
        }
    }

    fn option<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, ReadError>,
    ) -> Result<Option<T>, ReadError> {
        match self.array()? {
            [0] => Ok(None),
            [1] => read(self).map(Some),
            _ => Err(ReadError::Damaged("a flag is neither 0 nor 1")),
        }
    }

    fn position(&mut self) -> Result<Position, ReadError> {
        let epoch = Epoch::from_letters(self.array()?);
        let epoch = epoch.ok_or(ReadError::Damaged("an epoch is malformed"))?;
        Ok(Position { epoch, offset: self.number()? })
    }

    fn digest(&mut self) -> Result<Digest, ReadError> {
        self.array().map(Digest)
    }

    fn end(&mut self) -> Result<Instant, ReadError> {
        Ok(after(self.written, self.time()?))
    }

    fn time(&mut self) -> Result<Duration, ReadError> {
        self.number().map(Duration::from_nanos)
    }

    fn text(&mut self) -> Result<Arc<str>, ReadError> {
        let text = String::from_utf8(self.bytes()?);
        Ok(text.map_err(|_| ReadError::Damaged("a name is not UTF-8"))?.into())
    }

    fn bytes(&mut self) -> Result<Vec<u8>, ReadError> {
        let length = self.number()?;
        let mut bytes = Vec::with_capacity(length.min(BUFFER as u64) as usize);
        if (self.input.by_ref().take(length).read_to_end(&mut bytes)? as u64) < length {
            return Err(io::Error::from(ErrorKind::UnexpectedEof).into());
        }
        self.hash.update(&bytes);
        Ok(bytes)
    }

    fn number(&mut self) -> Result<u64, ReadError> {
        self.array().map(u64::from_le_bytes)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], ReadError> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes)?;
        self.hash.update(&bytes);
        Ok(bytes)
    }
}
