//! A connection as a `Stream` and `Sink`. The handler and the async code share two short queues:
//! the handler wakes the task, and the task sends the handler an event.

mod connection;
mod shared;

use std::cell::RefCell;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::{fmt, mem};

use futures::FutureExt;
use futures::future::LocalBoxFuture;

pub use connection::Connection;
use shared::{Flush, QUEUE_MESSAGES, Shared};

use crate::state::Outflow;
use crate::{CloseReason, Context, Drain, Error, Handler, Idle, Result, Stage};

type Task<In, Out> = Box<dyn FnOnce(Connection<In, Out>) -> LocalBoxFuture<'static, Result>>;

/// A [`Handler`] that hands its connection to async code on the same loop, as a [`Connection`].
///
/// Messages outlive the read buffer here, so they are owned: `In` is made [`From`] what stage `S`
/// decodes, and `Out` turns [`Into`] what it encodes. That copy and a task's wake-up are the price
/// over a handler of your own.
///
/// ```
/// use futures::{SinkExt, StreamExt};
/// use neap_channel::{Bridge, Connection, MemoryChannel, Raw};
///
/// let shout = Bridge::run(async |mut connection: Connection<Vec<u8>>| {
///     while let Some(bytes) = connection.next().await {
///         connection.send(bytes?.to_ascii_uppercase()).await?;
///     }
///     Ok(())
/// });
///
/// let mut channel = MemoryChannel::new((Raw, shout));
/// channel.receive("hello");
/// assert_eq!(channel.take_output(), b"HELLO");
/// ```
///
/// # Draining
///
/// A drain ends the stream, drops the messages that have not been taken from it, and resolves
/// [`Connection::draining`]. Sending goes on. The connection closes when the task drops it or
/// closes the sink, and is [busy](Drain::Busy) until then.
///
/// A task that was only waiting, for a message or for the drain, and had sent at least as many
/// messages as it took, is [notified](Drain::Notified) at once and has the grace period to leave.
///
/// A proxy, or any task that must not lose input, [reads through the drain](Self::read_through_drain).
pub struct Bridge<S, In, Out = In> {
    shared: Rc<RefCell<Shared<In, Out>>>,
    task: Option<Task<In, Out>>,
    stage: PhantomData<fn(S)>,
}

impl<S, In: 'static, Out: 'static> Bridge<S, In, Out> {
    /// A handler and its connection, as a client needs them. Sending waits until it is open.
    pub fn new() -> (Self, Connection<In, Out>) {
        let shared = Rc::<RefCell<_>>::default();
        (Self { shared: shared.clone(), task: None, stage: PhantomData }, Connection(shared))
    }

    /// A handler that starts `task` once the handshakes are over, as a server needs it.
    ///
    /// The task runs to its end even if the connection closes first, and a drain waits for it. Its
    /// error closes the connection gracefully, and its panic aborts it.
    pub fn run(task: impl AsyncFnOnce(Connection<In, Out>) -> Result + 'static) -> Self {
        let task: Task<In, Out> =
            Box::new(|connection| async { task(connection).await }.boxed_local());
        Self { shared: Rc::default(), task: Some(task), stage: PhantomData }
    }

    /// Has the stream go on during a drain, so that only the peer ends it.
    ///
    /// The drain still resolves [`Connection::draining`]. The connection is [busy](Drain::Busy) until
    /// the task lets go of it, and is reported as forced if the drain's time runs out first.
    #[must_use]
    pub fn read_through_drain(self) -> Self {
        self.shared.borrow_mut().reads_through_drain = true;
        self
    }
}

