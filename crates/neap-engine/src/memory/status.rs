//! Online status, occupied channels and confirmations in memory.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::status_records::{Publication, StatusRecords};
use super::sweep::SWEEP_SLICE;
use super::{CENTURY, MemoryStore, after};
use crate::change::{DECISION_TTL, LAST_SEEN_TTL, MAX_CHANGES, REPORT_BYTES, REPORT_SLICE};
use crate::digest::Digest;
use crate::holds::Holds;
use crate::{
    Change, ChangeKind, Epoch, Held, Hold, Item, Position, Report, Result, StatusStore, Statuses,
    UserStatus, unix_millis,
};

/// The least time that a predecessor's users get, so that their connections can be imported.
const MIN_LINGER_AFTER_START: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Status {
    state: Mutex<State>,
    /// Something may expire earlier than the timer knows.
    timer_moved: Notify,
    logged: Notify,
}

#[derive(Debug)]
struct State {
    holds: Holds,
    records: StatusRecords,
    /// The id of the newest change. Each process has an epoch of its own.
    newest: Position,
    /// Nothing expires before the start, or once a successor has been given the records.
    is_running: bool,
}

impl Default for State {
    fn default() -> Self {
        let (holds, records) = Default::default();
        let epoch = Epoch::random(&mut fastrand::Rng::with_seed(Uuid::new_v4().as_u64_pair().1));
        Self { holds, records, newest: Position { epoch, offset: 0 }, is_running: false }
    }
}

fn user_key(user: &str) -> Digest {
    Digest::of("user", user)
}

fn publication_key((channel, position): &Publication) -> Digest {
    Digest::of(channel, &format!("{}{}", position.epoch, position.offset))
}

impl State {
    fn status(&self, user: &str) -> UserStatus {
        let held = Held::User(user.into());
        if self.holds.linger(&held).is_some() {
            let devices = self.holds.names(&held).into_iter().collect();
            return UserStatus { is_online: true, devices, last_seen: unix_millis() };
        }
        let is_online = self.records.lingering.entry(&held).is_some();
        UserStatus { is_online, devices: Vec::new(), last_seen: self.last_seen(user) }
    }

    fn last_seen(&self, user: &str) -> u64 {
        self.records.last_seen.get(&user_key(user), Instant::now()).unwrap_or_default()
    }

    fn is_decided(&self, publication: &Publication) -> bool {
        self.records.decided.get(&publication_key(publication), Instant::now()).is_some()
    }
}

/// Notes that the last hold has ended.
fn begin_lingering(records: &mut StatusRecords, held: &Held, linger: Duration) {
    let now = Instant::now();
    match held {
        Held::User(user) => {
            let key = user_key(user);
            // Every entry has expired by then, so the oldest makes room.
            records.last_seen.make_room(&key, now + CENTURY);
            records.last_seen.insert(key, unix_millis(), now + LAST_SEEN_TTL);
        }
        Held::Channel(_) => {}
        Held::Connections(_) => return,
    }
    records.lingering.insert(held.clone(), linger, after(now, linger));
}

/// Saving, loading and handing over.
impl Status {
    /// The records as they would be if every connection ended now. With `begins_journal`, it notes
    /// what changes from now on.
    pub(super) fn copy(&self, begins_journal: bool) -> StatusRecords {
        let state = &mut *self.state.lock();
        let StatusRecords { last_seen, decided, .. } = &mut state.records;
        let (last_seen, decided) = (last_seen.copy(begins_journal), decided.copy(begins_journal));
        copy_the_rest(state, StatusRecords { last_seen, decided, ..StatusRecords::default() })
    }

    /// Ends the journal, and stops the timer until [`resume`](Self::resume).
    pub(super) fn copy_changes(&self) -> StatusRecords {
        let (state, mut copy) = (&mut *self.state.lock(), StatusRecords::default());
        state.is_running = false;
        state.records.last_seen.copy_changes(&mut copy.last_seen);
        state.records.decided.copy_changes(&mut copy.decided);
        copy_the_rest(state, copy)
    }

