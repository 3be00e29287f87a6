//! Copies the contents in two steps: nearly all while the engine serves, and the rest in a pause.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use async_trait::async_trait;
use tokio::time::Instant;

use super::expiring::Expiring;
use super::snapshot::{self, Moment};
use super::{Contents, MemoryStore, SHARDS, Shard};
use crate::digest::Digest;
use crate::hand_over::Lifecycle;
use crate::{FinalState, InitialState, Login, Member, Position, Retention};

#[async_trait]
impl Lifecycle for MemoryStore {
    async fn run(&self) {
        tokio::join!(self.sweep(), self.keep_status());
    }

    async fn start(&self) {
        self.budget.enforce();
        self.evict();
        self.status.start();
    }

    /// Frees the contents, since an embedding program may keep a handle of the engine for long.
    async fn stop(&self) -> crate::Result<()> {
        for index in 0..SHARDS {
            self.edit_shard(index, |shard| {
                *shard = Shard { charged: shard.charged, ..Shard::default() };
            });
        }
        self.keys.each().for_each(|mut keys| *keys = Expiring::new(0));
        Ok(())
    }

    async fn initial_state(&self) -> anyhow::Result<InitialState> {
        let (contents, (reader, writer)) = (self.copy(true), io::pipe()?);
        // The thread ends when the reader has gone, if not before.
        thread::Builder::new()
            .name("neap-snapshot".into())
            .spawn(move || contents.write(writer))?;
        Ok(InitialState { snapshot: Some(reader), ..InitialState::default() })
    }

    async fn final_state(&self) -> anyhow::Result<FinalState> {
        let (mut contents, mut state) = (Contents::default(), FinalState::default());
        for mut shard in self.shards.each() {
            shard.streams.copy_changes(&mut contents.streams, &mut state.lengths, Instant::now());
            state.members.extend(shard.presence.members());
        }
        self.keys.each().for_each(|mut keys| keys.copy_changes(&mut contents.keys));
        let mut users = self.users.lock();
        users.blocks.copy_changes(&mut contents.blocks);
        users.denials.tokens.copy_changes(&mut contents.denials.tokens);
        // A journal would miss the users who have been unblocked.
        contents.denials.users = users.denials.users.clone();
        drop(users);
        contents.status = self.status.copy_changes();
        contents.consumed = self.consumed.lock().clone();
        let mut changes = Vec::new();
        contents.write(&mut changes)?;
        Ok(FinalState { changes: changes.into(), ..state })
    }

    fn cancel_hand_over(&self) {
        self.shards.each().for_each(|mut shard| shard.streams.journal = None);
        self.keys.each().for_each(|mut keys| keys.journal = None);
        let users = &mut *self.users.lock();
        (users.blocks.journal, users.denials.tokens.journal) = (None, None);
        self.status.resume();
    }

    fn restore(&self, FinalState { changes, lengths, .. }: FinalState) -> anyhow::Result<()> {
        // A predecessor with another engine sends no changes.
        if !changes.is_empty() {
            self.apply(snapshot::read(&changes[..], usize::MAX, Moment::now())?, lengths);
        }
        Ok(())
    }

    /// Subscribers stand at the top, unless the predecessor had another engine or a larger
    /// `max_history`.
    fn resume_channel(&self, channel: &Arc<str>, position: Option<Position>) -> Option<Position> {
        let top = self.visit(channel, |stream| stream.top);
        (position.is_some() && position != top)
            .then(|| self.open(channel, Retention { size: 0, ttl: Duration::ZERO }, |it| it.top))
    }

    fn resume_clients(&self, logins: Vec<Login>, members: Vec<Member>) {
        for Login { user, device, client, accepted, .. } in logins {
            self.users.lock().devices.insert(Digest::of(&user, &device), (client, accepted));
        }
        for member in members {
            self.with_shard(&Arc::clone(&member.channel), |shard| {
                shard.presence.add_silently(member)
            });
        }
    }
}

impl MemoryStore {
    /// What a snapshot holds. The publications themselves are shared, so this takes milliseconds.
    pub fn contents(&self) -> Contents {
        self.copy(false)
    }

