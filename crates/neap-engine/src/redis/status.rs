//! The Redis engine's answer to each call about statuses and confirmations.
//!
//! On a Cluster all of their keys are in one slot, so that a change and its entry in the log are
//! one step.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use neap_protocol::Error;
use uuid::Uuid;

use super::client::op;
use super::streams::SLICE;
use super::{RedisStore, millis};
use crate::{
    Change, Held, Hold, Position, Report, Result, StatusStore, Statuses, UserStatus,
    default_deadline,
};

fn position(bytes: &[u8]) -> Result<Position> {
    Position::take(&mut &*bytes).ok_or_else(Error::internal)
}

#[async_trait]
impl StatusStore for RedisStore {
    fn hold(&self, hold: Hold) {
        self.add_hold(hold);
    }

    async fn admit(&self, hold: Hold, limit: usize) -> Result<bool> {
        self.add_hold_within(hold, limit).await
    }

    fn release(&self, held: &Held, client: Uuid) {
        self.remove_hold(held, client);
    }

    /// It reads a slice at a time, so that other calls get their turn in between.
    async fn statuses(&self, users: &[String]) -> Result<Statuses> {
        let (mut found, mut as_of) = (Vec::new(), None);
        for slice in users.chunks(SLICE) {
            let read = op!("statuses").with(slice.iter().map(String::as_str));
            let (place, records): (Vec<u8>, Vec<(bool, u64, Vec<String>)>) =
                self.client.run(read, default_deadline()).await?;
            let place = position(&place)?;
            self.log_reader.lock().place.get_or_insert(place);
            as_of.get_or_insert(place.offset);
            found.extend(records.into_iter().map(|(is_online, last_seen, mut devices)| {
                devices.sort_unstable();
                devices.dedup();
                UserStatus { is_online, devices, last_seen }
            }));
        }
        Ok(Statuses { found, as_of: as_of.unwrap_or_default() })
    }

    async fn expect(&self, channel: Arc<str>, position: Position, within: Duration) -> Result<()> {
        let expect = op!("expect", position.to_bytes(), &*channel, millis(within));
        self.client.run::<()>(expect, default_deadline()).await?;
        self.tick_wanted.notify_one();
        Ok(())
    }

    async fn unconfirmed(
        &self,
        channel: Arc<str>,
        top: Position,
        count: u64,
    ) -> Result<Vec<Position>> {
        let first = top.offset.saturating_sub(count) + 1;
        let read = op!("unconfirmed", &*channel, top.epoch.to_string(), first, top.offset);
        let offsets: Vec<u64> = self.client.run(read, default_deadline()).await?;
        Ok(offsets.into_iter().map(|offset| Position { offset, ..top }).collect())
    }

    async fn confirm(&self, channel: Arc<str>, positions: Vec<Position>) -> Result<()> {
        for slice in positions.chunks(SLICE) {
            let confirm = op!("confirm", &*channel).with(slice.iter().map(|it| it.to_bytes()));
            self.client.run::<()>(confirm, default_deadline()).await?;
        }
        self.report_ready.notify_one();
        Ok(())
    }

    async fn report_ready(&self) {
        self.report_ready.notified().await;
    }

    async fn take_report(&self) -> Result<Option<Report>> {
        let report: Option<(Vec<u8>, u64, Vec<Vec<u8>>)> =
            self.client.run(op!("take_report"), default_deadline()).await?;
        let Some((end, lost, entries)) = report else { return Ok(None) };
        let changes: Vec<_> = entries.iter().filter_map(|entry| Change::parse(entry)).collect();
        // A newer build may have logged kinds that this one cannot report.
        let lost = lost + (entries.len() - changes.len()) as u64;
        Ok(Some(Report { lost, changes, end: position(&end)? }))
    }

    /// No log has an empty epoch, so nothing counts as reported.
    async fn give_up_report(&self) -> Result<()> {
        self.client.run(op!("finish_report", "", 0_u64), default_deadline()).await
    }

    async fn finish_report(&self, end: Position) -> Result<()> {
        self.client
            .run(op!("finish_report", end.epoch.to_string(), end.offset), default_deadline())
            .await
    }
}
