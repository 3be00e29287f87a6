use std::time::Duration;

/// The bounds on what one connection can make its loop hold.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub(crate) low_water: usize,
    pub(crate) high_water: usize,
    pub(crate) max_queued: usize,
    pub(crate) max_events: u32,
    pub(crate) max_futures: u32,
    pub(crate) linger: Duration,
    pub(crate) back_pressure: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            low_water: 32 * 1024,
            high_water: 64 * 1024,
            max_queued: 16 * 1024 * 1024,
            max_events: 4096,
            max_futures: 256,
            linger: Duration::from_secs(5),
            back_pressure: false,
        }
    }
}

impl Limits {
    /// A connection turns unwritable when its queued output exceeds `high`, and writable again when
    /// that falls to `low`. Each queued entry counts 96 bytes on top of its length. The defaults are
    /// 32 and 64 KiB.
    ///
    /// # Panics
    ///
    /// If `low` is above `high`.
    #[must_use]
    pub fn water_marks(self, low: usize, high: usize) -> Self {
        assert!(low <= high, "the low water mark ({low}) is above the high one ({high})");
        Self { low_water: low, high_water: high, ..self }
    }

    /// Stops reading from a connection while it is [unwritable](Self::water_marks). A peer that sends
    /// requests faster than it reads the answers is then slowed down, and not aborted.
    ///
    /// Events still arrive. Leave it off where both sides may write a lot before they read, since
    /// each would wait for the other. A [write timeout](crate::Context::set_write_timeout) ends a
    /// connection whose peer never reads again.
    #[must_use]
    pub fn back_pressure(self) -> Self {
        Self { back_pressure: true, ..self }
    }

    /// Queued output beyond this aborts the connection, with
    /// [`CloseReason::Overflow`](crate::CloseReason::Overflow). It is counted like the water marks,
    /// and must exceed the largest message. The default is 16 MiB.
    #[must_use]
    pub fn max_queued(self, bytes: usize) -> Self {
        Self { max_queued: bytes, ..self }
    }

    /// How many events may be on their way to one connection, or from one [`Group`](crate::Group)
    /// to one loop. The sender gets any further event back. The default is 4,096.
    #[must_use]
    pub fn max_events(self, events: u32) -> Self {
        Self { max_events: events, ..self }
    }

    /// With this many of its futures running, a connection reads no further until one finishes.
    /// The default is 256, and the least is 1.
    #[must_use]
    pub fn max_futures(self, futures: u32) -> Self {
        Self { max_futures: futures.max(1), ..self }
    }

    /// How long a graceful close may take before the connection is aborted. The default is 5 s. For
    /// a connection that a drain has notified, the drain's own times apply instead.
    #[must_use]
    pub fn linger(self, linger: Duration) -> Self {
        Self { linger, ..self }
    }
}
