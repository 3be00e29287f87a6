//! Takes the engine's changes to the backend, as the events that come once for the cluster.
//!
//! A change leaves the engine's log only once the backend has accepted its event. If this node dies
//! before that, another one sends the same event with the same id.

use std::time::{Duration, UNIX_EPOCH};

use aws_lc_rs::digest::{SHA256, digest};
use futures::executor::block_on;
use neap_engine::{Change, ChangeKind, Engine, NodeId, Position, Report};
use neap_protocol::Error;
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;

use crate::events::Events;
use crate::model::{Event, EventKind, Subject};
use crate::settings::{ChannelEvent, LiveSettings, Settings};

/// How long a pause waits for the backend, so that the batch under way is not sent twice.
const PAUSE_TIMEOUT: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_millis(200);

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
        loop {
            self.engine.report_ready().await;
            while self.report_unless_paused().await {}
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
    async fn report_unless_paused(&self) -> bool {
        let mut is_paused = self.is_paused.subscribe();
        drop(is_paused.wait_for(|&is_paused| !is_paused).await);
        let _reporting = self.reporting.lock().await;
        if *is_paused.borrow() {
            return true;
        }
        let given_up = async {
            drop(is_paused.wait_for(|&is_paused| is_paused).await);
            sleep(PAUSE_TIMEOUT).await;
        };
        let reported = async {
            let Ok(has_more) = self.report().await else {
                sleep(RETRY).await;
                return true;
            };
            // Calls to the memory engine never wait, and this thread has other work.
            tokio::task::yield_now().await;
            has_more
        };
        tokio::select! {
            has_more = reported => has_more,
            () = given_up => true,
        }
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
        let events =
            changes.into_iter().filter_map(|it| event_of(it, &self.node, &self.settings.load()));
        self.events.send(gap.into_iter().chain(events).collect()).await;
        self.engine.call(|it| it.status.finish_report(end)).await.map(|()| true)
    }
}

/// Returns `None` for a channel whose namespace does not list the event.
fn event_of(
    Change { id, time, kind, name }: Change,
    node: &NodeId,
    settings: &Settings,
) -> Option<Event> {
    let lists = |event| settings.channels.of(&name).events.contains(&event).then_some(());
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
    Some(Event { id: id_of(place, &name), time: UNIX_EPOCH + Duration::from_millis(time), ..event })
}

/// Every node must make the same id from the same change, so this never changes.
fn id_of(place: Position, name: &str) -> String {
    let digest = digest(&SHA256, &[&place.to_bytes(), name.as_bytes()].concat());
    let bytes = *digest.as_ref().first_chunk().expect("SHA-256 has 32 bytes");
    uuid::Builder::from_custom_bytes(bytes).into_uuid().to_string()
}