    /// With `begins_journal`, each table notes what is used from the moment of its copy on.
    fn copy(&self, begins_journal: bool) -> Contents {
        let mut contents = Contents::default();
        for mut shard in self.shards.each() {
            shard.streams.copy_for_writing(&mut contents.streams);
            shard.streams.journal = begins_journal.then(BTreeMap::new);
        }
        for mut keys in self.keys.each() {
            keys.iter().for_each(|(key, first, end)| contents.keys.insert(key, first, end));
            keys.journal = begins_journal.then(Vec::new);
        }
        contents.consumed = self.consumed.lock().clone();
        contents.status = self.status.copy(begins_journal);
        let users = &mut *self.users.lock();
        contents.blocks = users.blocks.copy(begins_journal);
        contents.denials.users = users.denials.users.clone();
        contents.denials.tokens = users.denials.tokens.copy(begins_journal);
        contents
    }

    pub(super) fn load(&self, contents: Contents) {
        let streams = contents.streams.iter();
        let lengths = streams.map(|(name, it)| (name.to_string(), it.log().len() as u64)).collect();
        self.apply(contents, lengths);
    }

    /// Continues the streams with their later parts. `lengths` says how much of each to keep.
    pub(super) fn apply(&self, changes: Contents, mut lengths: BTreeMap<String, u64>) {
        let now = Instant::now();
        for (channel, later) in changes.streams.into_streams() {
            let length = lengths.remove(&*channel).unwrap_or_default() as usize;
            self.with_shard(&channel, |it| it.streams.continue_with(&channel, later, length, now));
        }
        // The predecessor has forgotten the remaining channels since the initial state.
        for channel in lengths.keys() {
            self.with_shard(channel, |shard| shard.streams.remove(channel));
        }
        for (key, first, end) in changes.keys.iter() {
            self.keys.lock(key.shard()).insert(key, first, end);
        }
        self.consumed.lock().0.extend(changes.consumed.0);
        self.status.apply(changes.status);
        let mut users = self.users.lock();
        users.blocks.merge(changes.blocks);
        users.denials.users = changes.denials.users;
        users.denials.tokens.merge(changes.denials.tokens);
        self.alarm.advance(changes.keys.next_expiry());
        self.alarm.advance(users.next_expiry());
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use futures::FutureExt;
    use neap_protocol::Publication;

    use super::*;
    use crate::{ChannelStore, Consumed, NodeId, Publish, UserStore};

    /// Small, so that publications and positions are evicted.
    const MAX_HISTORY: usize = 6_000;

    fn store(max_history: usize, contents: Contents) -> Arc<MemoryStore> {
        MemoryStore::new(
            NodeId::default(),
            max_history,
            contents,
            tokio::runtime::Handle::current(),
        )
    }

    fn work(engine: &MemoryStore, rng: &mut Rng) {
        for _ in 0..rng.usize(..40) {
            let channel = format!("c{}", rng.u8(..16));
            let publish = Publish {
                publication: Publication::default().data(rng.u32(..).to_string()),
                history: Some(Retention { size: 3, ttl: Duration::from_hours(1) }),
                idempotency_key: if rng.bool() { rng.u8(..8).to_string() } else { String::new() },
                version: rng.u64(..3),
                consumed: rng.bool().then(|| Consumed {
                    partition: rng.u8(..3).to_string().into(),
                    sequence: rng.u128(..100),
                    time: rng.u64(..100),
                    step: rng.u64(..3),
                }),
                ..Publish::default()
            };
            let done = match rng.u8(..8) {
                0 => engine.history_remove(&channel, None).now_or_never(),
                1 => engine.block(&channel, "", Duration::from_hours(1)).now_or_never(),
                _ => engine.publish(channel.into(), publish).now_or_never().map(|it| it.map(drop)),
            };
            assert!(done.unwrap().err().is_none_or(|error| error == Consumed::repeat()));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_two_steps_give_all_that_the_engine_has_and_nothing_that_it_has_replaced() {
        for seed in 0..300 {
            let (engine, rng) =
                (store(MAX_HISTORY, Contents::default()), &mut Rng::with_seed(seed));
            engine.start().await;
            work(&engine, rng);
            let first = engine.initial_state().await.unwrap().snapshot.unwrap();
            work(&engine, rng);
            let state = engine.final_state().await.unwrap();
            let used: Vec<_> = state.lengths.keys().cloned().collect();

            let successor = store(usize::MAX, Contents::read(first, usize::MAX).unwrap());
            successor.restore(state).unwrap();
            let (original, copy) = (engine.contents(), successor.contents());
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
            assert_eq!(copy.consumed, original.consumed, "seed {seed}");
            assert!(copy.blocks.iter().map(|it| it.0).eq(original.blocks.iter().map(|it| it.0)));
        }
    }
}
