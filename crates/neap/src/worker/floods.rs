use std::collections::BTreeSet;

/// The most that a flooding connection reads in a round while others are active. They then wait for
/// a few dozen of its messages, and not for thousands.
const LIMITED_BYTES: usize = 4 * 1024;

/// A connection that reads less than this in a round is no flood.
const SMALL_READ_BYTES: usize = 16 * 1024;

/// For how many rounds floods stay limited after a small read on another connection.
const LIMITED_ROUNDS: u32 = 64;

/// The connections of a table that had more to read than their last round took.
#[derive(Debug, Default)]
pub(super) struct Floods {
    keys: BTreeSet<u32>,
    limited_rounds: u32,
}

impl Floods {
    /// How much of a buffer of `capacity` bytes connection `key` may fill in this round.
    #[inline]
    pub(super) fn allowance(&self, key: u32, capacity: usize) -> usize {
        if self.keys.contains(&key) && self.limited_rounds > 0 { LIMITED_BYTES } else { capacity }
    }

    #[inline]
    pub(super) fn note(&mut self, key: u32, read: usize, allowance: usize) {
        if read == allowance {
            self.keys.insert(key);
            self.limited_rounds = self.limited_rounds.saturating_sub(1);
        } else if !self.keys.remove(&key) && (1..SMALL_READ_BYTES).contains(&read) {
            self.limited_rounds = LIMITED_ROUNDS;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: usize = 128 * 1024;

    fn flood(floods: &mut Floods, key: u32) -> usize {
        let allowance = floods.allowance(key, FULL);
        floods.note(key, allowance, allowance);
        allowance
    }

    #[test]
    fn a_flood_reads_little_only_while_others_send_little() {
        let mut floods = Floods::default();
        assert_eq!([1, 2, 1, 2].map(|key| flood(&mut floods, key)), [FULL; 4]);
        floods.note(3, SMALL_READ_BYTES - 1, FULL);
        assert_eq!(floods.allowance(3, FULL), FULL);
        assert!((0..LIMITED_ROUNDS).all(|_| flood(&mut floods, 1) == LIMITED_BYTES));
        assert_eq!(flood(&mut floods, 1), FULL);
    }
}
