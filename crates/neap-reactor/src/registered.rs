//! A source as its owner sees it.

use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd};
use std::rc::Rc;

use crate::selector::{Selector, flag};

/// The owner of one or more [`Registered`] sources, which it tells apart by their keys.
///
/// The reactor never calls a watcher from inside another call, and never for a source that has been
/// dropped. A watcher may register, drop and requeue any source while it is being called.
pub trait Watcher {
    /// The source has new readiness, or was requeued. It is called once in a turn at most, and may
    /// find nothing to do. If it panics, [`close`](Self::close) follows.
    fn ready(self: Rc<Self>, key: u32);

    /// The source must be dropped: the executor is shutting down, or a rebuild could not move it.
    /// This is the last call for that registration.
    fn close(self: Rc<Self>, key: u32);
}

/// A non-blocking I/O object that is registered with this thread's reactor.
///
/// Dropping it deregisters the descriptor and then drops the object. In the other order, a
/// duplicate of the descriptor would keep the registration alive.
#[derive(Debug)]
pub struct Registered<T> {
    // Fields are dropped in this order.
    slot: Slot,
    io: T,
}

impl<T: AsFd> Registered<T> {
    /// Registers `io` for reading and writing. `io` must be in non-blocking mode.
    ///
    /// The source starts out writable, so that a first write need not wait a turn. The watcher is
    /// first called when the kernel reports it ready, which for a connecting socket means that the
    /// attempt has ended.
    ///
    /// Fails, dropping `io`, if the kernel refuses or this thread has no reactor.
    pub fn new(io: T, watcher: Rc<dyn Watcher>, key: u32) -> io::Result<Self> {
        let fd = io.as_fd().as_raw_fd();
        let index = Selector::with(|selector| selector.register(fd, &watcher, key))
            .unwrap_or_else(|| Err(io::Error::other("this thread does not run a neap reactor")))?;
        Ok(Self { slot: Slot { index, _local: PhantomData }, io })
    }
}

impl<T> Registered<T> {
    /// The I/O object. Calls made through it leave the readiness flags as they are.
    pub fn get_ref(&self) -> &T {
        &self.io
    }

    /// Deregisters the object and returns it, still open.
    pub fn into_inner(self) -> T {
        self.io
    }

    /// Has the watcher called in the next turn, after the sources that are waiting already.
    ///
    /// Use it after stopping while the source is still ready, since the kernel will not say so again.
    pub fn requeue(&self) {
        Selector::with(|selector| selector.requeue(self.slot.index));
    }

    /// Whether a read may return data, the end of input or an error.
    pub fn is_readable(&self) -> bool {
        self.slot.has(flag::READABLE)
    }

    /// Whether a write may be taken, or return an error.
    pub fn is_writable(&self) -> bool {
        self.slot.has(flag::WRITABLE)
    }

    /// Whether the peer has ended its output. What it sent before may still be unread.
    pub fn is_read_closed(&self) -> bool {
        self.slot.has(flag::READ_CLOSED)
    }

    /// Whether the kernel has reported that nothing more can be written.
    pub fn is_write_closed(&self) -> bool {
        self.slot.has(flag::WRITE_CLOSED)
    }

    /// Whether the kernel has reported an error. The next read or write returns it.
    pub fn has_error(&self) -> bool {
        self.slot.has(flag::ERROR)
    }

    /// Calls `read` if the source is readable, and fails with `WouldBlock` if not. A `WouldBlock`
    /// from `read` makes it unreadable until the next event.
    pub fn read_with<R>(&self, read: impl FnOnce(&T) -> io::Result<R>) -> io::Result<R> {
        self.attempt(flag::READABLE, read)
    }

    /// The counterpart of [`read_with`](Self::read_with) for writing.
    pub fn write_with<R>(&self, write: impl FnOnce(&T) -> io::Result<R>) -> io::Result<R> {
        self.attempt(flag::WRITABLE, write)
    }

    /// Like [`read_with`](Self::read_with), for one read of up to `capacity` bytes from a byte
    /// stream. A shorter read also makes the source unreadable, which saves the call that would
    /// block, unless a hang-up or error has been reported and is still to be read.
    ///
    /// Use `read_with` where a read can stop short of the queued data: for datagrams, TCP urgent
    /// data, and Unix sockets that carry descriptors.
    pub fn read_stream(
        &self,
        capacity: usize,
        read: impl FnOnce(&T) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let count = self.read_with(read)?;
        if 0 < count && count < capacity {
            self.slot.clear_unless(flag::READABLE, flag::READ_CLOSED | flag::ERROR);
        }
        Ok(count)
    }

    /// Like [`write_with`](Self::write_with), for one write to a byte stream. If fewer than
    /// `offered` bytes are taken, the source is unwritable until the next event.
    ///
    /// `offered` must count only what the system call is given: at most 1,024 slices.
    pub fn write_stream(
        &self,
        offered: usize,
        write: impl FnOnce(&T) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let count = self.write_with(write)?;
        if count < offered {
            self.slot.clear_unless(flag::WRITABLE, flag::WRITE_CLOSED | flag::ERROR);
        }
        Ok(count)
    }

    fn attempt<R>(&self, ready: u8, call: impl FnOnce(&T) -> io::Result<R>) -> io::Result<R> {
        if !self.slot.has(ready) {
            return Err(ErrorKind::WouldBlock.into());
        }
        call(&self.io).inspect_err(|error| {
            if error.kind() == ErrorKind::WouldBlock {
                self.slot.clear_unless(ready, 0);
            }
        })
    }
}

/// Owns an entry of this thread's selector. If it outlives the selector, it has no flags.
#[derive(Debug)]
struct Slot {
    index: u32,
    _local: PhantomData<*const ()>,
}

impl Slot {
    #[inline]
    fn has(&self, flag: u8) -> bool {
        Selector::with(|selector| *selector.flags(self.index) & flag != 0) == Some(true)
    }

    #[inline]
    fn clear_unless(&self, flag: u8, exceptions: u8) {
        Selector::with(|selector| {
            let flags = selector.flags(self.index);
            if *flags & exceptions == 0 {
                *flags &= !flag;
            }
        });
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let _watcher = Selector::with(|selector| selector.deregister(self.index));
    }
}