    pub(super) fn apply(&self, later: StatusRecords) {
        self.state.lock().records.continue_with(later);
    }

    /// No client could connect while no process served, so everything lingers afresh.
    pub(super) fn start(&self) {
        let (now, mut state) = (Instant::now(), self.state.lock());
        for (held, linger, _) in Vec::from_iter(state.records.lingering.iter()) {
            let end = after(now, linger.max(MIN_LINGER_AFTER_START));
            state.records.lingering.insert(held, linger, end);
        }
        drop(state);
        self.resume();
        self.logged.notify_one();
    }

    pub(super) fn resume(&self) {
        let state = &mut *self.state.lock();
        state.is_running = true;
        (state.records.last_seen.journal, state.records.decided.journal) = (None, None);
        self.timer_moved.notify_one();
    }

    fn change<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let (before, output) = (state.records.next_expiry(), work(&mut state));
        if state.records.next_expiry().is_some_and(|next| before.is_none_or(|it| next < it)) {
            self.timer_moved.notify_one();
        }
        output
    }
}

fn copy_the_rest(State { holds, records, .. }: &State, mut copy: StatusRecords) -> StatusRecords {
    (copy.lingering, copy.unconfirmed) = (records.lingering.clone(), records.unconfirmed.clone());
    (copy.log, copy.lost) = (records.log.clone(), records.lost);
    for held in holds.after(None) {
        begin_lingering(&mut copy, held, holds.linger(held).unwrap_or_default());
    }
    copy
}

impl MemoryStore {
    /// Logs the changes whose time has come. It never ends.
    pub(super) async fn keep_status(&self) {
        loop {
            let moved = self.status.timer_moved.notified();
            let next = {
                let state = &mut *self.status.state.lock();
                let has_more = state.is_running && (0..SWEEP_SLICE).all(|_| self.expire_one(state));
                if has_more {
                    Some(Instant::now())
                } else {
                    state.records.next_expiry().filter(|_| state.is_running)
                }
            };
            match next {
                Some(next) => _ = timeout_at(next, moved).await,
                None => moved.await,
            }
            yield_now().await;
        }
    }

    fn expire_one(&self, state: &mut State) -> bool {
        let now = Instant::now();
        if let Some((held, _)) = state.records.lingering.pop_expired(now) {
            match held {
                Held::User(user) => {
                    self.log(state, ChangeKind::Offline(state.last_seen(&user)), user)
                }
                Held::Channel(channel) => self.log(state, ChangeKind::Vacated, channel),
                Held::Connections(_) => {}
            }
        } else if let Some((publication, ())) = state.records.unconfirmed.pop_expired(now) {
            self.decide(state, publication, ChangeKind::Undelivered);
        } else {
            return state.records.last_seen.expire_one(now)
                || state.records.decided.expire_one(now);
        }
        true
    }

    fn decide(
        &self,
        state: &mut State,
        publication: Publication,
        kind: fn(Position) -> ChangeKind,
    ) {
        state.records.decided.insert(
            publication_key(&publication),
            (),
            Instant::now() + DECISION_TTL,
        );
        self.log(state, kind(publication.1), publication.0);
    }

    fn log(&self, state: &mut State, kind: ChangeKind, name: Arc<str>) {
        state.newest.offset += 1;
        let change = Change { id: state.newest, time: unix_millis(), kind, name };
        if matches!(kind, ChangeKind::Online | ChangeKind::Offline(_)) {
            self.fanout.push_to_all(Item::StatusChange(change.clone().into()));
        }
        let StatusRecords { log, lost, .. } = &mut state.records;
        if log.len() >= MAX_CHANGES {
            log.pop_front();
            *lost += 1;
        }
        log.push_back(change);
        self.status.logged.notify_one();
    }
}

