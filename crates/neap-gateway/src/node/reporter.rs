//! Takes the engine's changes to the backend, as the events that come once for the cluster.
//!
//! A change leaves the engine's log only once the backend has accepted its event. If this node dies
//! before that, or cannot reach the backend, another one sends the same event with the same id.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_lc_rs::digest::{SHA256, digest};
use futures::executor::block_on;
use neap::Backoff;
use neap_engine::{Change, ChangeKind, Engine, NodeId, Position, Report};
use neap_protocol::Error;
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;

use crate::events::{Events, retry_backoff};
use crate::model::{Event, EventKind, Subject};
use crate::settings::{ChannelEvent, LiveSettings, Settings};

/// How long a pause waits for the backend, so that the batch under way is not sent twice.
const PAUSE_TIMEOUT: Duration = Duration::from_millis(250);

/// A node without a place for events leaves a change alone for this long, since other nodes may
/// have been given one already.
const LEFT_TO_OTHERS: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Reporter {
    node: NodeId,
    engine: Engine,
    events: Events,
    settings: LiveSettings,
    is_paused: watch::Sender<bool>,
    /// It is held while a report is under way.
    reporting: Mutex<()>,
}

impl Reporter {
    pub(super) fn new(
        node: NodeId,
        engine: Engine,
        events: Events,
        settings: LiveSettings,
    ) -> Self {
        Self {
            node,
            engine,
            events,
            settings,
            is_paused: watch::Sender::new(false),
            reporting: Mutex::new(()),
        }
    }

    /// It never ends.
    pub(super) async fn run(&self) {
        let mut backoff = retry_backoff();
        loop {
            self.engine.report_ready().await;
            while self.report_unless_paused(&mut backoff).await {}
        }
    }

    /// Blocks until no report is under way. None begins until [`resume`](Self::resume).
    pub(super) fn pause(&self) {
        self.is_paused.send_replace(true);
        drop(block_on(self.reporting.lock()));
    }

    pub(super) fn resume(&self) {
        self.is_paused.send_replace(false);
    }

    /// Returns whether more may be left to report.
    async fn report_unless_paused(&self, backoff: &mut Backoff) -> bool {
        let mut is_paused = self.is_paused.subscribe();
        drop(is_paused.wait_for(|&is_paused| !is_paused).await);
        let reporting = self.reporting.lock().await;
        if *is_paused.borrow() {
            return true;
        }
        let given_up = async {
            drop(is_paused.wait_for(|&is_paused| is_paused).await);
            sleep(PAUSE_TIMEOUT).await;
        };
        let reported = tokio::select! {
            reported = self.report() => reported,
            () = given_up => return true,
        };
        drop(reporting);
        let Ok(has_more) = reported else {
            sleep(backoff.next_delay()).await;
            return true;
        };
        backoff.reset();
        // Calls to the memory engine never wait, and this thread has other work.
        tokio::task::yield_now().await;
        has_more
    }

    /// Returns whether there was anything to report.
    async fn report(&self) -> Result<bool, Error> {
        let Some(Report { lost, changes, end }) =
            self.engine.call(|it| it.status.take_report()).await?
        else {
            return Ok(false);
        };
        let gap = (lost > 0)
            .then(|| Event::new(&self.node, Subject::default(), EventKind::Gap { count: lost }));
        let is_recent = |it: &Change| time_of(it).elapsed().is_ok_and(|age| age < LEFT_TO_OTHERS);
        let is_left_to_others = !self.events.are_wanted() && changes.last().is_some_and(is_recent);
        let events =
            changes.into_iter().filter_map(|it| event_of(it, &self.node, &self.settings.load()));
        if is_left_to_others || !self.events.send(gap.into_iter().chain(events).collect()).await {
            self.engine.call(|it| it.status.give_up_report()).await?;
            return Err(Error::internal());
        }
        self.engine.call(|it| it.status.finish_report(end)).await.map(|()| true)
    }
}

fn time_of(change: &Change) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(change.time)
}

/// Returns `None` if a channel's namespace lists only the other of `occupied` and `vacated`. If it
/// lists neither, the change comes from a node that has newer settings.
fn event_of(change: Change, node: &NodeId, settings: &Settings) -> Option<Event> {
    let (time, Change { id, kind, name, .. }) = (time_of(&change), change);
    let options = settings.channels.of(&name);
    let lists =
        |event| (options.events.contains(&event) || !options.tracks_occupancy()).then_some(());
    let (channel, owner) =
        (name.to_string(), settings.clients.personal_channel.owner_of(&name).unwrap_or_default());
    let (user, place, kind) = match kind {
        ChangeKind::Online => (&*name, id, EventKind::UserOnline),
        ChangeKind::Offline(millis) => {
            (&*name, id, EventKind::UserOffline { last_seen: millis / 1000 })
        }
        ChangeKind::Occupied => {
            lists(ChannelEvent::Occupied).map(|()| ("", id, EventKind::Occupied { channel }))?
        }
        ChangeKind::Vacated => {
            lists(ChannelEvent::Vacated).map(|()| ("", id, EventKind::Vacated { channel }))?
        }
        ChangeKind::Delivered(at @ Position { epoch, offset }) => {
            (owner, at, EventKind::Delivered { channel, offset, epoch: epoch.to_string() })
        }
        ChangeKind::Undelivered(at @ Position { epoch, offset }) => {
            (owner, at, EventKind::Undelivered { channel, offset, epoch: epoch.to_string() })
        }
    };
    let event = Event::new(node, Subject { user, ..Subject::default() }, kind);
    Some(Event { id: id_of(place, &name), time, ..event })
}

/// Every node must make the same id from the same change, so this never changes.
fn id_of(place: Position, name: &str) -> String {
    let digest = digest(&SHA256, &[&place.to_bytes(), name.as_bytes()].concat());
    let bytes = *digest.as_ref().first_chunk().expect("SHA-256 has 32 bytes");
    uuid::Builder::from_custom_bytes(bytes).into_uuid().to_string()
}
