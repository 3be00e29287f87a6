//! Takes commands out of messages, in order, and gives each one its single outcome.

use bytes::Bytes;
use neap_protocol::{Command, Disconnect, Error, Reply, json};

use super::{Call, InFlight, Phase, Session, Step, Waiting};
use crate::channel::Denied;

/// How a command ends, short of failing.
#[expect(clippy::large_enum_variant, reason = "it is returned and matched, and never stored")]
pub(super) enum Outcome {
    /// The id is filled in on the way out.
    Reply(Reply),
    Wait(Waiting, Call),
    NoReply,
}

pub(super) enum Failure {
    Reply(Denied),
    Close(Disconnect),
}

impl<T: Into<Denied>> From<T> for Failure {
    fn from(denied: T) -> Self {
        Self::Reply(denied.into())
    }
}

impl From<Disconnect> for Failure {
    fn from(disconnect: Disconnect) -> Self {
        Self::Close(disconnect)
    }
}

impl Session {
    /// Handles one transport message. None may come while a call is in flight.
    pub(crate) fn receive(&mut self, step: &mut Step, message: &[u8]) {
        let rest = self.run(step, message);
        if let Some(in_flight) = &mut self.in_flight {
            in_flight.held = Bytes::copy_from_slice(rest);
        }
    }

    /// Ends the command in flight, and goes on with those behind it.
    pub(crate) fn answered(&mut self, step: &mut Step, result: Result<(), Error>) {
        let Some(in_flight) = self.in_flight.take() else { return };
        let InFlight { id, command, held } = *in_flight;
        let outcome = match command {
            Waiting::Subscribe(subscription) => self.subscribed(step, subscription, result),
            Waiting::Publish => Self::published(result),
        };
        self.conclude(step, id, outcome);

        if !held.is_empty() {
            let rest = self.run(step, &held);
            if let Some(in_flight) = &mut self.in_flight {
                in_flight.held = held.slice_ref(rest);
            }
        }
    }

    /// Runs commands until one has to wait, and returns those that remain.
    fn run<'a>(&mut self, step: &mut Step, mut input: &'a [u8]) -> &'a [u8] {
        while self.in_flight.is_none() && matches!(self.phase, Phase::Connecting | Phase::Connected)
        {
            match json::decode::<Command>(&mut input) {
                Ok(command) => {
                    let id = command.id;
                    let outcome = self.execute(step, command);
                    self.conclude(step, id, outcome);
                }
                Err(_) => self.close(step, Disconnect::bad_request()),
            }
            if input.is_empty() {
                break;
            }
        }
        input
    }

    fn execute(&mut self, step: &mut Step, command: Command) -> Result<Outcome, Failure> {
        if self.phase == Phase::Connecting {
            return match command {
                Command { id: 1.., connect: Some(request), .. } => self.connect(step, request),
                _ => Err(Disconnect::bad_request().into()),
            };
        }
        match command {
            Command { send: Some(_), .. } => Err(Disconnect::not_available().into()),
            Command { id: 0, .. } => self.pong(step),
            Command { subscribe: Some(request), .. } => self.subscribe(step, request),
            Command { unsubscribe: Some(request), .. } => self.unsubscribe(step, request),
            Command { publish: Some(request), .. } => self.publish(step, request),
            Command { presence: Some(_), .. }
            | Command { presence_stats: Some(_), .. }
            | Command { history: Some(_), .. } => Err(Error::not_available().into()),
            Command { rpc: Some(_), .. } => Err(Error::method_not_found().into()),
            // That includes a second connect, and a refresh of what never expires.
            _ => Err(Disconnect::bad_request().into()),
        }
    }

    fn conclude(&mut self, step: &mut Step, id: u32, outcome: Result<Outcome, Failure>) {
        match outcome {
            Ok(Outcome::Reply(reply)) => step.host.send(&Reply { id, ..reply }),
            Ok(Outcome::Wait(command, call)) => {
                self.in_flight = Some(Box::new(InFlight { id, command, held: Bytes::new() }));
                step.host.call(call);
            }
            Ok(Outcome::NoReply) => {}
            Err(Failure::Reply(Denied(error, refusal))) => {
                if let Some(refusal) = refusal {
                    step.host.refused(refusal);
                }
                step.host.send(&Reply { id, error: Some(error), ..Reply::default() });
            }
            Err(Failure::Close(disconnect)) => self.close(step, disconnect),
        }
    }
}
