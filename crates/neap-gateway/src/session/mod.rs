//! One client's side of the protocol, as a state machine with no I/O and no clock.
//!
//! A [`Session`] is plain data. Each input comes with a [`Step`], which holds the time and the
//! [`Host`] that carries out the effects. Commands run one at a time, in order: one that needs the
//! engine makes a [`Call`], and the rest wait for [`Session::answered`].

mod connect;
mod dispatch;
mod liveness;
mod publish;
mod subscribe;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use neap_protocol::{Disconnect, Publication, Reply};
use uuid::Uuid;

use crate::refusal::Refusal;
use crate::settings::Settings;

/// What a session can do to the world.
pub(crate) trait Host {
    fn send(&mut self, reply: &Reply);

    /// Tells the client why, after everything sent so far, and closes.
    fn close(&mut self, disconnect: Disconnect);

    /// Starts a call, and reads nothing more until it is answered.
    fn call(&mut self, call: Call);

    /// Begins to offer a channel's publications, and returns the loop's shared copy of its name.
    fn attach(&mut self, channel: &str) -> Arc<str>;

    fn detach(&mut self, channel: &Arc<str>);

    fn refused(&mut self, refusal: Refusal);
}

/// Work that is done off the loop.
#[derive(Debug, PartialEq)]
pub(crate) enum Call {
    Subscribe { channel: Arc<str> },
    Publish { channel: Arc<str>, publication: Publication },
}

/// The surroundings of one input.
pub(crate) struct Step<'a> {
    pub(crate) now: Instant,
    pub(crate) settings: &'a Settings,
    pub(crate) host: &'a mut dyn Host,
}

#[derive(Debug)]
pub(crate) struct Session {
    client: Uuid,
    phase: Phase,
    /// When the login, the next ping or the pong is due.
    due: Instant,
    awaiting_pong: bool,
    subscriptions: Vec<Subscription>,
    /// Boxed, because an idle session has none.
    in_flight: Option<Box<InFlight>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Connecting,
    Connected,
    /// The notice has to wait. Publications go on, but commands are discarded.
    Draining,
    Closed,
}

#[derive(Debug)]
struct Subscription {
    channel: Arc<str>,
}

/// The command that waits for a [`Call`].
#[derive(Debug)]
struct InFlight {
    id: u32,
    command: Waiting,
    /// What followed it in the same message, still encoded, so no more than `max_message`.
    held: Bytes,
}

#[derive(Debug)]
enum Waiting {
    Subscribe(Subscription),
    Publish,
}

impl Session {
    /// `client` must be random: it also spreads the pings.
    pub(crate) fn new(client: Uuid, now: Instant, settings: &Settings) -> Self {
        Self {
            client,
            phase: Phase::Connecting,
            due: now + settings.clients.login_timeout,
            awaiting_pong: false,
            subscriptions: Vec::new(),
            in_flight: None,
        }
    }

    /// Whether the client is to get this channel's publications: only between the replies to its
    /// subscribe and its unsubscribe.
    pub(crate) fn is_subscribed(&self, channel: &str) -> bool {
        self.subscriptions.iter().any(|subscription| *subscription.channel == *channel)
    }

    /// Whether it has subscriptions, and no call that could add to what they are owed.
    pub(crate) fn is_only_listening(&self) -> bool {
        self.in_flight.is_none() && !self.subscriptions.is_empty()
    }

    /// Discards every command from now on, ahead of the notice.
    pub(crate) fn stop_commands(&mut self) {
        self.phase = Phase::Draining;
    }

    /// Sends the notice and returns true, unless a call has to be answered first.
    pub(crate) fn drain(&mut self, step: &mut Step) -> bool {
        if self.in_flight.is_some() {
            self.stop_commands();
            return false;
        }
        self.close(step, Disconnect::shutdown());
        true
    }

    /// Drops a client that has fallen too far behind, given the bytes that wait for it.
    pub(crate) fn check_queue(&mut self, step: &mut Step, queued: usize) {
        if queued > step.settings.clients.max_queue.0 && self.phase != Phase::Closed {
            step.host.refused(Refusal::new("a client reads too slowly", "clients.max_queue"));
            self.close(step, Disconnect::slow());
        }
    }

    /// Lets go of everything, because the connection is ending.
    pub(crate) fn end(&mut self, step: &mut Step) {
        self.phase = Phase::Closed;
        if let Some(in_flight) = self.in_flight.take()
            && let Waiting::Subscribe(subscription) = in_flight.command
        {
            step.host.detach(&subscription.channel);
        }
        for subscription in self.subscriptions.drain(..) {
            step.host.detach(&subscription.channel);
        }
    }

    fn close(&mut self, step: &mut Step, disconnect: Disconnect) {
        if self.phase != Phase::Closed {
            self.end(step);
            step.host.close(disconnect);
        }
    }
}
