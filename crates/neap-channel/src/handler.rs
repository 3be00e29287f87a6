use std::time::Instant;

use crate::{CloseReason, Context, Error, Idle, Result, Stage};

/// The messages that handler `H` reads.
pub type Incoming<'a, H> = <<H as Handler>::Stage as Stage>::In<'a>;

/// The messages that handler `H` writes.
pub type Outgoing<'a, H> = <<H as Handler>::Stage as Stage>::Out<'a>;

/// The application's end of one connection.
///
/// It lives on one loop, so it need not be `Send`, and no callback starts while another is running.
/// An error from a callback closes the connection gracefully, and a panic aborts it. Once the
/// connection is closing, only [`closed`](Self::closed) follows.
pub trait Handler: Sized + 'static {
    /// The stage next to it, which decides what it reads and writes. [`Raw`](crate::Raw) gives
    /// plain bytes.
    type Stage: Stage;

    /// What others send it through a [`Handle`](crate::Handle) or [`Group`](crate::Group), and what
    /// its futures yield.
    type Event: Send + 'static;

    /// A message has arrived.
    fn read(&mut self, cx: &mut Context<Self>, message: Incoming<'_, Self>) -> Result;

    /// The connection is open, and every stage has finished its handshake.
    fn active(&mut self, _cx: &mut Context<Self>) -> Result {
        Ok(())
    }

    /// The messages that arrived together have all been read.
    fn read_complete(&mut self, _cx: &mut Context<Self>) -> Result {
        Ok(())
    }

    /// An event has arrived. Events keep coming while reading is paused.
    fn event(&mut self, _cx: &mut Context<Self>, _event: Self::Event) -> Result {
        Ok(())
    }

    /// [`Context::is_writable`] has changed. This comes before the next message is read.
    fn writability(&mut self, _cx: &mut Context<Self>) -> Result {
        Ok(())
    }

    /// The deadline from [`Context::set_deadline`] has passed, and is cleared. The default closes
    /// the connection.
    fn timeout(&mut self, cx: &mut Context<Self>) -> Result {
        cx.close();
        Ok(())
    }

    /// An interval from [`Context::set_idle`] has passed in silence. It comes again after each
    /// further one, and `first` marks the first since there was activity.
    ///
    /// The default closes the connection. A close from here reports [`CloseReason::Idle`].
    ///
    /// ```
    /// use std::time::Duration;
    /// use neap_channel::{Context, Handler, Idle, MemoryChannel, Raw, Result};
    ///
    /// struct Heartbeat;
    ///
    /// impl Handler for Heartbeat {
    ///     type Stage = Raw;
    ///     type Event = ();
    ///
    ///     fn active(&mut self, cx: &mut Context<Self>) -> Result {
    ///         cx.set_idle(Idle::Reader, Duration::from_secs(30));
    ///         Ok(())
    ///     }
    ///
    ///     fn idle(&mut self, cx: &mut Context<Self>, _kind: Idle, first: bool) -> Result {
    ///         if first {
    ///             return cx.write("ping");
    ///         }
    ///         cx.close();
    ///         Ok(())
    ///     }
    ///
    ///     fn read(&mut self, _: &mut Context<Self>, _: &[u8]) -> Result {
    ///         Ok(())
    ///     }
    /// }
    ///
    /// let mut channel = MemoryChannel::new(Heartbeat);
    /// channel.advance(Duration::from_secs(60));
    /// assert_eq!(channel.take_output(), b"ping");
    /// assert_eq!(channel.closing_reason().unwrap().label(), "reader_idle");
    /// ```
    fn idle(&mut self, cx: &mut Context<Self>, _kind: Idle, _first: bool) -> Result {
        cx.close();
        Ok(())
    }

    /// The peer will send nothing more. The default closes the connection; override it to go on
    /// writing to a half-closed one.
    fn end_of_input(&mut self, cx: &mut Context<Self>) -> Result {
        cx.close();
        Ok(())
    }

    /// Its stage could not decode the input. Return `Ok` to carry on with what follows.
    fn error(&mut self, _cx: &mut Context<Self>, error: Error) -> Result {
        Err(error)
    }

    /// It is this connection's turn to leave: tell the peer to connect again. The server is stopping
    /// or shedding connections, or this one has reached its maximum age.
    ///
    /// The default reads no further, and closes gracefully once nothing is awaited.
    fn drain(&mut self, cx: &mut Context<Self>) -> Result<Drain> {
        if cx.is_awaiting() {
            cx.pause();
            return Ok(Drain::Busy);
        }
        cx.close();
        Ok(Drain::Notified)
    }

    /// An event is about to arrive, as for many other connections. This is only for speed, and may
    /// not be called at all.
    ///
    /// If [`event`](Self::event) needs memory that the handler keeps behind a pointer, read a little of
    /// it here, through [`black_box`](std::hint::black_box). The cache misses of several connections
    /// then overlap.
    fn prefetch(&self) {}

    /// Another process is taking over: give what it needs to make this handler again. With the
    /// default, `None`, the connection stays and is drained.
    ///
    /// The hand-over may yet fail. If it succeeds, this handler is dropped without
    /// [`closed`](Self::closed). `now` is for turning instants into durations.
    fn export(&self, _now: Instant) -> Option<Vec<u8>> {
        None
    }

    /// The connection has come from another process, where its handler was active already. This is
    /// called in place of [`active`](Self::active), and is the place to join groups again.
    ///
    /// No loop reads, delivers events or runs timers until this has returned for every connection,
    /// so it must not wait for another loop. A [broadcast](crate::Group::broadcast) from here also
    /// reaches the connections that join the group in their own `imported` later.
    ///
    /// As after an [upgrade](Context::upgrade), no deadline, idle interval or pause is set.
    fn imported(&mut self, _cx: &mut Context<Self>) -> Result {
        Ok(())
    }

    /// The connection has ended. This comes exactly once, even if a handshake failed before
    /// [`active`](Self::active). Writes fail, but [`Context::detach`] still works.
    fn closed(&mut self, _cx: &mut Context<Self>, _reason: &CloseReason) {}
}

/// A handler's answer to [`Handler::drain`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Drain {
    /// The peer has been told. The connection is aborted if it outlasts the grace period.
    Notified,
    /// Work is in flight. The handler starts no more, and is asked again later.
    Busy,
    /// The peer has been told, and work in flight is being finished. It counts against the pace as a
    /// notice does, but has no grace period. The connection is aborted near the drain's deadline.
    Finishing,
}
