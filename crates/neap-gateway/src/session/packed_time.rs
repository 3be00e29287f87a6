//! An `Option<Instant>` in half of its size.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// Any moment would do, since only distances from it are kept.
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Nanoseconds from [`ORIGIN`].
#[derive(Debug, Clone, Copy)]
pub(super) struct PackedTime(i64);

impl PackedTime {
    pub(super) const NONE: Self = Self(i64::MIN);

    pub(super) fn new(time: Option<Instant>) -> Self {
        let nanos =
            |from: Instant, to: Instant| to.saturating_duration_since(from).as_nanos() as i64;
        time.map_or(Self::NONE, |time| Self(nanos(*ORIGIN, time) - nanos(time, *ORIGIN)))
    }

    pub(super) fn get(self) -> Option<Instant> {
        let distance = Duration::from_nanos(self.0.unsigned_abs());
        match self.0 {
            i64::MIN => None,
            nanos if nanos < 0 => Some(*ORIGIN - distance),
            _ => Some(*ORIGIN + distance),
        }
    }
}
