//! Logging in.

use neap_protocol::{ClientInfo, ConnectRequest, ConnectResult, Disconnect, Reply};

use super::dispatch::{Failure, Outcome};
use super::{Phase, Session, Step};
use crate::refusal::Refusal;

impl Session {
    pub(super) fn connect(
        &mut self,
        step: &mut Step,
        request: ConnectRequest,
    ) -> Result<Outcome, Failure> {
        if !request.token.is_empty() {
            step.host.refused(Refusal::new("there is no key to check a token with", "auth"));
            return Err(Disconnect::invalid_token().into());
        }
        if !step.settings.auth.allow_anonymous {
            step.host.refused(Refusal::new("a client has no token", "auth.allow_anonymous"));
            return Err(Disconnect::bad_request().into());
        }
        self.phase = Phase::Connected;
        self.schedule_first_ping(step);
        let result = ConnectResult {
            client: self.client.to_string(),
            version: env!("CARGO_PKG_VERSION").into(),
            ping: step.settings.clients.ping_interval.as_secs_f64().ceil() as u32,
            pong: true,
            ..ConnectResult::default()
        };
        Ok(Outcome::Reply(Reply { connect: Some(result), ..Reply::default() }))
    }

    /// This client as others see it.
    pub(super) fn info(&self) -> ClientInfo {
        ClientInfo { client: self.client.to_string(), ..ClientInfo::default() }
    }
}
