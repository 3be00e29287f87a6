//! The steps that disturb the Redis Cluster: migrations, killed masters, and both together.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Step;
use crate::redis_cluster::{Migration, RedisCluster};

pub(super) const MASTERS: usize = 3;
/// How long slots stay half moved, so that publications meet them in that state.
const HALF_MOVED: Duration = Duration::from_millis(500);
/// The most slots without a channel that a migration moves. They hold the keys of nodes and users.
const OTHER_SLOTS: usize = 100;

/// One step, with the masters and slots that it affects.
pub(super) struct Plan {
    step: Step,
    migration: Migration,
    /// The shard whose master is killed.
    killed: Option<usize>,
    /// The channels that are the killed master's at some time in the step.
    pub(super) may_renew: BTreeSet<usize>,
    /// How many channels migrate.
    pub(super) moved: usize,
}

impl Plan {
    /// Moves half of the channels of the master that has most to the one that has fewest.
    /// `channel_slots` has each channel's slot.
    pub(super) fn new(
        step: Step,
        cluster: &mut RedisCluster,
        channel_slots: &[usize],
    ) -> Result<Self> {
        let mut shards: [usize; MASTERS] = std::array::from_fn(|shard| shard);
        shards.sort_by_key(|&it| channel_slots.iter().filter(|&&s| cluster.owner(s) == it).count());
        let [target, _, source] = shards;

        let mut slots = Vec::new();
        if !matches!(step, Step::Restart | Step::Kill) {
            let (with_channels, mut others): (Vec<_>, Vec<_>) =
                cluster.used_slots(source)?.into_iter().partition(|it| channel_slots.contains(it));
            ensure!(!with_channels.is_empty(), "no channel has keys in the slot of its name");
            fastrand::shuffle(&mut others);
            slots.extend(with_channels.into_iter().step_by(2));
            slots.extend(others.into_iter().take(OTHER_SLOTS));
        }
        let killed = match step {
            Step::Restart | Step::Migrate => None,
            Step::Kill
            | Step::KillSourceBefore
            | Step::KillSourceDuring
            | Step::KillSourceAfter => Some(source),
            Step::KillTargetBefore | Step::KillTargetDuring | Step::KillTargetAfter => Some(target),
        };
        let is_affected =
            |slot| killed.is_some_and(|it| cluster.owner(slot) == it || slots.contains(&slot));
        Ok(Self {
            step,
            killed,
            may_renew: (0..channel_slots.len())
                .filter(|&it| is_affected(channel_slots[it]))
                .collect(),
            moved: channel_slots.iter().filter(|slot| slots.contains(slot)).count(),
            migration: Migration { source, target, slots },
        })
    }

    /// Returns when the cluster has three masters and three replicas again. A killed master loses
    /// at least the writes of its last `lag`.
    pub(super) fn carry_out(&self, cluster: &mut RedisCluster, lag: Duration) -> Result<()> {
        let migration = &self.migration;
        let cut_replication = |cluster: &mut RedisCluster| -> Result<()> {
            if let Some(shard) = self.killed.filter(|_| !lag.is_zero()) {
                cluster.cut_replication(shard)?;
                sleep(lag);
            }
            Ok(())
        };
        let kill =
            |cluster: &mut RedisCluster| self.killed.map_or(Ok(()), |it| cluster.kill_master(it));
        let move_half = |cluster: &mut RedisCluster| -> Result<()> {
            cluster.begin(migration)?;
            cluster.move_half(migration)?;
            sleep(HALF_MOVED);
            Ok(())
        };

        cut_replication(cluster)?;
        match self.step {
            Step::Restart | Step::Kill => kill(cluster)?,
            Step::KillSourceBefore | Step::KillTargetBefore => {
                kill(cluster)?;
                move_half(cluster)?;
                cluster.finish(migration)?;
            }
            Step::KillSourceDuring | Step::KillTargetDuring => {
                move_half(cluster)?;
                kill(cluster)?;
                // Clients use the slots as the failover left them, until an operator steps in.
                sleep(HALF_MOVED);
                cluster.resume(migration)?;
                cluster.finish(migration)?;
            }
            Step::Migrate | Step::KillSourceAfter | Step::KillTargetAfter => {
                move_half(cluster)?;
                cluster.finish(migration)?;
                kill(cluster)?;
            }
        }
        cluster.restart_killed()
    }
}
