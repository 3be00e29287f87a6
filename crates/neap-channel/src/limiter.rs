use std::time::{Duration, Instant};

/// How much a [`Limiter`] allows, in units of your choice: messages, bytes. One serves any number
/// of limiters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    count: u32,
    period_nanos: u128,
    burst: u32,
}

impl Rate {
    /// `count` units in each `period`, evenly spread, with a burst of `count`.
    ///
    /// # Panics
    ///
    /// If either is zero.
    pub const fn new(count: u32, period: Duration) -> Self {
        assert!(count > 0 && !period.is_zero(), "a rate's count and period must be above zero");
        Self { count, period_nanos: period.as_nanos(), burst: count }
    }

    /// [`new`](Self::new) with a period of one second.
    pub const fn per_second(count: u32) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    /// How many units can be saved up and taken at once. The least is 1.
    #[must_use]
    pub const fn burst(self, burst: u32) -> Self {
        Self { burst: if burst == 0 { 1 } else { burst }, ..self }
    }

    /// The time in which `units` are earned, in nanoseconds times `count`, which keeps it exact.
    fn cost(self, units: u32) -> u128 {
        u128::from(units) * self.period_nanos
    }

    /// Rounds down, so that a burst taken one unit at a time still fits.
    fn duration(self, cost: u128) -> Duration {
        Duration::from_nanos((cost / u128::from(self.count)).try_into().unwrap_or(u64::MAX))
    }
}

/// A token bucket in 16 bytes of plain data, without a clock or a timer. It starts full.
///
/// Together with [`pause_until`](crate::Context::pause_until) it slows a peer down through TCP, and
/// drops nothing:
///
/// ```
/// use std::time::Duration;
/// use neap_channel::{Context, Handler, Limiter, MemoryChannel, Rate, Raw, Result};
///
/// const RATE: Rate = Rate::per_second(10).burst(2);
///
/// struct Paced(Limiter);
///
/// impl Handler for Paced {
///     type Stage = Raw;
///     type Event = ();
///
///     fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
///         self.0.take(RATE, 1, cx.now());
///         cx.pause_until(self.0.ready_at(RATE, 1, cx.now()));
///         cx.write(bytes)
///     }
/// }
///
/// let mut channel = MemoryChannel::new(Paced(Limiter::default()));
/// for message in ["a", "b", "c"] {
///     channel.receive(message);
/// }
/// assert_eq!(channel.take_output(), b"ab");
/// channel.advance(Duration::from_millis(100));
/// assert_eq!(channel.take_output(), b"c");
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Limiter {
    /// When everything taken will have been earned back.
    full_at: Option<Instant>,
}

const _: () = assert!(size_of::<Limiter>() <= 16, "a server may keep one per connection");

impl Limiter {
    /// How many units can be taken at `now` without debt.
    pub fn available(&self, rate: Rate, now: Instant) -> u32 {
        let missing = self.debt(now).as_nanos().saturating_mul(rate.count.into());
        let missing = missing.div_ceil(rate.period_nanos).try_into().unwrap_or(u32::MAX);
        rate.burst.saturating_sub(missing)
    }

    /// Takes `units`. More than is [available](Self::available) is a debt, which time pays off.
    pub fn take(&mut self, rate: Rate, units: u32, now: Instant) {
        let start = now + self.debt(now);
        self.full_at = Some(start.checked_add(rate.duration(rate.cost(units))).unwrap_or(start));
    }

    /// The first instant, from `now` on, at which `units` are available, or a whole burst if that
    /// is less.
    pub fn ready_at(&self, rate: Rate, units: u32, now: Instant) -> Instant {
        let tolerated = rate.duration(rate.cost(rate.burst.saturating_sub(units)));
        now + self.debt(now).saturating_sub(tolerated)
    }

    fn debt(&self, now: Instant) -> Duration {
        self.full_at.map_or(Duration::ZERO, |full_at| full_at.saturating_duration_since(now))
    }
}
