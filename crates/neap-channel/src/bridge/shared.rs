use std::collections::VecDeque;
use std::mem;
use std::net::SocketAddr;
use std::task::Waker;
use std::time::Duration;

use futures::channel::oneshot;

use crate::{ChannelError, CloseReason, Error, Flushed, Handle, Idle, Result, TlsInfo};

/// The most messages that wait in each direction.
pub(super) const QUEUE_MESSAGES: usize = 16;

/// How far the messages given to the sink have come.
pub(super) enum Flush {
    Done,
    Needed,
    Asked,
    Underway(Flushed),
    Lost,
}

/// What a bridge and its connection both see.
pub(super) struct Shared<In, Out> {
    pub(super) incoming: VecDeque<Result<In>>,
    pub(super) outgoing: VecDeque<Out>,
    pub(super) flush: Flush,
    pub(super) reader: Option<Waker>,
    pub(super) writer: Option<Waker>,
    /// Each is woken by being dropped.
    pub(super) drain_watchers: Vec<oneshot::Sender<()>>,
    pub(super) handle: Option<Handle<()>>,
    pub(super) peer: Option<SocketAddr>,
    pub(super) local: Option<SocketAddr>,
    pub(super) tls: Option<Box<TlsInfo>>,
    /// Changes that the handler has yet to make: idle intervals by kind, and the write timeout.
    pub(super) timeouts: Vec<(Option<Idle>, Option<Duration>)>,
    /// How the task failed, until the handler has acted on it.
    pub(super) failure: Option<CloseReason>,
    /// Why the connection is closing or closed.
    pub(super) ended: Option<CloseReason>,
    /// Messages taken, less those sent since.
    pub(super) unanswered: usize,
    /// The task has taken a message, so it does not only push.
    pub(super) has_read: bool,
    /// An event is on its way to the handler.
    pub(super) is_handler_notified: bool,
    /// The handler has paused because `incoming` was full.
    pub(super) paused: bool,
    pub(super) writable: bool,
    pub(super) stream_ended: bool,
    pub(super) sink_closed: bool,
    pub(super) draining: bool,
    pub(super) reads_through_drain: bool,
    /// The peer has ended its output.
    pub(super) has_eof: bool,
    /// The task has let go of the connection.
    pub(super) released: bool,
}

impl<In, Out> Default for Shared<In, Out> {
    fn default() -> Self {
        Self {
            incoming: VecDeque::new(),
            outgoing: VecDeque::new(),
            flush: Flush::Done,
            reader: None,
            writer: None,
            drain_watchers: Vec::new(),
            handle: None,
            peer: None,
            local: None,
            tls: None,
            timeouts: Vec::new(),
            failure: None,
            ended: None,
            unanswered: 0,
            has_read: false,
            is_handler_notified: false,
            paused: false,
            writable: false,
            stream_ended: false,
            sink_closed: false,
            draining: false,
            reads_through_drain: false,
            has_eof: false,
            released: false,
        }
    }
}

impl<In, Out> Shared<In, Out> {
    /// Sends the handler an event, so that it checks this state. Before there is a handle, `active`
    /// will check it.
    pub(super) fn notify_handler(&mut self) {
        if let Some(handle) = &self.handle
            && !mem::replace(&mut self.is_handler_notified, true)
        {
            // A full mailbox holds other events, and any of them will do.
            _ = handle.send(());
        }
    }

    pub(super) fn wake_reader(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }

    pub(super) fn wake_writer(&mut self) {
        if let Some(writer) = self.writer.take() {
            writer.wake();
        }
    }

    /// Waiting for half the queue keeps a busy connection from reading one message at a time.
    pub(super) fn may_resume(&self) -> bool {
        self.paused && !self.stream_ended && self.incoming.len() <= QUEUE_MESSAGES / 2
    }

    pub(super) fn set_timeout(&mut self, kind: Option<Idle>, interval: Option<Duration>) {
        self.timeouts.retain(|(other, _)| *other != kind);
        self.timeouts.push((kind, interval));
        self.notify_handler();
    }

    pub(super) fn release(&mut self) {
        self.released = true;
        self.incoming.clear();
        self.notify_handler();
    }

    pub(super) fn end_stream(&mut self, error: Option<Error>) {
        if !mem::replace(&mut self.stream_ended, true) {
            self.incoming.extend(error.map(Err));
            self.wake_reader();
        }
    }

    /// Whether a drain has ended the stream.
    pub(super) fn is_cut_by_drain(&self) -> bool {
        self.draining && !self.reads_through_drain
    }

    /// Tells the task of the drain, and says whether the task was idle.
    pub(super) fn drain(&mut self) -> bool {
        let watching = self.drain_watchers.drain(..).any(|watcher| !watcher.is_canceled());
        let waiting = self.reader.is_some() || (watching && !self.has_read);
        self.draining = true;
        if self.reads_through_drain {
            return false;
        }
        self.has_eof &= self.incoming.is_empty();
        self.incoming.clear();
        self.end_stream(None);
        waiting && self.unanswered == 0 && self.outgoing.is_empty()
    }

    pub(super) fn end(&mut self, reason: &CloseReason) {
        if self.ended.is_none() {
            self.ended = Some(reason.duplicate());
            self.end_stream((!reason.is_orderly()).then(|| reason.duplicate().into()));
            self.outgoing.clear();
            self.drain_watchers.clear();
            self.wake_writer();
        }
    }

    /// Why output has failed.
    pub(super) fn write_error(&self) -> Error {
        match &self.ended {
            Some(reason) if !reason.is_orderly() => reason.duplicate().into(),
            _ => ChannelError::Closed.into(),
        }
    }

    pub(super) fn check_sink(&self) -> Result {
        let closed = self.ended.is_some() || self.sink_closed || self.released;
        if closed { Err(self.write_error()) } else { Ok(()) }
    }
}
