//! The session's one deadline: the login timeout, ping and pong, and expiry.

use std::time::{Duration, Instant};

use neap_engine::Refusal;
use neap_protocol::{Disconnect, Reply};

use super::in_flight::{CommandError, Outcome};
use super::{Phase, Session, Step};

/// Time to read what reached the socket during a call.
const READING_TIME: Duration = Duration::from_secs(1);

impl Session {
    /// When [`timeout`](Self::timeout) is next due. Any input may change it.
    pub(crate) fn deadline(&self, step: &Step) -> Option<Instant> {
        match self.phase {
            _ if self.draining => None,
            Phase::Connecting | Phase::Identified | Phase::Refused => Some(self.due),
            Phase::Connected => {
                Some(self.next_expiry(step).map_or(self.due, |at| at.min(self.due)))
            }
            Phase::Closed => None,
        }
    }

    /// Does whatever is due, which may be nothing.
    pub(crate) fn timeout(&mut self, step: &mut Step) {
        if self.phase == Phase::Connected && !self.draining {
            self.expire(step);
        }
        if self.draining || step.now < self.due {
            return;
        }
        match self.phase {
            Phase::Connecting | Phase::Identified => {
                self.refuse(step, Refusal::new("a login took too long", "clients.login_timeout"));
                // "Stale" would be more exact, but SDKs never come back from it.
                self.close(step, Disconnect::too_many_requests());
            }
            Phase::Refused => self.close(step, Disconnect::too_many_requests()),
            // During a call nothing is read, so the pong may be waiting in the socket.
            Phase::Connected if self.awaiting_pong && self.in_flight.is_none() => {
                self.refuse(step, Refusal::new("a ping got no answer", "clients.pong_timeout"));
                self.close(step, Disconnect::no_pong());
            }
            Phase::Connected if self.awaiting_pong => {
                self.due = step.now + step.settings.clients.pong_timeout
            }
            Phase::Connected => self.ping(step),
            Phase::Closed => {}
        }
    }

    /// No ping may be outstanding.
    pub(super) fn ping(&mut self, step: &mut Step) {
        self.send(step, &Reply::default());
        self.awaiting_pong = true;
        self.due = step.now + step.settings.clients.pong_timeout;
        self.note_ping();
    }

    /// Picks a random time in the second half of the interval, so that clients that connected
    /// together are not pinged together.
    pub(super) fn schedule_first_ping(&mut self, step: &Step) {
        let half = step.settings.clients.ping_interval / 2;
        let random = u32::from(self.identity.client.as_u128() as u16);
        self.due = step.now + half + half * random / (1 << 16);
    }

    /// Extends the pong's deadline after a time in which the socket was not read, such as a call.
    pub(super) fn allow_for_unread_pong(&mut self, step: &Step) {
        if self.awaiting_pong {
            self.due =
                self.due.max(step.now + READING_TIME.min(step.settings.clients.pong_timeout));
        }
    }

    /// Counts an outstanding ping as answered, for a client whose pong may have no way to the node.
    pub(crate) fn excuse_pong(&mut self, step: &Step) {
        self.ignores_late_pongs = true;
        if self.awaiting_pong {
            self.schedule_next_ping(step);
            self.note_excused_ping();
        }
    }

    pub(super) fn pong(&mut self, step: &mut Step) -> Result<Outcome, CommandError> {
        if self.awaiting_pong {
            self.schedule_next_ping(step);
        } else if !self.ignores_late_pongs {
            return Err(Disconnect::bad_request().into());
        }
        self.note_pong(step);
        Ok(Outcome::NoReply)
    }

    fn schedule_next_ping(&mut self, step: &Step) {
        self.awaiting_pong = false;
        let clients = &step.settings.clients;
        self.due = self.due + clients.ping_interval - clients.pong_timeout;
    }
}
