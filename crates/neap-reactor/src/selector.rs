//! The kernel's selector, with the table of registrations that can rebuild it.
//!
//! No watcher is called or dropped while the selector is borrowed, since it may call back.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Poll, Token, Waker};
use slab::Slab;

use crate::Watcher;
use crate::reactor::Shared;
use crate::stats::count;

thread_local! {
    pub(crate) static CURRENT: RefCell<Option<Selector>> = const { RefCell::new(None) };
}

pub(crate) const WAKER: Token = Token(usize::MAX);

pub(crate) mod flag {
    pub(crate) const READABLE: u8 = 1;
    pub(crate) const WRITABLE: u8 = 1 << 1;
    pub(crate) const READ_CLOSED: u8 = 1 << 2;
    pub(crate) const WRITE_CLOSED: u8 = 1 << 3;
    pub(crate) const ERROR: u8 = 1 << 4;
    /// It is in the ready list.
    pub(super) const QUEUED: u8 = 1 << 5;
    /// The watcher's `close` is still to be called.
    pub(super) const CLOSE_SCHEDULED: u8 = 1 << 6;
    /// The watcher's `close` has been called.
    pub(super) const CLOSE_CALLED: u8 = 1 << 7;
}

pub(crate) struct Selector {
    pub(crate) poll: Poll,
    pub(crate) shared: Arc<Shared>,
    sources: Slab<Source>,
    /// Sources whose watchers are due a call. Tokens of those dropped since are skipped.
    ready: VecDeque<Token>,
    generation: u32,
}

struct Source {
    watcher: Rc<dyn Watcher>,
    key: u32,
    fd: RawFd,
    generation: u32,
    flags: u8,
}

const _: () = assert!(size_of::<Option<Source>>() == 32);
const _: () = assert!(usize::BITS == 64, "a token holds a 32-bit slot and a 32-bit generation");

/// A pending call of a watcher.
pub(crate) struct Call {
    pub(crate) watcher: Rc<dyn Watcher>,
    pub(crate) key: u32,
    pub(crate) token: Token,
    pub(crate) close: bool,
}

impl Selector {
    pub(crate) fn new(poll: Poll, shared: Arc<Shared>) -> Self {
        Self { poll, shared, sources: Slab::new(), ready: VecDeque::new(), generation: 0 }
    }

    /// Uses this thread's selector, if it has one.
    #[inline]
    pub(crate) fn with<R>(f: impl FnOnce(&mut Self) -> R) -> Option<R> {
        CURRENT.try_with(|current| current.borrow_mut().as_mut().map(f)).ok().flatten()
    }

    pub(crate) fn register(
        &mut self,
        fd: RawFd,
        watcher: &Rc<dyn Watcher>,
        key: u32,
    ) -> io::Result<u32> {
        self.generation = self.generation.wrapping_add(1);
        let generation = self.generation;
        let slot = self.sources.vacant_key();
        let source =
            Source { watcher: watcher.clone(), key, fd, generation, flags: flag::WRITABLE };
        source.add_to(&self.poll, slot)?;
        self.sources.insert(source);
        self.shared.counters.registered.store(self.sources.len(), Relaxed);
        // There are no more slots than descriptors, which are 32-bit numbers.
        Ok(slot as u32)
    }

    /// Returns the watcher, for the caller to drop.
    pub(crate) fn deregister(&mut self, slot: u32) -> Rc<dyn Watcher> {
        let source = self.sources.remove(slot as usize);
        self.shared.counters.registered.store(self.sources.len(), Relaxed);
        // If this fails, the entry's token is dead, and its events lead to a rebuild.
        _ = self.poll.registry().deregister(&mut SourceFd(&source.fd));
        source.watcher
    }

    #[inline]
    pub(crate) fn flags(&mut self, slot: u32) -> &mut u8 {
        &mut self.sources[slot as usize].flags
    }

    pub(crate) fn requeue(&mut self, slot: u32) {
        let slot = slot as usize;
        self.raise(self.sources[slot].token(slot), 0);
    }