impl<S: Stage, In, Out> Bridge<S, In, Out>
where
    In: for<'a> From<S::In<'a>> + 'static,
    Out: for<'a> Into<S::Out<'a>> + 'static,
{
    fn start(&self, task: Task<In, Out>, cx: &mut Context<Self>) {
        let shared = self.shared.clone();
        let running = AssertUnwindSafe(task(Connection(shared.clone()))).catch_unwind();
        cx.detach(async move {
            let failure = match running.await {
                Ok(Ok(())) => return,
                Ok(Err(error)) => CloseReason::Error(error),
                Err(_) => CloseReason::Panicked,
            };
            let mut shared = shared.borrow_mut();
            shared.failure = Some(failure);
            shared.release();
        });
    }

    /// Does whatever the task has asked for since the last time.
    fn serve(&self, cx: &mut Context<Self>) {
        let shared = &mut *self.shared.borrow_mut();
        if let Some(reason) = shared.failure.take_if(|it| matches!(it, CloseReason::Panicked)) {
            cx.wire.state.abort(reason);
        }
        for (kind, interval) in mem::take(&mut shared.timeouts) {
            match kind {
                Some(kind) => cx.set_idle(kind, interval),
                None => cx.set_write_timeout(interval),
            }
        }
        while cx.is_writable()
            && let Some(message) = shared.outgoing.pop_front()
        {
            if let Err(error) = cx.write(message) {
                cx.wire.fail(error);
            }
        }
        if shared.outgoing.is_empty() {
            shared.outgoing.shrink_to_fit();
            if matches!(shared.flush, Flush::Asked) && !cx.is_closing() {
                shared.flush = Flush::Underway(cx.flushed());
            }
            Self::close_if_done(shared, cx);
        } else if shared.released && cx.wire.state.deadline.is_none() {
            // The task has ended, so only a deadline can close a connection whose peer does not
            // read.
            cx.set_deadline(cx.now().checked_add(cx.scope.host.limits.linger));
        }
        if shared.may_resume() {
            shared.paused = false;
            cx.resume();
        }
        shared.writable = cx.is_writable();
        shared.wake_writer();
        if cx.wire.state.outflow == Outflow::Failed {
            // The stream may still have messages that say why.
            shared.sink_closed = true;
            if !matches!(shared.flush, Flush::Done | Flush::Underway(_)) {
                shared.flush = Flush::Lost;
            }
        }
        // `closed` may be a linger time away, and the task need not wait for that.
        if let Some(reason) = cx.wire.state.reason().filter(|_| cx.is_closing()) {
            shared.end(reason);
        }
    }

    fn close_if_done(shared: &mut Shared<In, Out>, cx: &mut Context<Self>) {
        match shared.failure.take() {
            Some(reason) => cx.wire.state.close(reason, cx.wire.now),
            None if shared.released || (shared.sink_closed && shared.is_cut_by_drain()) => {
                cx.close()
            }
            None if shared.sink_closed => cx.close_output(),
            None => {}
        }
    }
}

impl<S: Stage, In, Out> Handler for Bridge<S, In, Out>
where
    In: for<'a> From<S::In<'a>> + 'static,
    Out: for<'a> Into<S::Out<'a>> + 'static,
{
    type Stage = S;
    type Event = ();

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        let mut shared = self.shared.borrow_mut();
        shared.handle = Some(cx.handle());
        (shared.peer, shared.local) = (cx.peer_addr(), cx.local_addr());
        shared.tls = cx.tls().cloned().map(Box::new);
        drop(shared);
        if let Some(task) = self.task.take() {
            self.start(task, cx);
        }
        self.serve(cx);
        Ok(())
    }

    fn read(&mut self, cx: &mut Context<Self>, message: S::In<'_>) -> Result {
        let message = In::from(message);
        let mut shared = self.shared.borrow_mut();
        if !shared.released {
            shared.incoming.push_back(Ok(message));
            shared.wake_reader();
        }
        if shared.incoming.len() >= QUEUE_MESSAGES {
            shared.paused = true;
            cx.pause();
        }
        Ok(())
    }

    fn event(&mut self, cx: &mut Context<Self>, (): ()) -> Result {
        self.shared.borrow_mut().is_handler_notified = false;
        self.serve(cx);
        Ok(())
    }

    fn writability(&mut self, cx: &mut Context<Self>) -> Result {
        self.serve(cx);
        Ok(())
    }

    fn timeout(&mut self, cx: &mut Context<Self>) -> Result {
        let failure = self.shared.borrow_mut().failure.take();
        cx.wire.state.abort(failure.unwrap_or(CloseReason::Lingered));
        Ok(())
    }

    fn idle(&mut self, cx: &mut Context<Self>, kind: Idle, _first: bool) -> Result {
        cx.wire.state.close(CloseReason::Idle(kind), cx.wire.now);
        self.serve(cx);
        Ok(())
    }

    fn end_of_input(&mut self, _: &mut Context<Self>) -> Result {
        let mut shared = self.shared.borrow_mut();
        shared.has_eof = true;
        shared.end_stream(None);
        Ok(())
    }

    /// Output stays open, for the replies to the messages before the bad one.
    fn error(&mut self, cx: &mut Context<Self>, error: Error) -> Result {
        cx.wire.state.fail_input(CloseReason::Error(error.to_string().into()));
        self.shared.borrow_mut().end_stream(Some(error));
        Ok(())
    }

    fn drain(&mut self, cx: &mut Context<Self>) -> Result<Drain> {
        let was_resting = self.shared.borrow_mut().drain();
        if self.shared.borrow().is_cut_by_drain() {
            cx.pause();
        }
        self.serve(cx);
        Ok(if was_resting { Drain::Notified } else { Drain::Busy })
    }

    fn closed(&mut self, _: &mut Context<Self>, reason: &CloseReason) {
        self.shared.borrow_mut().end(reason);
    }
}

/// A bridge that never got a connection must not leave its task waiting.
impl<S, In, Out> Drop for Bridge<S, In, Out> {
    fn drop(&mut self) {
        self.shared.borrow_mut().end(&CloseReason::Aborted);
    }
}

impl<S, In, Out> fmt::Debug for Bridge<S, In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bridge").finish_non_exhaustive()
    }
}
