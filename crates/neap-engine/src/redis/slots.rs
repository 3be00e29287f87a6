//! The 16,384 slots among which a Cluster divides its keys.

use std::fmt;
use std::sync::LazyLock;

use crc16::{State, XMODEM};

pub(super) type Slot = u16;

pub(super) const SLOTS: Slot = 16384;

/// The numbers below this reach every slot.
const TAG_SEARCH: u32 = 110_000;

/// Only the text between a key's first pair of braces counts, unless there is none.
pub(super) fn slot_of(key: &[u8]) -> Slot {
    let after_brace = key.iter().position(|&byte| byte == b'{').map(|at| &key[at + 1..]);
    let tag = after_brace.and_then(|it| Some(&it[..it.iter().position(|&byte| byte == b'}')?]));
    State::<XMODEM>::calculate(tag.filter(|tag| !tag.is_empty()).unwrap_or(key)) % SLOTS
}

/// The lowest number that, written in decimal, is a hash tag of `slot`.
pub(super) fn tag_in(slot: Slot) -> u32 {
    static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
        let mut tags = vec![0; SLOTS.into()];
        for number in (0..TAG_SEARCH).rev() {
            tags[usize::from(slot_of(number.to_string().as_bytes()))] = number;
        }
        tags
    });
    TAGS[usize::from(slot)]
}

/// One bit for each slot.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct SlotSet(Box<[u8; SLOTS as usize / 8]>);

impl SlotSet {
    pub(super) fn from_bytes(bytes: Vec<u8>) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.0[..]
    }

    pub(super) fn contains(&self, slot: Slot) -> bool {
        self.0[usize::from(slot / 8)] & 1 << (slot % 8) != 0
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.iter().all(|&byte| byte == 0)
    }

    pub(super) fn insert_all(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0.iter()).for_each(|(own, other)| *own |= other);
    }

    pub(super) fn complement(&self) -> Self {
        Self(self.0.map(|byte| !byte).into())
    }
}

impl Default for SlotSet {
    fn default() -> Self {
        Self(Box::new([0; _]))
    }
}

impl FromIterator<Slot> for SlotSet {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        let mut set = Self::default();
        slots.into_iter().for_each(|slot| set.0[usize::from(slot / 8)] |= 1 << (slot % 8));
        set
    }
}

impl fmt::Debug for SlotSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} slots", self.0.iter().map(|byte| byte.count_ones()).sum::<u32>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_tag() {
        assert!((0..SLOTS).all(|slot| slot_of(tag_in(slot).to_string().as_bytes()) == slot));
    }

    /// The check value and the cases are those of the Redis Cluster specification.
    #[test]
    fn a_key_is_hashed_by_its_first_tag_if_that_is_not_empty() {
        let whole = |text: &[u8]| State::<XMODEM>::calculate(text) % SLOTS;
        assert_eq!(slot_of(b"123456789"), 0x31C3);
        assert_eq!(slot_of(b"foo{bar}{zap}"), whole(b"bar"));
        assert_eq!(slot_of(b"foo{{bar}}zap"), whole(b"{bar"));
        assert_eq!(slot_of(b"foo{}{bar}"), whole(b"foo{}{bar}"));
        assert_eq!(slot_of(b"foo{bar"), whole(b"foo{bar"));
    }
}
