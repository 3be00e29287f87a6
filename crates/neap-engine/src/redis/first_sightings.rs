//! Records, for each slot of a Cluster, when its owner last failed over or restarted.
//!
//! Such a master renews a channel's epoch when the channel is used. One that migrates away unused
//! may have a live master's stamp, and look undisturbed. So the slots that a master had when it was
//! first seen under its replication id keep no older epoch, wherever they go.

use std::collections::BTreeMap;

use super::RedisStore;
use super::client::op;
use super::discovery::shorten;
use super::slots::{SLOTS, Slot, SlotSet};
use super::topology::Topology;
use crate::default_deadline;

#[derive(Debug)]
struct FirstSighting {
    /// In milliseconds of the master's clock.
    at: u64,
    slots: SlotSet,
}

impl FirstSighting {
    fn to_bytes(&self) -> Vec<u8> {
        [&self.at.to_be_bytes(), self.slots.as_bytes()].concat()
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (at, slots) = bytes.split_first_chunk()?;
        Some(Self { at: u64::from_be_bytes(*at), slots: SlotSet::from_bytes(slots.into())? })
    }
}

#[derive(Debug, Default)]
pub(super) struct FirstSightings {
    /// By the shortened replication id.
    by_master: BTreeMap<String, FirstSighting>,
    /// Either this node or Redis may know more than the other.
    is_exchange_due: bool,
}

impl FirstSightings {
    /// The time before which no valid epoch of the slot has begun. A master that has had the slot
    /// all along is `exempt`: its stamps are exact, and this node may have seen it late.
    pub(super) fn earliest_epoch(&self, slot: Slot, exempt: Option<&str>) -> u64 {
        let exempt = exempt.map(shorten);
        let others = self.by_master.iter().filter(|(id, _)| Some(id.as_str()) != exempt);
        others.filter(|(_, it)| it.slots.contains(slot)).map(|(_, it)| it.at).max().unwrap_or(0)
    }
}

impl RedisStore {
    /// To be called with each survey's topology, before that is used.
    pub(super) fn note_first_sightings(&self, topology: &Topology, has_changed: bool) {
        self.first_sightings.lock().is_exchange_due |= has_changed;
        for shard in &topology.shards {
            let (id, first_seen_at) = {
                let master = shard.master.lock();
                (shorten(&master.replid).to_owned(), master.first_seen_at)
            };
            let Some(at) = first_seen_at else { continue };
            let FirstSightings { by_master, is_exchange_due } = &mut *self.first_sightings.lock();
            *is_exchange_due |= by_master.get(&id).is_none_or(|known| at < known.at);
            let owns = |slot: &Slot| topology.owner(*slot).is_some_and(|it| it.id == shard.id);
            let new = || FirstSighting { at, slots: (0..SLOTS).filter(owns).collect() };
            let known = by_master.entry(id).or_insert_with(new);
            known.at = known.at.min(at);
        }
    }

    /// Merges this node's first sightings with those in Redis. Of two, the earlier counts.
    pub(super) async fn share_first_sightings(&self) {
        let topology = self.topology();
        let has_all = topology.live_replids.split_whitespace().count() == topology.shards.len();
        let live = if has_all { &topology.live_replids } else { "" };
        let mut merge = op!("merge_first_sightings", live);
        let sent: Vec<_> = {
            let FirstSightings { by_master, is_exchange_due } = &mut *self.first_sightings.lock();
            if !std::mem::take(is_exchange_due) {
                return;
            }
            let fields = by_master.iter().flat_map(|(id, it)| [id.clone().into(), it.to_bytes()]);
            merge.arguments.extend(fields);
            by_master.keys().cloned().collect()
        };
        let stored = self.client.run::<BTreeMap<String, Vec<u8>>>(merge, default_deadline()).await;
        let FirstSightings { by_master, is_exchange_due } = &mut *self.first_sightings.lock();
        let Ok(stored) = stored else { return *is_exchange_due = true };
        by_master.retain(|id, _| stored.contains_key(id) || !sent.contains(id));
        for (id, bytes) in stored {
            let is_earlier =
                |it: &FirstSighting| by_master.get(&id).is_none_or(|own| it.at <= own.at);
            if let Some(sighting) = FirstSighting::parse(&bytes).filter(is_earlier) {
                by_master.insert(id, sighting);
            }
        }
    }
}
