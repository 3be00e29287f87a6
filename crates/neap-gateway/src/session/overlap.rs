//! With `clients.concurrency`, commands that leave the session as it was need not hold up later ones.
//!
//! The commands for one channel keep their order, and so do all RPCs, which count as one channel
//! with an empty name.

use futures::future::AbortHandle;
use neap_protocol::{Command, Reply};

use super::in_flight::{CommandError, Outcome, Waiting};
use super::{Answer, Phase, Session, Step};

/// The commands that are under way, oldest first. The first of each channel has a call.
#[derive(Debug, Default)]
pub(super) struct Overlapping(Vec<Entry>);

impl Overlapping {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Debug)]
struct Entry {
    channel: String,
    id: u32,
    state: State,
}

#[derive(Debug)]
enum State {
    Calling(Box<Waiting>, AbortHandle),
    Queued(Box<Command>),
}

/// When a command that has been read may run.
pub(super) enum Turn {
    /// Now, and later commands wait for it.
    Now,
    /// Beside the commands of other channels than this one.
    Overlapping(String),
    /// Once an overlapping command has ended. Later commands wait behind it.
    Later,
}

impl Session {
    pub(super) fn turn_of(&self, step: &Step, command: &Command) -> Turn {
        let limit = step.settings.clients.concurrency;
        if limit == 1 || self.phase != Phase::Connected || command.id == 0 {
            return Turn::Now;
        }
        let entries = self.extras.get().map_or(&[][..], |it| &it.overlapping.0);
        // The arms are in the order in which `execute` picks one request of a command.
        let (channel, may_overlap) = match command {
            _ if entries.len() >= limit => return Turn::Later,
            Command { send: Some(_), .. } => return Turn::Now,
            Command { unsubscribe: Some(it), .. } => (&*it.channel, false),
            Command { refresh: Some(_), .. } => return Turn::Now,
            Command { subscribe: Some(it), .. } => (&*it.channel, false),
            Command { publish: Some(it), .. } => (&*it.channel, true),
            Command { presence: Some(it), .. } => (&*it.channel, true),
            Command { presence_stats: Some(it), .. } => (&*it.channel, true),
            Command { history: Some(it), .. } => (&*it.channel, true),
            Command { rpc: Some(_), .. } => ("", true),
            _ => return Turn::Now,
        };
        match may_overlap {
            true => Turn::Overlapping(channel.into()),
            false if entries.iter().any(|entry| entry.channel == channel) => Turn::Later,
            false => Turn::Now,
        }
    }

    pub(super) fn overlap(&mut self, step: &mut Step, channel: String, command: Command) {
        let (id, state) = (command.id, State::Queued(command.into()));
        let entries = &mut self.extras.get_or_insert().overlapping.0;
        let is_first = entries.iter().all(|entry| entry.channel != channel);
        entries.push(Entry { channel: channel.clone(), id, state });
        if is_first {
            self.advance(step, &channel, None);
        }
    }

    /// Resumes the overlapping command of `channel`, and then whatever has waited for it.
    pub(crate) fn overlapping_answered(&mut self, step: &mut Step, channel: &str, answer: Answer) {
        self.advance(step, channel, Some(answer));
        if self.in_flight.as_ref().is_some_and(|it| matches!(it.waiting, Waiting::Turn)) {
            self.go_on(step, None);
        }
    }

    /// A client that has gone must not go on holding the backend's permits.
    pub(super) fn cancel_overlapping(&mut self, step: &mut Step) {
        for Entry { state, .. } in
            self.extras.get_mut().into_iter().flat_map(|it| it.overlapping.0.drain(..))
        {
            if let State::Calling(_, call) = state {
                step.host.cancel(call);
            }
        }
    }

    /// Runs the channel's commands until one has to wait. `answer` is for the first of them.
    fn advance(&mut self, step: &mut Step, channel: &str, mut answer: Option<Answer>) {
        while let Some(Overlapping(entries)) = self.extras.get_mut().map(|it| &mut it.overlapping)
            && let Some(index) = entries.iter().position(|entry| entry.channel == channel)
        {
            let Entry { channel, id, state } = entries.remove(index);
            let outcome = match (state, answer.take()) {
                (State::Calling(waiting, _), Some(answer)) => self.resume(step, *waiting, answer),
                (State::Queued(command), _) if !self.draining => self.execute(step, *command),
                _ => Ok(Outcome::NoReply),
            };
            match outcome {
                Ok(Outcome::Wait(waiting, call)) => {
                    let call = step.host.call_overlapping(
                        channel.clone(),
                        call,
                        self.identity.about(&channel),
                    );
                    let entry = Entry { channel, id, state: State::Calling(waiting.into(), call) };
                    return self.extras.get_or_insert().overlapping.0.insert(index, entry);
                }
                // The usual handling of an error would also abandon a subscribe that is in flight.
                Err(CommandError::Reply(denied)) => {
                    let error = self.report(step, &channel, denied);
                    self.send(step, &Reply::default().id(id).error(error));
                }
                outcome => self.conclude(step, id, channel, outcome),
            }
        }
        self.extras.shrink();
    }
}
