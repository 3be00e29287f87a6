//! Has Redis log the changes that are due, and passes the users' changes on to the loops.
//!
//! Every node reads the log from its own place in it. So a node that was cut off misses nothing,
//! and a successor goes on where its predecessor has stopped.

use std::time::Duration;

use neap_protocol::Error;
use tokio::time::{Instant, sleep, timeout};

use super::RedisStore;
use super::client::op;
use super::heartbeat::INTERVAL;
use crate::{Change, Feature, Item, Notice, Position, Result, default_deadline};

/// The least time between two ticks, unless more is due already.
const MIN_PAUSE: Duration = Duration::from_millis(20);

/// The most time between two ticks on a node whose clients may watch statuses.
const WATCH_PAUSE: Duration = Duration::from_millis(100);

/// After this long without a tick, another node may have ended this one's holds.
const DOUBT: Duration = Duration::from_secs(5);

/// How far this node has passed the log on.
#[derive(Debug, Default)]
pub(super) struct LogReader {
    pub(super) place: Option<Position>,
    /// A successor has been given the place.
    pub(super) is_suspended: bool,
}

/// The log's epoch, whether a report waits, the milliseconds until more is due, and a dead node.
type Outlook = (String, bool, u64, Option<String>);

impl RedisStore {
    pub(super) async fn keep_ticking(&self) {
        let (mut epoch, mut ticked) = (None, Instant::now());
        loop {
            let began = Instant::now();
            let Ok((its_epoch, pause)) = self.tick().await else {
                sleep(WATCH_PAUSE).await;
                continue;
            };
            // This also repairs what a predecessor has left, and what a restart of Redis has lost.
            if its_epoch.is_some() && (its_epoch != epoch || ticked.elapsed() > DOUBT) {
                self.holds_out_of_step.notify_one();
            }
            (epoch, ticked) = (its_epoch, began);
            if !pause.is_zero() {
                sleep(MIN_PAUSE).await;
                _ = timeout(pause.saturating_sub(MIN_PAUSE), self.tick_wanted.notified()).await;
            }
        }
    }

    /// Returns the log's epoch if there is a log, and the pause before the next tick.
    async fn tick(&self) -> Result<(Option<String>, Duration)> {
        let (has_status, lacking) = {
            let features = self.features.lock();
            let lacks = |feature| features.lacking.get(&feature).is_some_and(|it| !it.is_empty());
            let has_status = features.profile.has_status;
            let users = if lacks(Feature::Status) || lacks(Feature::Chat) { "u" } else { "" };
            (has_status, [users, if lacks(Feature::Chat) { "c" } else { "" }].concat())
        };
        let tick = op!("tick", !self.holds.lock().is_empty(), self.may_bury(), lacking);
        let (has_denials, outlook): (bool, Option<Outlook>) =
            self.client.run(tick, default_deadline()).await?;
        self.note_denials(has_denials);
        let mut pause = if has_status { self.pass_changes_on().await? } else { INTERVAL };
        let Some((epoch, has_report, until_due, dead)) = outlook else { return Ok((None, pause)) };
        if has_report {
            self.report_ready.notify_one();
        }
        if let Some(node) = dead {
            self.client.run::<()>(op!("bury_holds", node), default_deadline()).await?;
            pause = Duration::ZERO;
        }
        Ok((Some(epoch), pause.min(Duration::from_millis(until_due))))
    }

    /// Returns the pause before the log is read again.
    async fn pass_changes_on(&self) -> Result<Duration> {
        let from = self.log_reader.lock().place;
        let (epoch, offset) = from.map(|it| (it.epoch.to_string(), it.offset)).unwrap_or_default();
        let (reached, has_gap, has_more, entries): (Vec<u8>, bool, bool, Vec<Vec<u8>>) =
            self.client.run(op!("changes_after", epoch, offset), default_deadline()).await?;
        let reached = Position::take(&mut &reached[..]).ok_or_else(Error::internal)?;
        let mut reader = self.log_reader.lock();
        if reader.is_suspended || reader.place != from {
            return Ok(WATCH_PAUSE);
        }
        reader.place = Some(reached);
        if has_gap {
            self.fanout.push_to_all(Item::Notice(Notice::StatusGap));
        }
        for change in entries.iter().filter_map(|entry| Change::parse(entry)) {
            self.fanout.push_to_all(Item::StatusChange(change.into()));
        }
        Ok(if has_more { Duration::ZERO } else { WATCH_PAUSE })
    }
}
