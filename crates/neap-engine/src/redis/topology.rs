//! Which shard has which slot. A lone Redis is one shard with one slot.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::cluster_nodes::ClusterNode;
use super::shard::Shard;
use super::slots::{SLOTS, Slot};

/// How long a slot's operations wait after it has changed owners. All nodes subscribe at the new
/// owner meanwhile, and a later survey shows whether the former owner has lost writes.
pub(super) const SETTLING_TIME: Duration = Duration::from_millis(50);

const NO_OWNER: u16 = u16::MAX;

/// It never changes: each survey makes a new one.
#[derive(Debug, Default)]
pub(super) struct Topology {
    pub(super) shards: Vec<Arc<Shard>>,
    /// For each slot, an index into `shards`.
    owners: Vec<u16>,
    /// The same for each slot that is migrating, and the shard that imports it.
    importers: HashMap<Slot, u16>,
    /// When each slot that is still settling was first seen with its new owner.
    settling: HashMap<Slot, Instant>,
    /// The shortened replication ids of the masters that answered the survey.
    pub(super) live_replids: String,
}

impl Topology {
    pub(super) fn lone(shard: Arc<Shard>) -> Self {
        Self { shards: vec![shard], owners: vec![0], ..Self::default() }
    }

    /// The topology after a survey that began at `began`. A later master's claim to a slot wins.
    pub(super) fn next(
        &self,
        masters: &[ClusterNode],
        shards: Vec<Arc<Shard>>,
        live_replids: String,
        began: Instant,
    ) -> Self {
        let index_of = |id: &str| masters.iter().position(|it| it.id == id).map(|it| it as u16);
        let (mut owners, mut importers) = (vec![NO_OWNER; SLOTS.into()], HashMap::new());
        for (master, index) in masters.iter().zip(0..) {
            master.slots.iter().cloned().flatten().for_each(|it| owners[usize::from(it)] = index);
            importers
                .extend(master.migrating.iter().flat_map(|(it, to)| Some((*it, index_of(to)?))));
        }
        let mut settling = self.settling.clone();
        settling.retain(|_, seen| began < *seen + SETTLING_TIME);
        let renumbered: Vec<_> = self.shards.iter().map(|shard| index_of(&shard.id)).collect();
        let now = Instant::now();
        for ((&before, &after), slot) in self.owners.iter().zip(&owners).zip(0..) {
            if after != NO_OWNER && renumbered.get(usize::from(before)) != Some(&Some(after)) {
                settling.insert(slot, now);
            }
        }
        Self { shards, owners, importers, settling, live_replids }
    }

    pub(super) fn owner(&self, slot: Slot) -> Option<&Arc<Shard>> {
        self.shards.get(usize::from(*self.owners.get(usize::from(slot))?))
    }

    pub(super) fn importer(&self, slot: Slot) -> Option<&Arc<Shard>> {
        self.shards.get(usize::from(*self.importers.get(&slot)?))
    }

    pub(super) fn is_settling(&self, slot: Slot) -> bool {
        self.settling.contains_key(&slot)
    }

    pub(super) fn has_settled(&self) -> bool {
        self.settling.is_empty()
    }

    /// Whether both have the same masters, with the same slots.
    pub(super) fn matches(&self, masters: &[ClusterNode]) -> bool {
        let has_slots = |master: &ClusterNode| {
            let mut slots = master.slots.iter().cloned().flatten();
            slots.all(|slot| self.owner(slot).is_some_and(|owner| owner.id == master.id))
        };
        let is_known = |master: &ClusterNode| self.shards.iter().any(|it| it.id == master.id);
        masters.len() == self.shards.len() && masters.iter().all(|it| is_known(it) && has_slots(it))
    }

    /// Whether every slot has an owner to which this node is connected.
    pub(super) fn is_reachable(&self) -> bool {
        let connected: Vec<_> = self.shards.iter().map(|it| it.connection_id().is_some()).collect();
        let is_served = |&owner: &u16| connected.get(usize::from(owner)) == Some(&true);
        !self.owners.is_empty() && self.owners.iter().all(is_served)
    }
}
