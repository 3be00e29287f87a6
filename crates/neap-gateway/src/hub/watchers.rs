//! Which of a loop's connections watch which users.

use std::collections::BTreeMap;

use crate::model::Contact;

/// A chunk that grows beyond this is split in two.
const MAX_CHUNK: usize = 256;

/// A chunk has at most twice this much spare capacity.
const GROWTH: usize = 8;

/// Three bytes of a [`Contact`], followed by a connection's key.
type Entry = [u8; 7];

/// A sorted set of entries.
///
/// The entries lie in sorted chunks, which takes half the memory of a `BTreeSet`. Each chunk is
/// under the lowest entry that it may hold.
#[derive(Debug, Default)]
pub(super) struct Watchers(BTreeMap<Entry, Vec<Entry>>);

fn entry(Contact(contact): Contact, key: u32) -> Entry {
    let [_, entry @ ..] = (contact >> 40 << 32 | u64::from(key)).to_be_bytes();
    entry
}

fn key(&[_, _, _, key @ ..]: &Entry) -> u32 {
    u32::from_be_bytes(key)
}

impl Watchers {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn insert(&mut self, contact: Contact, key: u32) {
        let entry = entry(contact, key);
        let Some((_, chunk)) = self.0.range_mut(..=entry).next_back() else {
            self.0.insert(Entry::default(), vec![entry]);
            return;
        };
        let Err(index) = chunk.binary_search(&entry) else { return };
        if chunk.len() == chunk.capacity() {
            chunk.reserve_exact(GROWTH);
        }
        chunk.insert(index, entry);
        if chunk.len() > MAX_CHUNK {
            let upper = chunk.split_off(MAX_CHUNK / 2);
            *chunk = chunk.to_vec();
            self.0.insert(upper[0], upper);
        }
    }

    pub(super) fn remove(&mut self, contact: Contact, key: u32) {
        let entry = entry(contact, key);
        let Some((&lowest, chunk)) = self.0.range_mut(..=entry).next_back() else { return };
        let Ok(index) = chunk.binary_search(&entry) else { return };
        chunk.remove(index);
        if chunk.is_empty() {
            self.0.remove(&lowest);
        } else if chunk.capacity() > chunk.len() + 2 * GROWTH {
            *chunk = chunk.to_vec();
        }
    }

    /// The connections that may watch `contact`. Each has to check the rest of it.
    pub(super) fn of(&self, contact: Contact) -> Vec<u32> {
        let (first, last) = (entry(contact, 0), entry(contact, u32::MAX));
        let mut keys = Vec::new();
        for (&lowest, chunk) in self.0.range(..=last).rev() {
            let from_first = &chunk[chunk.partition_point(|&it| it < first)..];
            keys.extend(from_first.iter().take_while(|&&it| it <= last).map(key));
            if lowest <= first {
                break;
            }
        }
        keys
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_holds_what_a_plain_set_holds_as_it_grows_and_empties() {
        let (mut watchers, mut model) = (Watchers::default(), BTreeSet::new());
        let mut rng = fastrand::Rng::with_seed(1);
        let contact = |number: u64| Contact(number << 60 | 7);
        for step in 0..40_000 {
            let (number, key) = (rng.u64(..8), rng.u32(..600));
            if rng.u32(..20_000) > step {
                watchers.insert(contact(number), key);
                model.insert((number, key));
            } else {
                watchers.remove(contact(number), key);
                model.remove(&(number, key));
            }
            if step % 100 == 0 {
                let mut found = watchers.of(contact(number));
                found.sort_unstable();
                assert!(
                    model.range((number, 0)..(number + 1, 0)).map(|it| it.1).eq(found),
                    "step {step}"
                );
            }
        }
        model.into_iter().for_each(|(number, key)| watchers.remove(contact(number), key));
        assert!(watchers.is_empty());
    }
}