#[async_trait]
impl StatusStore for MemoryStore {
    fn hold(&self, hold: Hold) {
        let (state, held) = (&mut *self.status.state.lock(), hold.held.clone());
        let is_news =
            state.records.lingering.remove(&held).is_none() && state.holds.linger(&held).is_none();
        state.holds.insert(hold);
        match held {
            Held::User(user) if is_news => self.log(state, ChangeKind::Online, user),
            Held::Channel(channel) if is_news => self.log(state, ChangeKind::Occupied, channel),
            _ => {}
        }
    }

    async fn admit(&self, hold: Hold, limit: usize) -> Result<bool> {
        let holds = &mut self.status.state.lock().holds;
        let names = holds.names(&hold.held);
        let has_room = names.len() < limit || names.contains(&hold.name());
        if has_room {
            holds.insert(hold);
        }
        Ok(has_room)
    }

    fn release(&self, held: &Held, client: Uuid) {
        self.status.change(|State { holds, records, .. }| {
            if let Some(linger) =
                holds.remove(held, client).filter(|_| holds.linger(held).is_none())
            {
                begin_lingering(records, held, linger);
            }
        });
    }

    async fn statuses(&self, users: &[String]) -> Result<Statuses> {
        let state = self.status.state.lock();
        let found = users.iter().map(|user| state.status(user)).collect();
        Ok(Statuses { found, as_of: state.newest.offset })
    }

    async fn expect(&self, channel: Arc<str>, position: Position, within: Duration) -> Result<()> {
        let publication = (channel, position);
        self.status.change(|state| {
            if !state.is_decided(&publication)
                && state.records.unconfirmed.entry(&publication).is_none()
            {
                state.records.unconfirmed.insert(publication, (), after(Instant::now(), within));
            }
        });
        Ok(())
    }

    async fn unconfirmed(
        &self,
        channel: Arc<str>,
        top: Position,
        count: u64,
    ) -> Result<Vec<Position>> {
        let before =
            (Arc::clone(&channel), Position { offset: top.offset.saturating_sub(count), ..top });
        let (state, last) = (self.status.state.lock(), (channel, top));
        let later = state.records.unconfirmed.after(Some(before), Instant::now());
        Ok(later.take_while(|(it, ())| **it <= last).map(|((_, position), ())| *position).collect())
    }

    async fn confirm(&self, channel: Arc<str>, positions: Vec<Position>) -> Result<()> {
        self.status.change(|state| {
            for publication in positions.into_iter().map(|it| (Arc::clone(&channel), it)) {
                if !state.is_decided(&publication) {
                    state.records.unconfirmed.remove(&publication);
                    self.decide(state, publication, ChangeKind::Delivered);
                }
            }
        });
        Ok(())
    }

    async fn report_ready(&self) {
        self.status.logged.notified().await;
    }

    async fn take_report(&self) -> Result<Option<Report>> {
        let StatusRecords { log, lost, .. } = &self.status.state.lock().records;
        let mut bytes = 0;
        let fits = |it: &&Change| {
            let has_room = bytes <= REPORT_BYTES;
            bytes += it.name.len();
            has_room
        };
        let changes: Vec<_> = log.iter().take(REPORT_SLICE).take_while(fits).cloned().collect();
        Ok(changes.last().map(|last| last.id).map(|end| Report { lost: *lost, changes, end }))
    }

    async fn finish_report(&self, end: Position) -> Result<()> {
        let StatusRecords { log, lost, .. } = &mut self.status.state.lock().records;
        // If the log has dropped the report's changes meanwhile, they count as lost.
        if let Some(index) = log.iter().take(REPORT_SLICE).position(|it| it.id == end) {
            log.drain(..=index);
            log.shrink_to(4 * log.len() + REPORT_SLICE);
            *lost = 0;
        }
        Ok(())
    }
}
