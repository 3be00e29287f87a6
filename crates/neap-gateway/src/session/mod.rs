//! One client's side of the protocol, as a state machine with no I/O and no clock.
//!
//! A [`Session`] is plain data. Each input comes with a [`Step`], which holds the time and the
//! [`Host`] that carries out the effects. Commands run one at a time, in order: one that needs a
//! key, the backend or the engine makes a [`Call`], and the rest wait for [`Session::answered`].
//! `overlap.rs` has the one exception.
//!
//! The other inputs are [`receive`](Session::receive), [`deliver`](Session::deliver),
//! [`user_command`](Session::user_command), [`renewed`](Session::renewed), [`timeout`](Session::timeout),
//! [`drain`](Session::drain) and [`end`](Session::end).

mod activation;
mod backfill;
mod caps;
mod confirmation;
mod connect;
mod contacts;
mod delivery;
mod dispatch;
mod expiry;
mod export;
mod export_extras;
mod extras;
mod holds;
mod host;
mod identity;
mod in_flight;
mod liveness;
mod membership;
mod one_way;
mod overlap;
mod packed_time;
mod permission;
mod rate_limit;
mod refresh;
mod requests;
mod subscribe;
mod subscriptions;
#[cfg(test)]
mod tests;
mod token_stamp;
mod trace;
mod user_command;

use std::time::Instant;

use neap::Limiter;
use neap_engine::{LeaveReason, Refusal, TraceKind};
use neap_protocol::{Disconnect, Push, Reply};
use uuid::Uuid;

pub(crate) use export::{ExportedSession, Header};
use extras::Extras;
pub(crate) use host::{
    Activation, Answer, Call, Host, NotJson, Renewal, Renewed, StatusesRead, Step,
};
use identity::Identity;
use in_flight::InFlight;
pub(crate) use one_way::parse_connect_request;
use packed_time::PackedTime;
use subscriptions::{Subscription, Subscriptions};
use token_stamp::TokenStamp;

use crate::metrics::Count;
use crate::model::{EventKind, Format, with_null_for_binary};
use crate::settings::Settings;

#[derive(Debug)]
pub(crate) struct Session {
    identity: Identity,
    format: Format,
    phase: Phase,
    /// Whether the drain's notice is pending. Publications go on meanwhile, but commands are
    /// discarded.
    draining: bool,
    /// When the login, the next ping or the pong is due.
    due: Instant,
    awaiting_pong: bool,
    /// Whether a pong has been excused, which may still arrive.
    ignores_late_pongs: bool,
    /// When the credentials run out.
    expiry: PackedTime,
    token: TokenStamp,
    /// Whether it has a hold that counts towards its user's limit on connections.
    is_counted: bool,
    /// The credentials came from the backend, so no token describes the connection in full.
    is_from_backend: bool,
    /// Whether the client's SDK is known to match a push's `id` to its subscription.
    reads_channel_ids: bool,
    commands: Limiter,
    subscriptions: Subscriptions,
    /// Boxed, because an idle session has none.
    in_flight: Option<Box<InFlight>>,
    extras: Extras,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Connecting,
    /// The user is known, but `connect` has not been answered.
    Identified,
    /// `connect` got an error. Whatever follows is discarded, until the client leaves.
    Refused,
    Connected,
    Closed,
}

impl Session {
    /// `client` must be random: it also spreads the pings.
    pub(crate) fn new(client: Uuid, format: Format, now: Instant, settings: &Settings) -> Self {
        Self {
            identity: Identity::new(client),
            format,
            phase: Phase::Connecting,
            draining: false,
            due: now + settings.clients.login_timeout,
            awaiting_pong: false,
            ignores_late_pongs: false,
            expiry: PackedTime::NONE,
            token: TokenStamp::NONE,
            is_counted: false,
            is_from_backend: false,
            reads_channel_ids: false,
            commands: Limiter::default(),
            subscriptions: Subscriptions::default(),
            in_flight: None,
            extras: Extras::default(),
        }
    }

