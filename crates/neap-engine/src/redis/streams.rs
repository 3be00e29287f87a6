//! Publishing, and reading history.

use std::sync::Arc;

use neap_protocol::{Error, Publication, StreamPosition};
use prost::Message;
use tokio::time::Instant;

use super::client::{Op, op};
use super::names::tag;
use super::{RedisStore, millis, wire};
use crate::default_deadline;
use crate::{Consumed, HistoryQuery, Position, Publish, Result, publication_bytes};

/// How many operations of its own the engine queues at once.
pub(super) const SLICE: usize = 256;

/// The arguments of the script's `read`.
struct Range<'a> {
    /// Nothing is read in another epoch. An empty text means any.
    epoch: &'a str,
    /// The offset before the first.
    after: u64,
    /// The last offset.
    until: u64,
    limit: usize,
    /// Whether `limit` takes the `oldest` or the `newest`. With `whole`, it reads all or nothing.
    which: &'static str,
    max_bytes: usize,
}

/// What the script's `read` returns.
struct Page {
    top: Position,
    /// The offsets that the range has selected.
    offsets: std::ops::Range<u64>,
    /// The first few of those publications. It is `None` if all would take too many bytes.
    publications: Option<Vec<Publication>>,
}

impl RedisStore {
    pub(super) async fn append(
        &self,
        channel: Arc<str>,
        publish: Publish,
        deadline: Instant,
    ) -> Result<Option<Position>> {
        let Publish {
            publication,
            history,
            idempotency_key,
            version,
            version_epoch,
            consumed,
            marks,
        } = publish;
        let (size, ttl) = history.map_or((0, 0), |history| (history.size, millis(history.ttl)));
        let version = if version == 0 { String::new() } else { format!("{version:020}") };
        let (body, bytes) = (publication.encode_to_vec(), publication_bytes(&publication));
        let op = op!(
            "publish",
            tag(&channel),
            body,
            bytes,
            size,
            ttl,
            version,
            version_epoch,
            idempotency_key,
            wire::marks_to_bytes(marks)
        );
        let place = self.run_once(op, consumed, deadline).await?;
        let position = Position::take(&mut &place[..]);
        if position.is_none() && !place.is_empty() {
            return Err(Error::internal());
        }
        Ok(position)
    }

    /// Runs `publish` or `forget`, unless that has been done from the same place in a queue before.
    pub(super) async fn run_once(
        &self,
        mut op: Op,
        consumed: Option<Consumed>,
        deadline: Instant,
    ) -> Result<Vec<u8>> {
        if let Some(Consumed { partition, sequence, time, step }) = consumed {
            let progress = self.names.progress_key(&op.arguments[0], &partition);
            let numbers = [format!("{sequence:039}"), format!("{time:020}"), step.to_string()];
            op.arguments.extend([progress].into_iter().chain(numbers.map(String::into_bytes)));
        }
        self.client.run::<Option<Vec<u8>>>(op, deadline).await?.ok_or_else(Consumed::repeat)
    }

    /// Returns the top, and if all of it can be had, everything between `since` and the top.
    pub(super) async fn recover(
        &self,
        channel: &str,
        since: Option<StreamPosition>,
        max_bytes: usize,
    ) -> Result<(Position, Option<Vec<Publication>>)> {
        let limit = if since.is_some() { usize::MAX } else { 0 };
        let (epoch, after) = since.as_ref().map_or(("", 0), |since| (&since.epoch, since.offset));
        let range = Range { epoch, after, until: u64::MAX, limit, which: "whole", max_bytes };
        let (top, found) = self.read(channel, range).await?;
        let is_whole = |found: &Vec<_>| top.offset.checked_sub(after) == Some(found.len() as u64);
        Ok((
            top,
            found
                .ok()
                .filter(|found| since.is_some() && top.epoch.accepts(epoch) && is_whole(found)),
        ))
    }

    pub(super) async fn read_history(
        &self,
        channel: &Arc<str>,
        HistoryQuery { since, limit, reverse, max_bytes, user }: HistoryQuery,
    ) -> Result<(Vec<Publication>, Position)> {
        let epoch = since.as_ref().map_or("", |since| &since.epoch);
        let (after, until, which) = match (since.as_ref().map(|since| since.offset), reverse) {
            (Some(0), true) => return Err(Error::bad_request()),
            (offset, true) => (0, offset.map_or(u64::MAX, |offset| offset - 1), "newest"),
            (offset, false) => (offset.unwrap_or(0), u64::MAX, "oldest"),
        };
        let range = Range { epoch, after, until, limit, which, max_bytes };
        let charge = self.charge_blank(channel, user.as_deref());
        let (top, found) = self.read(channel, range).await?;
        charge.settle(top);
        if !top.epoch.accepts(epoch) {
            return Err(Error::unrecoverable_position());
        }
        let mut found = found?;
        if reverse {
            found.reverse();
        }
        Ok((found, top))
    }

    /// Returns the top, and the publications or the reason why they cannot be had.
    ///
    /// It reads one page after the other, so that other calls get their turn in between.
    async fn read(
        &self,
        channel: &str,
        range: Range<'_>,
    ) -> Result<(Position, Result<Vec<Publication>>)> {
        let (mut room, mut found) = (range.max_bytes, Vec::new());
        let Page { top, offsets, mut publications } = self.read_page(channel, range).await?;
        loop {
            let Some(page) = publications else { return Ok((top, Err(Error::limit_exceeded()))) };
            let Some(left) = room.checked_sub(page.iter().map(publication_bytes).sum()) else {
                return Ok((top, Err(Error::limit_exceeded())));
            };
            room = left;
            found.extend(page);
            let next = offsets.start + found.len() as u64;
            if next >= offsets.end {
                return Ok((top, Ok(found)));
            }
            let (epoch, after, until) = (&top.epoch.to_string(), next - 1, offsets.end - 1);
            let rest =
                Range { epoch, after, until, limit: usize::MAX, which: "whole", max_bytes: room };
            publications = self.read_page(channel, rest).await?.publications;
            if publications.as_ref().is_some_and(Vec::is_empty) {
                let overtaken =
                    Error::too_many_requests().message("the history changed while it was read");
                return Ok((top, Err(overtaken)));
            }
        }
    }

    async fn read_page(&self, channel: &str, range: Range<'_>) -> Result<Page> {
        let Range { epoch, after, until, limit, which, max_bytes } = range;
        let op = op!("read", tag(channel), epoch, after, until, limit, which, max_bytes);
        let (top, first, count, bodies): (Vec<u8>, u64, u64, Option<Vec<Vec<u8>>>) =
            self.client.run(op, default_deadline()).await?;
        let top = Position::take(&mut &top[..]).ok_or_else(Error::internal)?;
        let decode = |bodies: Vec<Vec<u8>>| {
            let decoded = bodies
                .into_iter()
                .zip(first..)
                .map(|(body, at)| wire::publication(body.into(), at));
            decoded.collect::<Option<_>>().ok_or_else(Error::internal)
        };
        Ok(Page {
            top,
            offsets: first..first + count,
            publications: bodies.map(decode).transpose()?,
        })
    }
}
