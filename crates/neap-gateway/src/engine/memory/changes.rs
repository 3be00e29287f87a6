//! Copies the contents in two steps: nearly all while the engine serves, and the rest in a pause.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use tokio::time::Instant;

use super::Contents;
use super::expiring::Digest;
use super::snapshot::{self, Moment, ReadError};
use crate::engine::{FinalState, Position};

/// What has been used since the first step.
#[derive(Debug, Default)]
pub(super) struct Journal {
    /// Each with its top before that use, if it had a stream.
    pub(super) streams: BTreeMap<Arc<str>, Option<Position>>,
    pub(super) keys: Vec<Digest>,
    pub(super) blocks: Vec<Digest>,
}

/// The second step, as the successor has read it.
#[derive(Debug)]
pub(crate) struct Changes {
    contents: Contents,
    lengths: BTreeMap<String, u64>,
}

impl Changes {
    pub(crate) fn read(bytes: &[u8], lengths: BTreeMap<String, u64>) -> Result<Self, ReadError> {
        Self::read_at(bytes, lengths, Moment::now())
    }

    pub(super) fn read_at(
        bytes: &[u8],
        lengths: BTreeMap<String, u64>,
        now: Moment,
    ) -> Result<Self, ReadError> {
        Ok(Self { contents: snapshot::read(bytes, usize::MAX, now)?, lengths })
    }
}

impl Contents {
    pub(crate) fn write_snapshot(&self, output: impl io::Write) -> io::Result<()> {
        snapshot::write(self, output, Moment::now())
    }

    pub(super) fn apply(&mut self, Changes { contents, mut lengths }: Changes) {
        let now = Instant::now();
        for (channel, stream) in contents.streams.into_streams() {
            let length = lengths.remove(&*channel).unwrap_or_default();
            self.streams.continue_with(channel, stream, length as usize, now);
        }
        // These have been forgotten, perhaps after further publications.
        lengths.keys().for_each(|channel| _ = self.streams.remove(channel));
        contents.keys.iter().for_each(|(key, first, end)| self.keys.insert(key, first, end));
        contents.blocks.iter().for_each(|(key, (), end)| self.blocks.insert(key, (), end));
    }
}

impl super::MemoryEngine {
    /// The publications themselves are shared, so this takes milliseconds.
    pub(super) fn first_copy(&self) -> Contents {
        self.journal.replace(Some(Journal::default()));
        let (keys, blocks) = (self.keys.borrow().clone(), self.blocks.borrow().clone());
        Contents { streams: self.streams.borrow().copy_for_writing(), keys, blocks }
    }

    pub(super) fn second_copy(&self) -> FinalState {
        let Journal { streams, keys, blocks } = self.journal.take().unwrap_or_default();
        let (mut contents, mut lengths, now) =
            (Contents::new(usize::MAX), BTreeMap::new(), Instant::now());
        let all = self.streams.borrow();
        for (channel, copied) in streams {
            let stream = all.get(&channel);
            lengths.insert(channel.to_string(), stream.map_or(0, |it| it.log().len() as u64));
            if let Some(stream) = stream {
                contents.streams.restore(
                    channel,
                    stream.after(copied, all.lease_of(stream, now)),
                    now,
                );
            }
        }
        self.keys.borrow().copy_into(&keys, &mut contents.keys);
        self.blocks.borrow().copy_into(&blocks, &mut contents.blocks);
        let mut changes = Vec::new();
        contents.write_snapshot(&mut changes).expect("a vector takes any write");
        FinalState { changes, lengths, members: self.rooms.borrow().all() }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use fastrand::Rng;
    use futures::FutureExt;
    use neap_protocol::Publication;

    use super::super::MemoryEngine;
    use super::*;
    use crate::engine::{ENGINE_TIMEOUT, Engine, Publish, Retention};

    /// Small, so that publications and positions are evicted.
    const MAX_HISTORY: usize = 6_000;

    fn work(engine: &MemoryEngine, rng: &mut Rng) {
        for _ in 0..rng.usize(..40) {
            let channel = format!("c{}", rng.u8(..16));
            let publish = Publish {
                publication: Publication::default().data(rng.u32(..).to_string()),
                history: Some(Retention { size: 3, ttl: Duration::from_hours(1) }),
                idempotency_key: if rng.bool() { rng.u8(..8).to_string() } else { String::new() },
                version: rng.u64(..3),
                ..Publish::default()
            };
            let done = match rng.u8(..8) {
                0 => engine.history_remove(&channel).now_or_never(),
                1 => engine.block(&channel, "", Duration::from_hours(1)).now_or_never(),
                _ => engine
                    .publish(channel.into(), publish, Instant::now() + ENGINE_TIMEOUT)
                    .now_or_never()
                    .map(|it| it.map(drop)),
            };
            done.unwrap().unwrap();
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_two_steps_give_all_that_the_engine_has_and_nothing_that_it_has_replaced() {
        for seed in 0..300 {
            let (engine, rng) =
                (MemoryEngine::new(Default::default(), "", MAX_HISTORY), &mut Rng::with_seed(seed));
            work(&engine, rng);
            let mut first = Vec::new();
            engine.first_copy().write_snapshot(&mut first).unwrap();
            work(&engine, rng);
            let FinalState { changes, lengths, .. } = engine.second_copy();
            let used: Vec<_> = lengths.keys().cloned().collect();
            let mut copy = snapshot::read(&first[..], usize::MAX, Moment::now()).unwrap();
            copy.apply(Changes::read(&changes, lengths).unwrap());

            let original = engine.into_contents();
            for (channel, stream) in original.streams.iter() {
                let copied = copy.streams.get(channel).unwrap();
                assert_eq!(copied.top, stream.top, "seed {seed}");
                assert_eq!(
                    copied.version().map(|it| it.0),
                    stream.version().map(|it| it.0),
                    "seed {seed}"
                );
                // A channel that was not used may keep what was evicted meanwhile.
                let extra = copied.log().len() - stream.log().len();
                assert!(extra == 0 || !used.contains(&channel.to_string()), "seed {seed}");
                assert!(
                    copied.log().skip(extra).map(|it| &it.1).eq(stream.log().map(|it| &it.1)),
                    "seed {seed}"
                );
            }
            assert!(
                used.iter()
                    .all(|it| copy.streams.get(it).is_some() == original.streams.get(it).is_some())
            );
            assert!(
                copy.keys
                    .iter()
                    .map(|it| (it.0, it.1))
                    .eq(original.keys.iter().map(|it| (it.0, it.1)))
            );
            assert!(copy.blocks.iter().map(|it| it.0).eq(original.blocks.iter().map(|it| it.0)));
        }
    }
}
