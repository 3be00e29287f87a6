//! The queue from the engine to one loop.

use std::cell::RefCell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::task::{Poll, Waker};

use futures::task::AtomicWaker;
use neap_protocol::{ClientInfo, Publication};
use tokio::sync::{Notify, mpsc};

use crate::{
    Change, ConnectionsQuery, Epoch, Marks, Position, StatsQuery, UserCommand, info_bytes,
    publication_bytes,
};

/// A feed is full at this many items.
pub(crate) const CAPACITY: usize = 1024;

/// A feed is full at this many bytes. A feed with any room takes an item of any size.
pub(crate) const MAX_BYTES: usize = 8 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MemberChange {
    Join,
    Leave,
}

/// What all of a node's connections are told.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notice {
    SettingsChanged,
    /// Some changes of users' statuses have been missed.
    StatusGap,
}

#[derive(Debug, Clone)]
pub enum Item {
    /// A publication, with its channel's epoch if it has an offset.
    Publication(Arc<str>, Option<Epoch>, Arc<Publication>, Marks),
    /// Where a channel stands. A subscriber who is elsewhere has missed something.
    Top(Arc<str>, Position),
    Member(Arc<str>, MemberChange, Arc<ClientInfo>),
    UserCommand(Arc<UserCommand>),
    /// A user has come online or gone offline.
    StatusChange(Arc<Change>),
    Notice(Notice),
    StatsQuery(Arc<StatsQuery>),
    ConnectionsQuery(Arc<ConnectionsQuery>),
    /// The loop drops this item once all earlier ones are in the connections' mailboxes.
    Barrier {
        _held: mpsc::Sender<Infallible>,
    },
}

impl Item {
    /// The item's approximate size, in memory or encoded.
    pub fn bytes(&self) -> usize {
        const PUSH: usize = r#"{"push":{"channel":"","leave":{}}}"#.len();
        match self {
            Self::Publication(channel, _, sent, _) => {
                PUSH + channel.len() + publication_bytes(sent)
            }
            Self::Member(channel, _, info) => PUSH + channel.len() + info_bytes(info),
            Self::UserCommand(command) => command.bytes(),
            Self::ConnectionsQuery(query) => query.target.user.len(),
            Self::StatusChange(change) => change.name.len(),
            Self::Top(..) | Self::Notice(_) | Self::StatsQuery(_) | Self::Barrier { .. } => 0,
        }
    }

    /// What the item adds to a feed's load. Its minimum makes the limit on bytes enforce `CAPACITY`
    /// too.
    fn cost(&self) -> usize {
        self.bytes().max(MAX_BYTES / CAPACITY)
    }
}

#[derive(Debug, Default)]
struct FeedState {
    pushed: AtomicU64,
    /// The total cost of the items in the queue.
    load: AtomicUsize,
    room_freed: Notify,
    reader: AtomicWaker,
}

/// The engine's end of the queue to one loop.
#[derive(Debug, Clone)]
pub struct Feed {
    pub(crate) id: u32,
    sender: mpsc::UnboundedSender<Item>,
    state: Arc<FeedState>,
}

impl Feed {
    pub(crate) fn new(id: u32) -> (Self, Queue) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let state = Arc::<FeedState>::default();
        (Self { id, sender, state: Arc::clone(&state) }, Queue { receiver, state, taken: 0 })
    }

    /// How many items were ever pushed. A publication is counted before it is acknowledged.
    pub fn pushed(&self) -> u64 {
        self.state.pushed.load(SeqCst)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.holds(MAX_BYTES)
    }

    /// Commands may fill a feed to twice its size, so that a flood of publications cannot keep a
    /// disconnect out.
    pub(crate) fn is_full_for_commands(&self) -> bool {
        self.holds(2 * MAX_BYTES)
    }

    /// Whether the load is at least `load`. The feed of a loop that has stopped is never full.
    fn holds(&self, load: usize) -> bool {
        self.state.load.load(SeqCst) >= load && !self.sender.is_closed()
    }

    /// Waits until the feed may have room. It reserves nothing.
    pub(crate) async fn wait_for_room(&self) {
        let room_freed = self.state.room_freed.notified();
        if self.is_full() {
            tokio::select! {
                () = room_freed => {}
                () = self.sender.closed() => {}
            }
        }
    }

    /// Queues `item` even if the feed is full. Callers check for room first, except for items that
    /// must not be lost, such as a leave.
    pub(crate) fn push(&self, item: Item) {
        self.state.pushed.fetch_add(1, SeqCst);
        self.state.load.fetch_add(item.cost(), SeqCst);
        // It fails only if the loop has stopped.
        let _ = self.sender.send(item);
        // Only the first item since the loop last looked finds a waker.
        if let Some(waker) = self.state.reader.take() {
            wake_or_defer(waker);
        }
    }
}

thread_local! {
    /// The loops to wake when the outermost [`batch_wakes`] on this thread returns.
    static DEFERRED: RefCell<Option<Vec<Waker>>> = const { RefCell::new(None) };
}

fn wake_or_defer(waker: Waker) {
    let undeferred = DEFERRED.with_borrow_mut(|deferred| match deferred {
        Some(wakers) => {
            wakers.push(waker);
            None
        }
        None => Some(waker),
    });
    undeferred.into_iter().for_each(Waker::wake);
}

/// Runs `work`, and only then wakes the loops that it has fed, so that none of its locks is held by
/// then.
pub(crate) fn batch_wakes<T>(work: impl FnOnce() -> T) -> T {
    /// Wakes the loops when it is dropped, also if `work` panics.
    struct Outermost;

    impl Drop for Outermost {
        fn drop(&mut self) {
            DEFERRED.take().into_iter().flatten().for_each(Waker::wake);
        }
    }

    let _outermost = DEFERRED.with_borrow_mut(|deferred| {
        deferred.is_none().then(|| {
            *deferred = Some(Vec::new());
            Outermost
        })
    });
    work()
}

/// Runs `future`, and wakes the loops that it has fed at the end of each poll.
///
/// A loop that was woken for the first publication of a burst would write to every subscriber twice.
pub async fn with_batched_wakes<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    poll_fn(|cx| batch_wakes(|| future.as_mut().poll(cx))).await
}

/// The loop's end of the queue from the engine.
#[derive(Debug)]
pub struct Queue {
    receiver: mpsc::UnboundedReceiver<Item>,
    state: Arc<FeedState>,
    taken: u64,
}

impl Queue {
    pub async fn next(&mut self) -> Item {
        poll_fn(|cx| {
            self.state.reader.register(cx.waker());
            self.try_next().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub fn try_next(&mut self) -> Option<Item> {
        self.receiver.try_recv().ok().inspect(|item| self.count(item))
    }

    /// How many items were ever taken, to compare with [`Feed::pushed`].
    pub fn taken(&self) -> u64 {
        self.taken
    }

    fn count(&mut self, item: &Item) {
        self.taken += 1;
        if self.state.load.fetch_sub(item.cost(), SeqCst) >= MAX_BYTES {
            self.state.room_freed.notify_waiters();
        }
    }
}
