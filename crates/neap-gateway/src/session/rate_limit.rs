//! The limit on how fast one client sends commands.

use std::time::Duration;

use neap::Rate;
use neap_engine::Refusal;
use neap_protocol::{Command, Disconnect, Error};

use super::in_flight::CommandError;
use super::{Session, Step};
use crate::channel::Denied;

const TOO_FAST: Refusal =
    Refusal::new("a client sends commands too fast", "clients.max_command_rate");

impl Session {
    /// Counts a command, and refuses it in a way that every SDK can handle.
    ///
    /// Returns how long a `refresh` must wait. It cannot be refused, but checking its token is
    /// too costly to go unlimited.
    pub(super) fn limit_rate(
        &mut self,
        step: &mut Step,
        command: &Command,
    ) -> Result<Duration, CommandError> {
        let clients = &step.settings.clients;
        if clients.max_command_rate == 0 {
            return Ok(Duration::ZERO);
        }
        // An SDK that has reconnected subscribes to all of its channels at once.
        let channels = clients.max_channels.try_into().unwrap_or(u32::MAX);
        let burst = clients.max_command_rate.saturating_add(channels);
        let rate = Rate::per_second(clients.max_command_rate).burst(burst);
        let wait = self.commands.ready_at(rate, 1, step.now) - step.now;
        // The arms are in the order in which `execute` picks one request of a command.
        match command {
            _ if wait.is_zero() => {}
            // The Java SDK reports a `send` as done without waiting for a reply.
            Command { send: Some(_), .. } => {
                self.refuse(step, TOO_FAST);
                return Err(Disconnect::too_many_requests().into());
            }
            // The Java SDK ignores an error here, and can then never subscribe to the channel again.
            Command { unsubscribe: Some(_), .. } => return Ok(Duration::ZERO),
            // The Go SDK hangs after a temporary error here.
            Command { refresh: Some(_), .. } => {}
            _ => return Err(Denied(Error::too_many_requests(), Some(TOO_FAST)).into()),
        }
        self.commands.take(rate, 1, step.now);
        Ok(wait)
    }
}
