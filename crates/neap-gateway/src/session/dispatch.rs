//! Decodes a client's commands and runs them in order. Each has exactly one outcome.

use std::mem;

use bytes::{Bytes, BytesMut};
use neap_engine::{LeaveReason, TraceKind};
use neap_protocol::{Command, Disconnect, Encoding, Error, Reply};

use super::in_flight::{CommandError, InFlight, Outcome, Waiting};
use super::overlap::Turn;
use super::subscriptions::Basis;
use super::trace::name_and_channel;
use super::{Answer, Count, Phase, Session, Step, one_way, requests};
use crate::backend::Rejection;
use crate::channel::Denied;

impl Session {
    /// Handles one transport message, or holds it if a call is in flight.
    pub(crate) fn receive(&mut self, step: &mut Step, message: &[u8]) {
        if self.format.is_one_way() {
            return self.receive_one_way(step, message);
        }
        if let Some(in_flight) = &mut self.in_flight {
            let mut held = BytesMut::from(mem::take(&mut in_flight.held));
            if self.format.encoding() == Encoding::Json {
                held.extend_from_slice(b"\n");
            }
            held.extend_from_slice(message);
            in_flight.held = held.freeze();
            return;
        }
        let rest = self.run(step, message);
        if let Some(in_flight) = &mut self.in_flight {
            in_flight.held = Bytes::copy_from_slice(rest);
        }
    }

    /// Resumes the command in flight with its answer. If the command ends, what was queued behind
    /// it runs next.
    pub(crate) fn answered(&mut self, step: &mut Step, answer: Answer) {
        self.go_on(step, Some(answer));
    }

    /// There is no answer if the commands have only waited for their turn.
    pub(super) fn go_on(&mut self, step: &mut Step, answer: Option<Answer>) {
        let Some(in_flight) = self.in_flight.take() else { return };
        let InFlight {
            id,
            channel,
            waiting,
            held,
            mut user_commands,
            backlog,
            has_stale_info,
            has_stale_settings,
            ..
        } = *in_flight;
        if let Some(answer) = answer {
            let outcome = backlog.check().and_then(|()| self.resume(step, waiting, answer));
            self.conclude(step, id, channel, outcome);
        }
        if has_stale_info {
            self.update_members(step);
        }
        if has_stale_settings {
            self.follow_settings(step);
        }
        self.deliver_backlog(step, backlog);
        self.allow_for_unread_pong(step);

        while self.is_ready()
            && let Some(user_command) = user_commands.pop_front()
        {
            self.apply_user_command(step, user_command);
        }
        let rest = if held.is_empty() { &[] } else { self.run(step, &held) };
        if let Some(in_flight) = &mut self.in_flight {
            in_flight.held = held.slice_ref(rest);
            in_flight.user_commands = user_commands;
        }
    }

    /// The bytes of the commands that wait for a call.
    pub(crate) fn held(&self) -> usize {
        self.in_flight.as_ref().map_or(0, |in_flight| in_flight.held.len())
    }

    /// Whether a command could begin now.
    pub(super) fn is_ready(&self) -> bool {
        self.in_flight.is_none()
            && !self.draining
            && matches!(self.phase, Phase::Connecting | Phase::Connected)
    }

