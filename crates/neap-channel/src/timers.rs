//! A connection's optional clocks. Activity only moves a time here; the driver's timer, which may
//! then fire early, is set again for the remainder.

use std::mem;
use std::time::{Duration, Instant};

/// A kind of silence, for [`Context::set_idle`](crate::Context::set_idle).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Idle {
    /// No byte has come from the peer, though the connection was ready to read.
    Reader,
    /// The kernel has taken no byte of output.
    Writer,
    /// Both at once.
    All,
}

impl Idle {
    pub(crate) const KINDS: [Self; 3] = [Self::Reader, Self::Writer, Self::All];
}

#[derive(Debug, Default)]
pub(crate) struct Timers {
    /// When the graceful close began.
    pub(crate) closing_since: Option<Instant>,
    /// When a timed pause ends.
    pub(crate) resume_at: Option<Instant>,
    /// Indexed by [`Idle`].
    idle: [Option<Watch>; 3],
    write_timeout: Option<Watch>,
    /// The last round ended with reading stopped, so the peer's silence means nothing.
    deaf: bool,
}

#[derive(Debug, Clone, Copy)]
struct Watch {
    interval: Duration,
    since: Instant,
    first: bool,
}

impl Watch {
    fn new(interval: Option<Duration>, since: Instant) -> Option<Self> {
        let interval = interval.filter(|interval| !interval.is_zero())?;
        Some(Self { interval, since, first: true })
    }

    fn due(self) -> Option<Instant> {
        self.since.checked_add(self.interval)
    }
}

impl Timers {
    pub(crate) fn set_idle(&mut self, kind: Idle, interval: Option<Duration>, now: Instant) {
        self.idle[kind as usize] = Watch::new(interval, now);
    }

    pub(crate) fn set_write_timeout(&mut self, timeout: Option<Duration>, now: Instant) {
        self.write_timeout = Watch::new(timeout, now);
    }

    /// Forgets what a handler has set, when another takes its place.
    pub(crate) fn clear_watches(&mut self) {
        (self.idle, self.write_timeout) = ([None; 3], None);
    }

    pub(crate) fn note_read(&mut self, now: Instant) {
        self.note_activity(Idle::Reader, now);
    }

    pub(crate) fn note_write(&mut self, now: Instant) {
        self.note_activity(Idle::Writer, now);
        self.restart_write_timeout(now);
    }

    pub(crate) fn restart_write_timeout(&mut self, now: Instant) {
        self.write_timeout.iter_mut().for_each(|watch| watch.since = now);
    }

    /// After a pause, the peer gets a whole interval again.
    pub(crate) fn note_round(&mut self, reading: bool, now: Instant) {
        if mem::replace(&mut self.deaf, !reading) {
            self.watches(Idle::Reader).for_each(|watch| watch.since = now);
        }
    }

    pub(crate) fn deadline(&self, has_output: bool) -> Option<Instant> {
        let idle = Idle::KINDS.into_iter().filter_map(|kind| self.idle_due(kind));
        idle.chain(self.resume_at).chain(self.write_due().filter(|_| has_output)).min()
    }

    /// When output that is waiting has waited too long.
    pub(crate) fn write_due(&self) -> Option<Instant> {
        self.write_timeout?.due()
    }

    /// If `kind` is due, starts its next interval and says whether this was the first in a row.
    pub(crate) fn take_idle(&mut self, kind: Idle, now: Instant) -> Option<bool> {
        self.idle_due(kind).filter(|at| *at <= now)?;
        let watch = self.idle[kind as usize].as_mut()?;
        watch.since = now;
        Some(mem::take(&mut watch.first))
    }

    fn idle_due(&self, kind: Idle) -> Option<Instant> {
        self.idle[kind as usize].filter(|_| kind == Idle::Writer || !self.deaf)?.due()
    }

    fn note_activity(&mut self, direction: Idle, now: Instant) {
        self.watches(direction).for_each(|watch| (watch.since, watch.first) = (now, true));
    }

    fn watches(&mut self, direction: Idle) -> impl Iterator<Item = &mut Watch> {
        let [reader, writer, all] = &mut self.idle;
        [if direction == Idle::Reader { reader } else { writer }, all].into_iter().flatten()
    }
}