    /// Records an event, and returns whether its source is still registered.
    pub(crate) fn record(&mut self, event: &Event) -> bool {
        // After a hang-up or an error, the call that reports it does not block.
        let facts = [
            (event.is_readable(), flag::READABLE),
            (event.is_writable(), flag::WRITABLE),
            (event.is_read_closed(), flag::READ_CLOSED | flag::READABLE),
            (event.is_write_closed(), flag::WRITE_CLOSED | flag::WRITABLE),
            (event.is_error(), flag::ERROR | flag::READABLE | flag::WRITABLE),
        ];
        let flags = facts.iter().filter(|(holds, _)| *holds).fold(0, |all, (_, flags)| all | flags);
        self.raise(event.token(), flags)
    }

    pub(crate) fn schedule_close(&mut self, token: Token) {
        self.raise(token, flag::CLOSE_SCHEDULED);
    }

    pub(crate) fn schedule_close_all(&mut self) {
        let tokens: Vec<_> = self.sources.iter().map(|(slot, source)| source.token(slot)).collect();
        tokens.into_iter().for_each(|token| self.schedule_close(token));
    }

    pub(crate) fn ready_len(&self) -> usize {
        self.ready.len()
    }

    /// Takes the head of the ready list, and returns its call if one is still due.
    pub(crate) fn next_call(&mut self) -> Option<Call> {
        let token = self.ready.pop_front()?;
        let source = self.source(token)?;
        let close = source.flags & flag::CLOSE_SCHEDULED != 0;
        source.flags &= !flag::QUEUED;
        if close {
            source.flags |= flag::CLOSE_CALLED;
        }
        Some(Call { watcher: source.watcher.clone(), key: source.key, token, close })
    }

    /// Sets `flags` and queues the source, if `token` is live.
    fn raise(&mut self, token: Token, flags: u8) -> bool {
        let Some(source) = self.source(token) else { return false };
        let skip = source.flags & (flag::QUEUED | flag::CLOSE_CALLED) != 0;
        source.flags |= flags | flag::QUEUED;
        if !skip {
            self.ready.push_back(token);
        }
        true
    }

    fn source(&mut self, token: Token) -> Option<&mut Source> {
        let slot = token.0 & u32::MAX as usize;
        self.sources.get_mut(slot).filter(|source| source.token(slot) == token)
    }

    pub(crate) fn rebuild(&mut self, cause: &str) -> io::Result<()> {
        let result = self.replace_poll();
        let counters = &self.shared.counters;
        match &result {
            Ok(()) => {
                count(&counters.rebuilds, 1);
                tracing::warn!(cause, sources = self.sources.len(), "rebuilt the selector");
            }
            Err(error) => {
                count(&counters.failed_rebuilds, 1);
                tracing::warn!(cause, %error, "cannot rebuild the selector; keeping the old one");
            }
        }
        result
    }

    /// Fills a new selector before giving up the old one. No readiness is lost: the flags and the
    /// ready list stay, and the kernel reports each source's present state when it is added.
    fn replace_poll(&mut self) -> io::Result<()> {
        let (poll, waker) = open()?;
        let mut lost = Vec::new();
        for (slot, source) in &self.sources {
            match source.add_to(&poll, slot) {
                Ok(()) => {}
                Err(error) if is_shortage(&error) => return Err(error),
                Err(_) => lost.push(source.token(slot)),
            }
        }
        *self.shared.waker.lock() = waker;
        self.poll = poll;
        lost.into_iter().for_each(|token| self.schedule_close(token));
        Ok(())
    }
}

impl Source {
    fn token(&self, slot: usize) -> Token {
        Token((self.generation as usize) << 32 | slot)
    }

    fn add_to(&self, poll: &Poll, slot: usize) -> io::Result<()> {
        let interest = Interest::READABLE | Interest::WRITABLE;
        poll.registry().register(&mut SourceFd(&self.fd), self.token(slot), interest)
    }
}

pub(crate) fn open() -> io::Result<(Poll, Waker)> {
    let poll = Poll::new()?;
    let waker = Waker::new(poll.registry(), WAKER)?;
    Ok((poll, waker))
}

/// Whether the kernel lacks memory or watches, rather than objecting to one descriptor.
fn is_shortage(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::StorageFull)
}
