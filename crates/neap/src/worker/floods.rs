use std::collections::BTreeMap;

/// What a flooding connection may read in a round, for each small read on other connections since
/// its last. So it delays a quiet loop only a little, and still gets on when the rounds are long.
const BYTES_PER_SMALL_READ: usize = 256;
const MIN_LIMITED_BYTES: usize = 1024;

/// A connection that reads less than this in a round is no flood. It is also the most that a
/// limited flood may read.
const SMALL_READ_BYTES: usize = 16 * 1024;

/// For how many rounds floods stay limited after a small read on another connection.
const LIMITED_ROUNDS: u32 = 64;

/// The connections of a table that had more to read than their last round took.
#[derive(Debug, Default)]
pub(super) struct Floods {
    /// Each has the value of `small_reads` at its last read.
    keys: BTreeMap<u32, usize>,
    small_reads: usize,
    limited_rounds: u32,
}

impl Floods {
    /// How much of a buffer of `capacity` bytes connection `key` may fill in this round.
    #[inline]
    pub(super) fn allowance(&self, key: u32, capacity: usize) -> usize {
        match self.keys.get(&key) {
            Some(&before) if self.limited_rounds > 0 => {
                let share =
                    self.small_reads.wrapping_sub(before).saturating_mul(BYTES_PER_SMALL_READ);
                share.clamp(MIN_LIMITED_BYTES, SMALL_READ_BYTES)
            }
            _ => capacity,
        }
    }

    #[inline]
    pub(super) fn note(&mut self, key: u32, read: usize, allowance: usize) {
        if read == allowance {
            self.keys.insert(key, self.small_reads);
            self.limited_rounds = self.limited_rounds.saturating_sub(1);
        } else if self.keys.remove(&key).is_none() && (1..SMALL_READ_BYTES).contains(&read) {
            self.small_reads = self.small_reads.wrapping_add(1);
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
        assert!((0..LIMITED_ROUNDS).all(|_| flood(&mut floods, 1) == MIN_LIMITED_BYTES));
        assert_eq!(flood(&mut floods, 1), FULL);
    }

    #[test]
    fn a_flood_reads_more_when_its_round_has_more_neighbours() {
        let mut floods = Floods::default();
        flood(&mut floods, 1);
        let allowances = [1, 20, 1_000, 1].map(|neighbours| {
            (0..neighbours).for_each(|_| floods.note(2, 64, FULL));
            flood(&mut floods, 1)
        });
        assert_eq!(allowances, [1024, 5 * 1024, 16 * 1024, 1024]);
    }
}
