use std::io::{self, ErrorKind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};

use bytes::BytesMut;
use neap::{CloseReason, Handle};
use parking_lot::Mutex;

/// With this many bytes in a buffer, its producer waits.
pub(super) const BUFFER_BYTES: usize = 64 * 1024;

/// An empty buffer that has grown beyond this is freed.
pub(super) const IDLE_BYTES: usize = 4 * 1024;

/// What a bridge and its stream both see. It is also the waker of the bridge's task.
#[derive(Debug, Default)]
pub(super) struct Shared {
    pub(super) pipe: Mutex<Pipe>,
    pub(super) handle: OnceLock<Handle<()>>,
    /// The handler is about to look at the pipe, and needs no event for that.
    pub(super) is_notified: AtomicBool,
    pub(super) is_task_woken: AtomicBool,
}

impl Shared {
    /// Has the handler look at the pipe. Before there is a handle, `active` will do that.
    pub(super) fn notify_handler(&self) {
        if let Some(handle) = self.handle.get()
            && !self.is_notified.swap(true, SeqCst)
        {
            // A full mailbox holds other events, and any of them will do.
            _ = handle.send(());
        }
    }
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_task_woken.store(true, SeqCst);
        self.notify_handler();
    }
}

#[derive(Debug, Default)]
pub(super) struct Pipe {
    pub(super) incoming: BytesMut,
    pub(super) outgoing: Vec<u8>,
    pub(super) reader: Option<Waker>,
    pub(super) writer: Option<Waker>,
    pub(super) output: Output,
    /// The handler has paused because `incoming` was full.
    pub(super) is_paused: bool,
    pub(super) is_writable: bool,
    pub(super) has_eof: bool,
    /// The stream has been dropped.
    pub(super) is_released: bool,
    /// The kind and the text of the error that the stream gives, once the connection has ended.
    pub(super) end: Option<(ErrorKind, String)>,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(super) enum Output {
    #[default]
    Open,
    /// The stream has finished writing, and the handler has yet to act on that.
    Ending,
    /// The kernel has yet to take the last bytes.
    Flushing,
    Flushed,
}

impl Pipe {
    pub(super) fn wake_reader(&mut self) {
        self.reader.take().into_iter().for_each(Waker::wake);
    }

    pub(super) fn wake_writer(&mut self) {
        self.writer.take().into_iter().for_each(Waker::wake);
    }

    pub(super) fn end_output(&mut self) {
        if self.output == Output::Open {
            self.output = Output::Ending;
        }
    }

    pub(super) fn close(&mut self, reason: &CloseReason) {
        let kind = match reason {
            CloseReason::Io(error) => error.kind(),
            _ if reason.is_orderly() => ErrorKind::BrokenPipe,
            _ => ErrorKind::ConnectionAborted,
        };
        self.end.get_or_insert_with(|| (kind, format!("the connection has ended: {reason}")));
        if reason.is_orderly() && self.output == Output::Flushing {
            self.output = Output::Flushed;
        }
        self.wake_reader();
        self.wake_writer();
    }

    pub(super) fn check_open(&self) -> io::Result<()> {
        self.end.clone().map_or(Ok(()), |(kind, text)| Err(io::Error::new(kind, text)))
    }
}
