use std::fmt;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::pipe::{BUFFER_BYTES, IDLE_BYTES, Output, Shared};
use crate::Peer;

/// The async end of an [`IoBridge`](crate::IoBridge). It is `Send`, so a tokio task can own it.
///
/// | When | Then |
/// |---|---|
/// | 64 KiB wait to be read | the socket is left unread, and TCP slows the peer down |
/// | the connection is [unwritable](neap::Context::is_writable), or 64 KiB wait to be written | a write waits |
/// | it is flushed | nothing happens, since output leaves by itself, as on a `TcpStream` |
/// | it is shut down | the peer gets EOF, and the call ends when the kernel has taken all output |
/// | it is dropped | what was written is sent, and the connection closes gracefully |
/// | a drain comes | reads and writes go on, and [`Peer::draining`] resolves |
///
/// After a shutdown or a drop, a peer that takes no output for 60 s is aborted.
pub struct Io {
    pub(super) shared: Arc<Shared>,
    pub(super) peer: Peer,
}

impl Io {
    /// The other end of the connection.
    pub fn peer(&self) -> &Peer {
        &self.peer
    }
}

impl AsyncRead for Io {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut pipe = self.shared.pipe.lock();
        if pipe.incoming.is_empty() && !pipe.has_eof {
            pipe.check_open()?;
            pipe.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        let (count, is_large) =
            (pipe.incoming.len().min(buffer.remaining()), pipe.incoming.capacity() > IDLE_BYTES);
        buffer.put_slice(&pipe.incoming[..count]);
        pipe.incoming.advance(count);
        if pipe.incoming.is_empty() {
            if is_large {
                pipe.incoming = BytesMut::new();
            }
            if pipe.is_paused {
                self.shared.notify_handler();
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Io {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut pipe = self.shared.pipe.lock();
        pipe.check_open()?;
        if pipe.output != Output::Open {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let before = pipe.outgoing.len();
        if !pipe.is_writable || before == BUFFER_BYTES {
            pipe.writer = Some(cx.waker().clone());
            return Poll::Pending;
        }
        for slice in slices {
            let room = BUFFER_BYTES - pipe.outgoing.len();
            pipe.outgoing.extend_from_slice(&slice[..slice.len().min(room)]);
        }
        self.shared.notify_handler();
        Poll::Ready(Ok(pipe.outgoing.len() - before))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut pipe = self.shared.pipe.lock();
        if pipe.output == Output::Flushed {
            return Poll::Ready(Ok(()));
        }
        pipe.check_open()?;
        pipe.end_output();
        pipe.writer = Some(cx.waker().clone());
        self.shared.notify_handler();
        Poll::Pending
    }
}

impl Drop for Io {
    fn drop(&mut self) {
        let mut pipe = self.shared.pipe.lock();
        pipe.is_released = true;
        pipe.end_output();
        self.shared.notify_handler();
    }
}

impl fmt::Debug for Io {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Io").field("peer", &self.peer.addr()).finish_non_exhaustive()
    }
}
