//! The engine of a node that stands alone.

mod calls;
mod changes;
mod contents;
mod expiring;
#[cfg(feature = "__fuzz")]
pub(crate) mod fuzz;
mod heap;
mod presence;
mod restart;
mod snapshot;
mod stream;
mod streams;
mod sweep;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::Notify;
use tokio::time::Instant;
use uuid::Uuid;

use super::{Fanout, Item, MemberChange, NodeId, Position, Publish, Retention};
pub(crate) use changes::Changes;
use changes::Journal;
pub(crate) use contents::Contents;
use contents::max_keys;
use expiring::{Digest, Expiring};
use presence::{Member, Rooms};
pub(crate) use restart::{Loaded, ReadyEngine, Saver, set_aside_stale_snapshot};
use stream::{Stream, Version};
use streams::Streams;

/// Like `time + duration`, which could overflow.
fn after(time: Instant, duration: Duration) -> Instant {
    time + duration.min(Duration::from_hours(100 * 365 * 24))
}

#[derive(Debug)]
pub(crate) struct MemoryEngine {
    fanout: Rc<Fanout>,
    streams: RefCell<Streams>,
    /// By channel and key.
    keys: RefCell<Expiring<Option<Position>>>,
    rooms: RefCell<Rooms>,
    /// The connection of each user and device, and when it was accepted.
    devices: RefCell<BTreeMap<Digest, (Uuid, SystemTime)>>,
    /// By user and device.
    blocks: RefCell<Expiring<()>>,
    /// Kept while a successor has a first copy.
    journal: RefCell<Option<Journal>>,
    /// The expiry that `maintain` waits for.
    alarm: Cell<Option<Instant>>,
    alarm_moved: Notify,
    id: NodeId,
    started: Instant,
}

impl MemoryEngine {
    #[cfg(test)]
    pub(crate) fn new(fanout: Rc<Fanout>, name: &str, max_history: usize) -> Self {
        let id = NodeId { uid: Uuid::new_v4(), name: name.into() };
        Self::with_contents(fanout, id, Contents::new(max_history))
    }

    fn with_contents(fanout: Rc<Fanout>, id: NodeId, contents: Contents) -> Self {
        Self {
            fanout,
            streams: RefCell::new(contents.streams),
            keys: RefCell::new(contents.keys),
            rooms: RefCell::default(),
            devices: RefCell::default(),
            blocks: RefCell::new(contents.blocks),
            journal: RefCell::default(),
            alarm: Cell::new(None),
            alarm_moved: Notify::new(),
            id,
            started: Instant::now(),
        }
    }

    /// What is too much goes when a channel is next used.
    pub(crate) fn set_max_history(&self, max_history: usize) {
        self.streams.borrow_mut().max_bytes = max_history;
        self.keys.borrow_mut().capacity = max_keys(max_history);
    }

    fn into_contents(self) -> Contents {
        Contents {
            streams: self.streams.into_inner(),
            keys: self.keys.into_inner(),
            blocks: self.blocks.into_inner(),
        }
    }

    /// Uses the channel's stream, which is made if need be.
    fn open<T>(
        &self,
        channel: &Arc<str>,
        retention: Retention,
        work: impl FnOnce(&mut Stream) -> T,
    ) -> T {
        self.streams.borrow_mut().allow_for(retention);
        let mut work = Some(work);
        let mut visit = || self.visit(channel, |stream| work.take().map(|work| work(stream)));
        let output = visit().or_else(|| {
            self.streams.borrow_mut().begin(channel);
            visit()
        });
        output.flatten().expect("the stream was there, or has just begun")
    }

    /// Uses the channel's stream if it has one, and notes whether it has subscribers.
    fn visit<T>(&self, channel: &str, work: impl FnOnce(&mut Stream) -> T) -> Option<T> {
        self.note(|journal| {
            let top = || self.streams.borrow().get(channel).map(|stream| stream.top);
            journal.streams.entry(channel.into()).or_insert_with(top);
        });
        let subscribed = self.fanout.wants(channel);
        let output = self.streams.borrow_mut().visit(channel, subscribed, Instant::now(), work);
        self.advance_alarm();
        output
    }

    fn note(&self, entry: impl FnOnce(&mut Journal)) {
        self.journal.borrow_mut().as_mut().map(entry);
    }

    /// Stores and delivers a publication, unless its version is old. There must be room.
    fn commit(&self, channel: &Arc<str>, publish: Publish, now: Instant) -> Option<Position> {
        let publication = heap::own_publication(publish.publication);
        let deliver = |epoch, publication| {
            self.fanout.push(channel, &Item::Publication(Arc::clone(channel), epoch, publication));
        };
        let Some(retention) = publish.history else {
            deliver(None, Arc::new(publication));
            return None;
        };
        let epoch =
            (!publish.version_epoch.is_empty()).then(|| Digest::of(&publish.version_epoch, ""));
        let version = (publish.version > 0).then_some(Version(publish.version, epoch));
        self.open(channel, retention, |stream| {
            if !version.is_some_and(|version| stream.has_seen(version)) {
                deliver(
                    Some(stream.top.epoch),
                    stream.append(publication, version, retention, now),
                );
            }
            Some(stream.top)
        })
    }

    /// A leave needs no room: there is one for each join, which did.
    fn remove_member(&self, channel: &Arc<str>, client: &str) {
        let member = self.rooms.borrow_mut().remove(channel, client);
        if let Some(Member { info, announced: true, .. }) = member {
            self.fanout
                .push(channel, &Item::Member(Arc::clone(channel), MemberChange::Leave, info));
        }
    }

    fn is_blocked(&self, user: &str, device: &str) -> bool {
        let blocks = self.blocks.borrow();
        let holds = |device| blocks.get(Digest::of(user, device), Instant::now()).is_some();
        !blocks.is_empty() && (holds("") || holds(device))
    }
}
