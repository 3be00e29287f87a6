//! Decides when a selector must be rebuilt. It does no I/O and reads no clock.

use std::time::{Duration, Instant};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

/// The result of a poll. Polls that a signal interrupted are not reported.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Polled {
    Returned {
        /// It was early, and served no source and no wake-up.
        empty: bool,
        /// It reported a registration that no longer exists.
        dead: bool,
    },
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    None,
    Rebuild(&'static str),
    /// The selector will not block and it is too soon to rebuild it again.
    Sleep,
}

pub(crate) struct Health {
    threshold: u32,
    empty_streak: u32,
    /// Real events do not reset this count, since on a busy loop they come between the stale ones.
    dead_polls: u32,
    backoff: Duration,
    next_rebuild: Option<Instant>,
}

impl Health {
    pub(crate) fn new(threshold: u32) -> Self {
        Self {
            threshold,
            empty_streak: 0,
            dead_polls: 0,
            backoff: Duration::ZERO,
            next_rebuild: None,
        }
    }

    /// `now` is called only if something is wrong.
    pub(crate) fn observe(&mut self, polled: Polled, now: impl FnOnce() -> Instant) -> Action {
        let (cause, spinning) = match polled {
            Polled::Failed => ("the poll failed", true),
            Polled::Returned { .. } if self.threshold < 3 => return Action::None,
            Polled::Returned { empty, dead } => {
                self.empty_streak = if empty { self.empty_streak.saturating_add(1) } else { 0 };
                self.dead_polls = self.dead_polls.saturating_add(dead.into());
                if self.empty_streak >= self.threshold {
                    ("polls keep returning early", true)
                } else if dead && self.dead_polls >= self.threshold {
                    ("events keep arriving for a closed source", false)
                } else {
                    return Action::None;
                }
            }
        };

        let now = now();
        self.backoff = match self.next_rebuild {
            Some(next) if now < next => return if spinning { Action::Sleep } else { Action::None },
            Some(next) if now < next + LONGEST_BACKOFF => (self.backoff * 2).min(LONGEST_BACKOFF),
            _ => FIRST_BACKOFF,
        };
        self.next_rebuild = Some(now + self.backoff);
        self.empty_streak = 0;
        self.dead_polls = 0;
        Action::Rebuild(cause)
    }
}