    /// Whether the session has subscriptions and no call in flight.
    pub(crate) fn is_only_listening(&self) -> bool {
        !self.has_call() && self.subscriptions.len() > 0
    }

    fn has_call(&self) -> bool {
        self.in_flight.is_some() || self.extras.get().is_some_and(|it| !it.overlapping.is_empty())
    }

    /// Discards every command from now on, because the drain's notice is coming.
    pub(crate) fn stop_commands(&mut self) {
        self.draining = true;
    }

    /// Sends the drain's notice and returns true, unless a call has to be answered first.
    pub(crate) fn drain(&mut self, step: &mut Step) -> bool {
        if self.has_call() {
            self.stop_commands();
            return false;
        }
        self.close(step, Disconnect::shutdown());
        true
    }

    /// Drops a client that has fallen too far behind.
    pub(crate) fn check_queue(&mut self, step: &mut Step) {
        if step.queued > step.settings.clients.max_queue.0 && self.phase != Phase::Closed {
            self.refuse(step, Refusal::new("a client reads too slowly", "clients.max_queue"));
            self.close(step, Disconnect::slow());
        }
    }

    /// Logs a refusal that concerns the whole connection.
    pub(crate) fn refuse(&self, step: &mut Step, refusal: Refusal) {
        self.identity.refuse(step, refusal, "");
    }

    /// Ends the session, and tells the client why.
    pub(crate) fn close(&mut self, step: &mut Step, disconnect: Disconnect) {
        if self.phase != Phase::Closed {
            self.end(step, &disconnect);
            step.host.close(disconnect);
        }
    }

    /// Releases the subscriptions and the login, because the connection is ending. Only the first
    /// cause counts.
    pub(crate) fn end(&mut self, step: &mut Step, cause: &Disconnect) {
        if self.phase != Phase::Closed {
            step.host.count(Count::Disconnect(cause.code));
            let Disconnect { code, reason, .. } = cause;
            self.identity.trace(step, TraceKind::Close, "", format_args!("{code} {reason}"));
            for Subscription { channel, .. } in self.subscriptions.live() {
                let detail =
                    format_args!("the subscription ended with its connection: {code} {reason}");
                self.identity.trace(step, TraceKind::Close, channel, detail);
            }
        }
        let (was_connected, is_moving) =
            (self.phase == Phase::Connected, cause.code == Disconnect::shutdown().code);
        self.release(
            step,
            Phase::Closed,
            if is_moving { LeaveReason::Moving } else { LeaveReason::ForGood },
        );
        if was_connected {
            let kind = EventKind::Disconnect { code: cause.code, reason: cause.reason.clone() };
            self.identity.record(step, kind);
        }
    }

    fn release(&mut self, step: &mut Step, next: Phase, leave_reason: LeaveReason) {
        // The call is cancelled first, so that no join can follow its leave, and no login its
        // logout.
        if let Some(call) = self.in_flight.take().and_then(|it| it.call) {
            step.host.cancel(call);
        }
        self.cancel_overlapping(step);
        self.subscriptions.clear(step, &self.identity, leave_reason);
        self.stop_watching(step);
        self.release_user(step);
        if matches!(self.phase, Phase::Identified | Phase::Connected) {
            step.host.logout(&self.identity.user, self.identity.device(), self.identity.client);
        }
        self.phase = next;
    }

    fn send(&mut self, step: &mut Step, reply: &Reply) {
        if self.phase == Phase::Closed || step.host.send(reply).is_ok() {
            return;
        }
        if step.host.send(&with_null_for_binary(reply.clone())).is_err() {
            self.close(step, Disconnect::inappropriate_protocol());
        }
    }

    fn push(&mut self, step: &mut Step, push: Push) {
        self.send(step, &Reply::default().push(push));
    }
}
