use std::cell::RefCell;
use std::fmt;
use std::net::SocketAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll};
use std::time::Duration;

use futures::channel::oneshot;
use futures::{FutureExt, Sink, Stream};

use super::shared::{Flush, QUEUE_MESSAGES, Shared};
use crate::{Error, Idle, Result, TlsInfo};

/// The async end of a [`Bridge`](crate::Bridge): a [`Stream`] of `In` and a [`Sink`] of `Out`.
///
/// | When | Then |
/// |---|---|
/// | 16 messages wait to be taken | reading pauses, and TCP slows the peer down |
/// | the connection is [unwritable](crate::Context::is_writable), or 16 messages wait to be written | the sink is not ready |
/// | a flush completes | the kernel has taken every message; `send` waits for that, `feed` does not |
/// | the sink is closed | the peer gets EOF, and the stream goes on |
/// | the peer's EOF or a drain comes | the stream ends, and the sink goes on; [`has_eof`](Self::has_eof) tells which it was |
/// | input cannot be decoded | the stage's error is the stream's last item, and the sink goes on |
/// | a message cannot be encoded | the connection closes with that error |
/// | the connection ends abnormally | its [`CloseReason`](crate::CloseReason) is the sink's error and, unless it had ended, the stream's last item |
/// | it is dropped | what the sink accepted is sent, and the connection closes gracefully |
pub struct Connection<In, Out = In>(pub(super) Rc<RefCell<Shared<In, Out>>>);

impl<In, Out> Connection<In, Out> {
    /// The peer's address, once the connection is open and unless the transport has none.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.0.borrow().peer
    }

    /// This side's address, in the same way.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.0.borrow().local
    }

    /// What the TLS handshake established, if there has been one.
    pub fn tls(&self) -> Option<TlsInfo> {
        self.0.borrow().tls.as_deref().cloned()
    }

    /// Closes the connection after `interval` of this `kind` of silence. See
    /// [`Context::set_idle`](crate::Context::set_idle).
    pub fn set_idle(&mut self, kind: Idle, interval: impl Into<Option<Duration>>) {
        self.0.borrow_mut().set_timeout(Some(kind), interval.into());
    }

    /// See [`Context::set_write_timeout`](crate::Context::set_write_timeout).
    pub fn set_write_timeout(&mut self, timeout: impl Into<Option<Duration>>) {
        self.0.borrow_mut().set_timeout(None, timeout.into());
    }

    /// Whether the stream has had, or holds, all that the peer will send. If the stream has ended and
    /// this is false, it was cut short by a drain or a close.
    pub fn has_eof(&self) -> bool {
        self.0.borrow().has_eof
    }

    /// Whether a drain has reached this connection.
    pub fn is_draining(&self) -> bool {
        self.0.borrow().draining
    }

    /// Resolves when a drain reaches this connection or the connection ends: the time for code that
    /// only sends to finish. It does not borrow the connection.
    pub fn draining(&self) -> impl Future<Output = ()> + Unpin + use<In, Out> {
        let (watcher, drained) = oneshot::channel();
        let mut shared = self.0.borrow_mut();
        if !shared.draining && shared.ended.is_none() {
            shared.drain_watchers.retain(|watcher| !watcher.is_canceled());
            shared.drain_watchers.push(watcher);
        }
        drained.map(drop)
    }
}

impl<In, Out> Stream for Connection<In, Out> {
    type Item = Result<In>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Result<In>>> {
        let mut shared = self.0.borrow_mut();
        let item = shared.incoming.pop_front();
        if item.is_some() {
            shared.has_read = true;
            shared.unanswered += 1;
            if shared.may_resume() {
                shared.notify_handler();
            }
        } else if !shared.stream_ended {
            // An idle connection owns no buffer.
            shared.incoming.shrink_to_fit();
            shared.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(item)
    }
}

impl<In, Out> Sink<Out> for Connection<In, Out> {
    type Error = Error;

    fn poll_ready(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result> {
        let mut shared = self.0.borrow_mut();
        shared.check_sink()?;
        if shared.writable && shared.outgoing.len() < QUEUE_MESSAGES {
            return Poll::Ready(Ok(()));
        }
        shared.writer = Some(cx.waker().clone());
        Poll::Pending
    }

    fn start_send(self: Pin<&mut Self>, message: Out) -> Result {
        let mut shared = self.0.borrow_mut();
        shared.check_sink()?;
        shared.outgoing.push_back(message);
        shared.unanswered = shared.unanswered.saturating_sub(1);
        shared.flush = Flush::Needed;
        shared.notify_handler();
        Ok(())
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result> {
        let shared = &mut *self.0.borrow_mut();
        match &mut shared.flush {
            Flush::Done => return Poll::Ready(Ok(())),
            Flush::Underway(flushed) => match flushed.poll_unpin(cx) {
                Poll::Pending => return Poll::Pending,
                Poll::Ready(Ok(())) => {
                    shared.flush = Flush::Done;
                    return Poll::Ready(Ok(()));
                }
                Poll::Ready(Err(_)) => shared.flush = Flush::Lost,
            },
            Flush::Needed => {
                shared.flush = Flush::Asked;
                shared.notify_handler();
            }
            Flush::Asked | Flush::Lost => {}
        }
        if shared.ended.is_some() || matches!(shared.flush, Flush::Lost) {
            return Poll::Ready(Err(shared.write_error()));
        }
        shared.writer = Some(cx.waker().clone());
        Poll::Pending
    }

    fn poll_close(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Result> {
        let mut shared = self.0.borrow_mut();
        if !shared.sink_closed {
            shared.sink_closed = true;
            shared.notify_handler();
        }
        drop(shared);
        self.poll_flush(cx)
    }
}

impl<In, Out> Drop for Connection<In, Out> {
    fn drop(&mut self) {
        self.0.borrow_mut().release();
    }
}

impl<In, Out> fmt::Debug for Connection<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("peer", &self.peer_addr()).finish_non_exhaustive()
    }
}
