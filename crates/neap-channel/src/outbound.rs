use std::collections::VecDeque;
use std::io::IoSlice;
use std::pin::Pin;
use std::task::{self, Poll};

use bytes::{Buf, Bytes};
use futures::FutureExt;
use futures::channel::oneshot;

use crate::ChannelError;

/// Charged for each entry, so that a flood of tiny writes cannot slip under the limits.
const ENTRY_OVERHEAD: usize = 96;

/// The output that the kernel has refused so far. It owns no memory while it is empty.
#[derive(Debug, Default)]
pub(crate) struct Outbound {
    backlog: Option<Box<Backlog>>,
    /// How many bytes the kernel has ever taken.
    sent: u64,
}

#[derive(Debug, Default)]
struct Backlog {
    entries: VecDeque<Bytes>,
    bytes: usize,
    /// Each completes once `sent` reaches its position, and fails by being dropped.
    receipts: VecDeque<(u64, oneshot::Sender<()>)>,
}

impl Outbound {
    pub(crate) fn sent(&self) -> u64 {
        self.sent
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.backlog.as_ref().map_or(0, |backlog| backlog.bytes)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What the water marks and the cap are compared with.
    pub(crate) fn cost(&self) -> usize {
        self.backlog.as_ref().map_or(0, |backlog| {
            backlog.bytes + ENTRY_OVERHEAD * (backlog.entries.len() + backlog.receipts.len())
        })
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Bytes> {
        self.backlog.iter().flat_map(|backlog| &backlog.entries)
    }

    pub(crate) fn push(&mut self, bytes: Bytes) {
        if !bytes.is_empty() {
            let backlog = self.backlog.get_or_insert_default();
            backlog.bytes += bytes.len();
            backlog.entries.push_back(bytes);
        }
    }

    /// A future for the moment when the backlog, and `more` bytes behind it, have been sent.
    pub(crate) fn flush_future(&mut self, more: usize) -> Flushed {
        let (sender, receiver) = oneshot::channel();
        let position = self.sent + (self.len() + more) as u64;
        self.backlog.get_or_insert_default().receipts.push_back((position, sender));
        self.record_sent(0);
        Flushed(receiver)
    }

    /// Points `slices` at the oldest entries, and says how many it filled.
    pub(crate) fn gather<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let entries = self.backlog.iter().flat_map(|backlog| &backlog.entries);
        slices.iter_mut().zip(entries).map(|(slice, entry)| *slice = IoSlice::new(entry)).count()
    }

    /// The kernel took `count` bytes: from the backlog or, if that is empty, without queueing.
    #[inline]
    pub(crate) fn record_sent(&mut self, count: usize) {
        self.sent += count as u64;
        if let Some(backlog) = &mut self.backlog {
            backlog.advance(count, self.sent);
            if backlog.entries.is_empty() && backlog.receipts.is_empty() {
                self.backlog = None;
            }
        }
    }

    /// Fails everything that is queued, and says how many bytes that was.
    pub(crate) fn clear(&mut self) -> usize {
        self.backlog.take().map_or(0, |backlog| backlog.bytes)
    }
}

impl Backlog {
    fn advance(&mut self, mut count: usize, sent: u64) {
        while let Some(entry) = self.entries.front_mut().filter(|_| count > 0) {
            let taken = count.min(entry.len());
            entry.advance(taken);
            self.bytes -= taken;
            count -= taken;
            self.entries.pop_front_if(|entry| entry.is_empty());
        }
        while let Some((_, flush_future)) = self.receipts.pop_front_if(|(at, _)| *at <= sent) {
            _ = flush_future.send(());
        }
    }
}

/// Resolves when the kernel has taken everything written before
/// [`Context::flushed`](crate::Context::flushed), and fails if it never will.
#[derive(Debug)]
#[must_use = "output is sent anyway; this future only tells when"]
pub struct Flushed(oneshot::Receiver<()>);

impl Flushed {
    pub(crate) fn failed() -> Self {
        Self(oneshot::channel().1)
    }
}

impl Future for Flushed {
    type Output = Result<(), ChannelError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Self::Output> {
        self.0.poll_unpin(cx).map_err(|_| ChannelError::Closed)
    }
}
