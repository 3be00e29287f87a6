//! The login timeout, and ping and pong.

use std::time::Instant;

use neap_protocol::{Disconnect, Reply};

use super::dispatch::{Failure, Outcome};
use super::{Phase, Session, Step};
use crate::refusal::Refusal;

impl Session {
    /// When [`timeout`](Self::timeout) is next due. Any input may change it.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        matches!(self.phase, Phase::Connecting | Phase::Connected).then_some(self.due)
    }

    pub(crate) fn timeout(&mut self, step: &mut Step) {
        match self.phase {
            Phase::Connecting => {
                step.host.refused(Refusal::new("a login took too long", "clients.login_timeout"));
                // "Stale" would be more exact, but SDKs never come back from it.
                self.close(step, Disconnect::too_many_requests());
            }
            // During a call nothing is read, so the pong may be waiting in the socket.
            Phase::Connected if self.awaiting_pong && self.in_flight.is_none() => {
                step.host.refused(Refusal::new("a ping got no answer", "clients.pong_timeout"));
                self.close(step, Disconnect::no_pong());
            }
            Phase::Connected => {
                if !self.awaiting_pong {
                    step.host.send(&Reply::default());
                }
                self.awaiting_pong = true;
                self.due = step.now + step.settings.clients.pong_timeout;
            }
            Phase::Draining | Phase::Closed => {}
        }
    }

    /// Somewhere in the second half of the interval, so that clients that came together part ways.
    pub(super) fn schedule_first_ping(&mut self, step: &Step) {
        let half = step.settings.clients.ping_interval / 2;
        let random = u32::from(self.client.as_u128() as u16);
        self.due = step.now + half + half * random / (1 << 16);
    }

    pub(super) fn pong(&mut self, step: &Step) -> Result<Outcome, Failure> {
        if !self.awaiting_pong {
            return Err(Disconnect::bad_request().into());
        }
        self.awaiting_pong = false;
        let clients = &step.settings.clients;
        self.due = self.due + clients.ping_interval - clients.pong_timeout;
        Ok(Outcome::NoReply)
    }
}
