//! The selector's side of each turn.

use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use mio::{Events, Poll};
use neap_executor::{Driver, Remote};
use parking_lot::Mutex;

use crate::health::{Action, Health, Polled};
use crate::reactor::Shared;
use crate::selector::{self, CURRENT, Call, Selector, WAKER};
use crate::stats::{Counters, count};

/// Events taken from the kernel in one poll. The rest wait there for the next turn.
const EVENTS: usize = 1024;

/// How long the loop sleeps when its selector will not block. Tasks and events wait this long at
/// most.
const SPIN_SLEEP: Duration = Duration::from_millis(1);

pub(crate) struct SelectorDriver {
    /// Moves to the loop's thread when that starts.
    poll: Option<Poll>,
    shared: Arc<Shared>,
    events: Events,
    health: Health,
}

impl SelectorDriver {
    pub(crate) fn open(rebuild_threshold: u32) -> io::Result<Self> {
        let (poll, waker) = selector::open()?;
        Ok(Self {
            poll: Some(poll),
            shared: Arc::new(Shared { waker: Mutex::new(waker), counters: Counters::default() }),
            events: Events::with_capacity(EVENTS),
            health: Health::new(rebuild_threshold),
        })
    }

    /// Polls, and turns every event into flags before any watcher runs. So an event with a dead
    /// token is never just late: the kernel holds a registration that we do not.
    fn poll(&mut self, selector: &mut Selector, timeout: Option<Duration>) -> Option<Polled> {
        let counters = &self.shared.counters;
        let began = timeout.filter(|timeout| !timeout.is_zero()).map(|_| Instant::now());
        let result = selector.poll.poll(&mut self.events, timeout);
        count(&counters.polls, 1);
        match result {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::Interrupted => {
                count(&counters.interrupts, 1);
                return None;
            }
            Err(error) => {
                count(&counters.poll_errors, 1);
                tracing::debug!(%error, "the poll failed");
                return Some(Polled::Failed);
            }
        }

        let (mut woken, mut live, mut dead) = (false, 0, 0);
        for event in &self.events {
            if event.token() == WAKER {
                woken = true;
            } else if selector.record(event) {
                live += 1;
            } else {
                dead += 1;
            }
        }
        // A loop with a task or a due timer polls with a zero timeout, which is never early.
        let early = || timeout.is_none_or(|limit| began.is_some_and(|time| time.elapsed() < limit));
        let empty = !woken && live == 0 && early();
        count(&counters.events, live);
        count(&counters.dead_events, dead);
        count(&counters.empty_polls, empty.into());
        Some(Polled::Returned { empty, dead: dead > 0 })
    }
}

impl Driver for SelectorDriver {
    fn remote(&self) -> Arc<dyn Remote> {
        self.shared.clone()
    }

    fn start(&mut self) {
        CURRENT.set(self.poll.take().map(|poll| Selector::new(poll, self.shared.clone())));
    }

    fn wait(&mut self, timeout: Option<Duration>) {
        Selector::with(|selector| {
            let Some(polled) = self.poll(selector, timeout) else { return };
            match self.health.observe(polled, Instant::now) {
                Action::None => {}
                Action::Rebuild(cause) => _ = selector.rebuild(cause),
                Action::Sleep => {
                    thread::sleep(timeout.map_or(SPIN_SLEEP, |timeout| timeout.min(SPIN_SLEEP)))
                }
            }
        });
    }

    /// Serves the sources that are ready now. Those requeued meanwhile wait for the next turn.
    fn dispatch(&mut self) {
        for _ in 0..ready_len() {
            let Some(Call { watcher, key, token, close }) =
                Selector::with(Selector::next_call).flatten()
            else {
                continue;
            };
            let call = || if close { watcher.close(key) } else { watcher.ready(key) };
            if catch_unwind(AssertUnwindSafe(call)).is_err() {
                tracing::error!(key, "a watcher panicked; closing its source");
                Selector::with(|selector| selector.schedule_close(token));
            }
        }
    }

    fn is_idle(&self) -> bool {
        ready_len() == 0
    }

    fn close_all(&mut self) {
        Selector::with(Selector::schedule_close_all);
        self.dispatch();
    }
}

impl Drop for SelectorDriver {
    fn drop(&mut self) {
        // A driver that never started may be dropped on the thread of another.
        if self.poll.is_none() {
            drop(CURRENT.take());
        }
    }
}

fn ready_len() -> usize {
    Selector::with(|selector| selector.ready_len()).unwrap_or(0)
}
