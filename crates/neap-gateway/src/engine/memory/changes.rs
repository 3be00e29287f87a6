//! Copies the contents in two steps: nearly all while the engine serves, and the rest in a pause.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use tokio::time::Instant;

use super::Contents;
use super::expiring::Digest;
use super::snapshot::{self, Moment, ReadError};
use crate::engine::{Bequest, Position};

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
        Ok(Self { contents: snapshot::read(bytes, usize::MAX, Moment::now())?, lengths })
    }
}

impl Contents {
    pub(crate) fn to_snapshot(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        snapshot::write(self, &mut bytes, Moment::now()).map(|()| bytes)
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

    pub(super) fn second_copy(&self) -> Bequest {
        let Journal { streams, keys, blocks } = self.journal.take().unwrap_or_default();
        let (mut contents, mut lengths, now) = (Contents::new(usize::MAX), BTreeMap::new(), Instant::now());
        let all = self.streams.borrow();
        for (channel, copied) in streams {
            let stream = all.get(&channel);
            lengths.insert(channel.to_string(), stream.map_or(0, |it| it.log().len() as u64));
            if let Some(stream) = stream {
                contents.streams.restore(channel, stream.after(copied, all.lease_of(stream, now)), now);
            }
        }
        self.keys.borrow().copy_into(&keys, &mut contents.keys);
        self.blocks.borrow().copy_into(&blocks, &mut contents.blocks);
        let changes = contents.to_snapshot().expect("a vector takes any write");
        Bequest { changes, lengths, members: self.rooms.borrow().all() }
    }
}