    /// Runs commands until one has to wait, and returns those that remain.
    fn run<'a>(&mut self, step: &mut Step, mut input: &'a [u8]) -> &'a [u8] {
        while self.is_ready() {
            let before = input;
            let Ok(command) = self.format.encoding().decode::<Command>(&mut input) else {
                self.close(step, Disconnect::bad_request());
                break;
            };
            match self.turn_of(step, &command) {
                Turn::Now => {
                    let (id, channel) = (command.id, name_and_channel(&command).1.to_owned());
                    let outcome = self.execute(step, command);
                    self.conclude(step, id, channel, outcome);
                }
                Turn::Overlapping(channel) => self.overlap(step, channel, command),
                Turn::Later => {
                    self.in_flight = Some(InFlight::new(0, String::new(), Waiting::Turn, None));
                    return before;
                }
            }
            if input.is_empty() {
                break;
            }
        }
        input
    }

    pub(super) fn execute(
        &mut self,
        step: &mut Step,
        command: Command,
    ) -> Result<Outcome, CommandError> {
        step.host.count(Count::Command);
        if self.phase == Phase::Connecting {
            return match command {
                Command { id: 1.., connect: Some(request), .. } => self.connect(step, request),
                _ => Err(Disconnect::bad_request().into()),
            };
        }
        if command.id == 0 && command.send.is_none() {
            return self.pong(step);
        }
        self.identity.trace_command(step, &command);
        let delay = self.limit_rate(step, &command)?;
        match command {
            Command { send: Some(request), .. } => self.record_message(step, request),
            Command { unsubscribe: Some(request), .. } => self.unsubscribe(step, &request.channel),
            Command { refresh: Some(request), .. } => Self::refresh(step, request, delay),
            Command { subscribe: Some(request), .. } => self.subscribe(step, request),
            Command { publish: Some(request), .. } => self.publish(step, request),
            Command { presence: Some(request), .. } => self.presence(step, &request.channel),
            Command { presence_stats: Some(request), .. } => {
                self.presence_stats(step, &request.channel)
            }
            Command { history: Some(request), .. } => self.history(step, request),
            Command { rpc: Some(request), .. } => self.rpc(step, request),
            Command { sub_refresh: Some(request), .. } => self.sub_refresh(request),
            // A second `connect` is a bad request too.
            _ => Err(Disconnect::bad_request().into()),
        }
    }

    pub(super) fn resume(
        &mut self,
        step: &mut Step,
        waiting: Waiting,
        answer: Answer,
    ) -> Result<Outcome, CommandError> {
        match (waiting, answer) {
            (_, Answer::Rejected(Rejection::Error(error))) => Err(error.into()),
            (_, Answer::Rejected(Rejection::Disconnect(disconnect))) => Err(disconnect.into()),
            (Waiting::Credentials(positions), Answer::ConnectionToken(verdict)) => {
                self.connect_by_token(step, positions, verdict)
            }
            (Waiting::Credentials(positions), Answer::Connect(credentials)) => {
                self.connect_by_backend(step, positions, credentials)
            }
            (Waiting::Login(pending), Answer::Login(login)) => self.logged_in(step, pending, login),
            (Waiting::Grant(request), Answer::SubscriptionToken(verdict)) => {
                self.subscribe_by_token(step, &request, verdict)
            }
            (Waiting::Grant(request), Answer::Authorize(grant)) => {
                self.subscribe_as_granted(step, &request, grant, Basis::Other)
            }
            (Waiting::Activate(pending, purpose), Answer::Activate(starts)) => {
                self.activated(step, pending, starts, purpose)
            }
            (Waiting::Rate { request, is_proxied }, Answer::TakeRate) => {
                self.publish_within_rate(step, request, is_proxied)
            }
            (Waiting::Approval(request), Answer::Approve(approval)) => {
                self.publish_as_approved(step, request, approval)
            }
            (Waiting::Refresh, Answer::ConnectionToken(verdict)) => self.refreshed(step, verdict),
            (Waiting::SubRefresh(channel), Answer::SubscriptionToken(verdict)) => {
                self.sub_refreshed(step, &channel, verdict)
            }
            (_, answer) => requests::reply(step, answer),
        }
    }

    pub(super) fn conclude(
        &mut self,
        step: &mut Step,
        id: u32,
        channel: String,
        outcome: Result<Outcome, CommandError>,
    ) {
        match outcome {
            Ok(Outcome::Reply(reply)) => {
                // A subscription has a line of its own, with its position.
                if reply.subscribe.is_none() {
                    self.identity.trace(
                        step,
                        TraceKind::Reply,
                        &channel,
                        if reply.connect.is_some() { "connected" } else { "done" },
                    );
                }
                self.send(step, &reply.id(id));
            }
            Ok(Outcome::Wait(waiting, call)) => {
                let call = step.host.call(call, self.identity.about(&channel));
                self.in_flight = Some(InFlight::new(id, channel, waiting, Some(call)));
            }
            Ok(Outcome::NoReply) => {}
            Err(CommandError::Reply(denied)) => {
                let error = self.report(step, &channel, denied);
                self.fail(step, id, error);
            }
            Err(CommandError::Close(disconnect)) => {
                let Disconnect { code, reason, .. } = &disconnect;
                let detail = format_args!("closing the connection: {code} {reason}");
                self.identity.trace(step, TraceKind::Reply, &channel, detail);
                self.close(step, disconnect);
            }
        }
    }

    /// Logs and traces a command's error, and returns it.
    pub(super) fn report(
        &self,
        step: &mut Step,
        channel: &str,
        Denied(error, refusal): Denied,
    ) -> Error {
        refusal.into_iter().for_each(|refusal| self.identity.refuse(step, refusal, channel));
        let Error { code, message, .. } = &error;
        self.identity.trace(
            step,
            TraceKind::Reply,
            channel,
            format_args!("error {code}: {message}"),
        );
        error
    }

    fn fail(&mut self, step: &mut Step, id: u32, error: Error) {
        if self.format.is_one_way() && self.phase != Phase::Connected {
            return self.close(step, one_way::disconnect_for(&error));
        }
        if id == 0 {
            // A user command has no reply that could carry the error. Closing makes the failure
            // visible.
            let busy = error == Error::too_many_requests();
            let cause = if busy { Disconnect::too_many_requests() } else { Disconnect::internal() };
            return self.close(step, cause);
        }
        if self.phase == Phase::Connected {
            self.subscriptions.abandon(step, &self.identity);
        } else {
            self.release(step, Phase::Refused, LeaveReason::ForGood);
        }
        self.send(step, &Reply::default().id(id).error(error));
    }
}
