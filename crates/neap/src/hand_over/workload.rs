//! Estimates how long a successor may need for what it was sent.

use std::iter::Sum;
use std::ops::Add;
use std::time::Duration;

use neap_channel::driver::Exported;

const TIME_PER_CONNECTION: Duration = Duration::from_micros(50);

/// This gives 100 MB of state about 10 s.
const TIME_PER_KIB: Duration = Duration::from_micros(100);

/// State up to this size, plus a share for each connection, adds no time. An ordinary server
/// stays below it, and so gives up early on a successor that hangs.
const ORDINARY_BYTES: usize = 4 << 20;
const ORDINARY_BYTES_PER_CONNECTION: usize = 2 << 10;

/// The amount that a successor has to import.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Workload {
    pub(super) connections: usize,
    /// The bytes that the successor has to parse. Queued output is not parsed, and does not count.
    state_bytes: usize,
}

impl Workload {
    pub(super) fn of_connection(exported: &Exported) -> Self {
        let stages: usize = exported.stages.iter().map(|(state, _)| state.len()).sum();
        Self { connections: 1, state_bytes: stages + exported.handler.len() }
    }

    pub(super) fn of_state(state: &[u8]) -> Self {
        Self { connections: 0, state_bytes: state.len() }
    }

    /// The time to add to a timeout that covers the import.
    pub(super) fn import_time(self) -> Duration {
        let ordinary = ORDINARY_BYTES + ORDINARY_BYTES_PER_CONNECTION * self.connections;
        let extra_kib = self.state_bytes.saturating_sub(ordinary) / 1024;
        TIME_PER_CONNECTION * self.connections as u32 + TIME_PER_KIB * extra_kib as u32
    }
}

impl Add for Workload {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            connections: self.connections + other.connections,
            state_bytes: self.state_bytes + other.state_bytes,
        }
    }
}

impl Sum for Workload {
    fn sum<I: Iterator<Item = Self>>(workloads: I) -> Self {
        workloads.fold(Self::default(), Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn import_time(connections: usize, handler_bytes: usize) -> Duration {
        let mut exported = Exported::default();
        exported.handler = vec![0; handler_bytes];
        exported.unsent = vec![vec![0; 1 << 20].into()];
        (0..connections).map(|_| Workload::of_connection(&exported)).sum::<Workload>().import_time()
    }

    #[test]
    fn only_unusually_large_state_adds_time() {
        assert_eq!(import_time(15_000, 2_000), Duration::from_millis(750));
        assert_eq!(import_time(10, 50_000), Duration::from_micros(500));
        assert_eq!(import_time(2_000, 50_000).as_secs(), 9);
    }
}
