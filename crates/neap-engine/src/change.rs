//! What the cluster tells the backend once: who came and went, and what was delivered.
//!
//! A store keeps these changes in a log until some node has reported them. An entry of that log is:
//!
//! ```text
//! entry    = letter id:position time:u64 [last_seen:u64 | position] name
//! position = epoch offset:u64
//! ```
//!
//! Numbers are big-endian, and times are milliseconds since 1970. `status.lua` writes the same.

use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;

use crate::Position;

/// The log keeps at most this many changes. The backend is told how many it has missed.
pub(crate) const MAX_CHANGES: usize = 500_000;

/// How many changes are reported at once, and about how many bytes of names.
pub(crate) const REPORT_SLICE: usize = 200;
pub(crate) const REPORT_BYTES: usize = 8 << 10;

/// How long a decided confirmation is remembered. It outlasts an idempotency key, so a repeated
/// publication is not reported again.
pub(crate) const DECISION_TTL: Duration = Duration::from_mins(6);

/// How long it is known when a user was last online.
pub(crate) const LAST_SEEN_TTL: Duration = Duration::from_hours(30 * 24);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Change {
    /// Its place in the log. No other change ever has the same.
    pub id: Position,
    /// In milliseconds since 1970.
    pub time: u64,
    pub kind: ChangeKind,
    /// The user's id, or the channel's name.
    pub name: Arc<str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ChangeKind {
    Online,
    /// With the time at which the user's last connection ended.
    Offline(u64),
    Occupied,
    Vacated,
    /// A connection has confirmed the channel's publication at this position.
    Delivered(Position),
    /// No connection has done so in time.
    Undelivered(Position),
}

/// The oldest changes that have not been reported.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Report {
    /// How many changes before them the log has dropped.
    pub lost: u64,
    pub changes: Vec<Change>,
    /// The place in the log that has been reached once these are reported.
    pub end: Position,
}

/// Whether a user is online.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct UserStatus {
    pub is_online: bool,
    /// The devices that are connected, sorted.
    pub devices: Vec<String>,
    /// In milliseconds since 1970. It is the present time if the user is connected, and zero if
    /// nothing is known.
    pub last_seen: u64,
}

/// The answer to a question about several users.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Statuses {
    /// One for each user, in the order of the question.
    pub found: Vec<UserStatus>,
    /// They include every change whose id has at most this offset.
    pub as_of: u64,
}

impl Change {
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let (letter, detail) = match self.kind {
            ChangeKind::Online => (b'O', Vec::new()),
            ChangeKind::Offline(last_seen) => (b'F', last_seen.to_be_bytes().into()),
            ChangeKind::Occupied => (b'C', Vec::new()),
            ChangeKind::Vacated => (b'V', Vec::new()),
            ChangeKind::Delivered(position) => (b'D', position.to_bytes()),
            ChangeKind::Undelivered(position) => (b'N', position.to_bytes()),
        };
        let (id, time) = (self.id.to_bytes(), self.time.to_be_bytes());
        [&[letter], &id[..], &time, &detail, self.name.as_bytes()].concat()
    }

    pub(crate) fn parse(mut bytes: &[u8]) -> Option<Self> {
        let letter = bytes.try_get_u8().ok()?;
        let (id, time) = (Position::take(&mut bytes)?, bytes.try_get_u64().ok()?);
        let kind = match letter {
            b'O' => ChangeKind::Online,
            b'F' => ChangeKind::Offline(bytes.try_get_u64().ok()?),
            b'C' => ChangeKind::Occupied,
            b'V' => ChangeKind::Vacated,
            b'D' => ChangeKind::Delivered(Position::take(&mut bytes)?),
            b'N' => ChangeKind::Undelivered(Position::take(&mut bytes)?),
            _ => return None,
        };
        Some(Self { id, time, kind, name: str::from_utf8(bytes).ok()?.into() })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_entry_is_refused_or_written_back_the_same(
            entry in "[OFCVDNX][a-z1]{8}.{0,20}[a-z]{0,8}.{0,20}",
        ) {
            if let Some(change) = Change::parse(entry.as_bytes()) {
                prop_assert_eq!(change.to_bytes(), entry.as_bytes());
            }
        }
    }
}
