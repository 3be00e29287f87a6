use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{self, Poll, Waker};
use std::time::Duration;

use neap::{CloseReason, Context, Drain, Flushed, Handler, Raw, Result};

use super::Io;
use super::pipe::{BUFFER_BYTES, IDLE_BYTES, Output, Pipe, Shared};
use crate::Peer;

/// How long the peer may take none of the last output.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(60);

/// A [`Handler`] that hands its connection to async code, as an [`Io`]. Byte stages such as TLS can
/// go before it: `(tls, Raw, bridge)`.
///
/// ```
/// use neap::MemoryChannel;
/// use neap_tokio::IoBridge;
///
/// let echo = IoBridge::run(async |io| {
///     let (mut reader, mut writer) = tokio::io::split(io);
///     tokio::io::copy(&mut reader, &mut writer).await?;
///     Ok(())
/// });
///
/// let mut channel = MemoryChannel::new(echo);
/// channel.receive("hello");
/// assert_eq!(channel.take_output(), b"hello");
/// ```
///
/// A drain only resolves [`Peer::draining`]. The connection is [finishing](Drain::Finishing) until
/// its `Io` is dropped, and is reported as forced if the drain's time runs out first.
pub struct IoBridge {
    shared: Arc<Shared>,
    peer: Peer,
    /// The handler polls it, so that a reply leaves in the round that read the request.
    task: Option<Pin<Box<dyn Future<Output = Result>>>>,
    waker: Waker,
    last_flush: Option<Flushed>,
}

impl IoBridge {
    /// A handler and its stream, as a client needs them. Writing waits until it is open.
    pub fn new() -> (Self, Io) {
        let (shared, peer) = (Arc::<Shared>::default(), Peer::new());
        let io = Io { shared: shared.clone(), peer: peer.clone() };
        (Self { waker: shared.clone().into(), shared, peer, task: None, last_flush: None }, io)
    }

    /// A handler that starts `task` once the handshakes are over, as a server needs it.
    ///
    /// The task runs to its end even if the connection closes first, and a drain waits for it. Its
    /// error closes the connection gracefully, and its panic aborts it.
    pub fn run(task: impl AsyncFnOnce(Io) -> Result + 'static) -> Self {
        let (mut this, io) = Self::new();
        this.task = Some(Box::pin(async { task(io).await }));
        this
    }

    /// Polls the task if it was woken, and does whatever the stream has asked for.
    fn serve(&mut self, cx: &mut Context<Self>) -> Result {
        self.shared.is_notified.store(true, SeqCst);
        let outcome = self.poll_task();
        self.shared.is_notified.store(false, SeqCst);

        let Self { shared, waker, last_flush, .. } = self;
        let mut pipe = shared.pipe.lock();
        move_bytes(&mut pipe, cx);
        if pipe.output != Output::Open {
            finish_output(&mut pipe, last_flush, waker, cx);
        }
        if shared.is_task_woken.load(SeqCst) {
            shared.notify_handler();
        }
        outcome
    }

    fn poll_task(&mut self) -> Result {
        // It is taken out, so that a task that panics is dropped.
        if self.shared.is_task_woken.swap(false, SeqCst)
            && let Some(mut task) = self.task.take()
        {
            match task.as_mut().poll(&mut task::Context::from_waker(&self.waker)) {
                Poll::Ready(outcome) => return outcome,
                Poll::Pending => self.task = Some(task),
            }
        }
        Ok(())
    }

    fn wake_task_and_serve(&mut self, cx: &mut Context<Self>) -> Result {
        self.shared.is_task_woken.store(true, SeqCst);
        self.serve(cx)
    }
}

fn move_bytes(pipe: &mut Pipe, cx: &mut Context<IoBridge>) {
    if !pipe.outgoing.is_empty() {
        // After a failed write the connection ends, and the stream gets the reason then.
        _ = cx.write(&pipe.outgoing);
        pipe.outgoing.clear();
        if pipe.outgoing.capacity() > IDLE_BYTES {
            pipe.outgoing = Vec::new();
        }
    }
    pipe.is_writable = cx.is_writable();
    if pipe.is_writable {
        pipe.wake_writer();
    }
    if pipe.is_paused && (pipe.incoming.is_empty() || pipe.is_released) {
        pipe.is_paused = false;
        cx.resume();
    }
}

/// Closes only when the kernel has all output, since a close gives a slow reader just seconds.
fn finish_output(
    pipe: &mut Pipe,
    last_flush: &mut Option<Flushed>,
    waker: &Waker,
    cx: &mut Context<IoBridge>,
) {
    if pipe.output == Output::Ending {
        pipe.output = Output::Flushing;
        *last_flush = Some(cx.flushed());
        cx.set_write_timeout(LAST_WRITE_TIMEOUT);
        cx.close_output();
    }
    if let Some(flushed) = last_flush
        && let Poll::Ready(outcome) = Pin::new(flushed).poll(&mut task::Context::from_waker(waker))
    {
        *last_flush = None;
        if outcome.is_ok() {
            pipe.output = Output::Flushed;
            pipe.wake_writer();
        }
    }
    if pipe.is_released && last_flush.is_none() {
        cx.close();
    }
}

impl Handler for IoBridge {
    type Stage = Raw;
    type Event = ();

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        self.peer.mark_open(cx);
        self.shared.handle.get_or_init(|| cx.handle());
        self.shared.pipe.lock().is_writable = true;
        self.wake_task_and_serve(cx)
    }

    fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
        // `read_complete` follows, so waking the task needs no event.
        self.shared.is_notified.store(true, SeqCst);
        let mut pipe = self.shared.pipe.lock();
        if !pipe.is_released {
            pipe.incoming.extend_from_slice(bytes);
            pipe.wake_reader();
            if pipe.incoming.len() >= BUFFER_BYTES {
                pipe.is_paused = true;
                cx.pause();
            }
        }
        Ok(())
    }

    fn read_complete(&mut self, cx: &mut Context<Self>) -> Result {
        self.serve(cx)
    }

    fn event(&mut self, cx: &mut Context<Self>, (): ()) -> Result {
        self.serve(cx)
    }

    fn writability(&mut self, cx: &mut Context<Self>) -> Result {
        self.serve(cx)
    }

    fn end_of_input(&mut self, _: &mut Context<Self>) -> Result {
        let mut pipe = self.shared.pipe.lock();
        pipe.has_eof = true;
        pipe.wake_reader();
        Ok(())
    }

    fn drain(&mut self, cx: &mut Context<Self>) -> Result<Drain> {
        self.peer.mark_draining();
        self.wake_task_and_serve(cx)?;
        Ok(Drain::Finishing)
    }

    fn closed(&mut self, cx: &mut Context<Self>, reason: &CloseReason) {
        self.shared.pipe.lock().close(reason);
        self.peer.mark_closed();
        let has_started = self.shared.handle.get().is_some();
        if let Some(task) = self.task.take().filter(|_| has_started) {
            cx.detach(async { _ = task.await });
        }
    }
}

/// A bridge that never got a connection must not leave its stream waiting.
impl Drop for IoBridge {
    fn drop(&mut self) {
        self.shared.pipe.lock().close(&CloseReason::Aborted);
        self.peer.mark_closed();
    }
}

impl fmt::Debug for IoBridge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IoBridge").finish_non_exhaustive()
    }
}
