//! A Redis Cluster on loopback, and what an operator or a crash can do to it.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use redis::{Connection, FromRedisValue, ToRedisArgs};

use crate::process::{WAIT_LIMIT, wait_for};
use crate::redis_server::RedisServer;

const SLOTS: usize = 16_384;

pub(crate) struct RedisCluster {
    shards: Vec<Shard>,
    /// The index of the shard that owns each slot.
    owners: Vec<usize>,
}

struct Shard {
    master: Member,
    replica: Option<Member>,
    /// The former master, from its failover until it is started again.
    killed: Option<Member>,
}

/// A server of the cluster.
struct Member {
    server: RedisServer,
    id: String,
    admin: Connection,
}

/// Slots that are to move between two shards.
pub(crate) struct Migration {
    pub(crate) source: usize,
    pub(crate) target: usize,
    pub(crate) slots: Vec<usize>,
}

impl RedisCluster {
    /// Gives each master an equal range of slots, and returns when the cluster takes writes.
    pub(crate) fn start(masters: usize, has_replicas: bool) -> Result<Self> {
        let owners: Vec<_> = (0..SLOTS).map(|slot| slot * masters / SLOTS).collect();
        let mut shards = Vec::new();
        for index in 0..masters {
            let mut master = Member::start()?;
            let slots: Vec<_> = (0..SLOTS).filter(|&slot| owners[slot] == index).collect();
            master.run("CLUSTER ADDSLOTS", slots)?;
            master.run("CLUSTER SET-CONFIG-EPOCH", index + 1)?;
            let replica = has_replicas.then(Member::start).transpose()?;
            shards.push(Shard { master, replica, killed: None });
        }
        let mut cluster = Self { shards, owners };

        // Introducing every pair is quicker than waiting for gossip.
        let mut met = Vec::new();
        for member in cluster.members() {
            met.iter().try_for_each(|ports| member.run("CLUSTER MEET 127.0.0.1", ports))?;
            met.push((member.server.address().port(), member.server.bus_port()));
        }
        for Shard { master, replica, .. } in &mut cluster.shards {
            let Some(replica) = replica else { continue };
            require("a replica to meet its master", || Ok(replica.nodes()?.contains(&master.id)))?;
            replica.run("CLUSTER REPLICATE", &master.id)?;
        }
        cluster.wait_until_healthy()?;
        Ok(cluster)
    }

    pub(crate) fn into_masters(self) -> Vec<RedisServer> {
        self.shards.into_iter().map(|shard| shard.master.server).collect()
    }

    pub(crate) fn master(&self, shard: usize) -> &RedisServer {
        &self.shards[shard].master.server
    }

    pub(crate) fn owner(&self, slot: usize) -> usize {
        self.owners[slot]
    }

    pub(crate) fn slot_of(&mut self, key: &str) -> Result<usize> {
        self.shards[0].master.query("CLUSTER KEYSLOT", key)
    }

    /// The slots of `shard` that hold keys.
    pub(crate) fn used_slots(&mut self, shard: usize) -> Result<Vec<usize>> {
        let owned: Vec<_> = (0..SLOTS).filter(|&slot| self.owners[slot] == shard).collect();
        let mut pipeline = redis::pipe();
        for slot in &owned {
            pipeline.cmd("CLUSTER").arg("COUNTKEYSINSLOT").arg(slot);
        }
        let counts: Vec<usize> = pipeline.query(&mut self.shards[shard].master.admin)?;
        Ok(owned.into_iter().zip(counts).filter(|&(_, keys)| keys > 0).map(|it| it.0).collect())
    }

    pub(crate) fn delete_keys(&mut self, slot: usize) -> Result<()> {
        let master = &mut self.shards[self.owners[slot]].master;
        let keys = master.keys(slot)?;
        master.run("DEL", keys)
    }

    /// Marks the slots as migrating.
    pub(crate) fn begin(&mut self, migration: &Migration) -> Result<()> {
        let (source, target) = self.ends(migration)?;
        for slot in &migration.slots {
            target.run("CLUSTER SETSLOT", (slot, "IMPORTING", &source.id))?;
            source.run("CLUSTER SETSLOT", (slot, "MIGRATING", &target.id))?;
        }
        Ok(())
    }

    /// Marks the slots again, after a failover has replaced the source or the target.
    pub(crate) fn resume(&mut self, migration: &Migration) -> Result<()> {
        let (_, target) = self.ends(migration)?;
        migration
            .slots
            .iter()
            .try_for_each(|slot| target.run("CLUSTER SETSLOT", (slot, "STABLE")))?;
        self.wait_until_agreed()?;
        self.begin(migration)
    }

    /// Moves a random half of each slot's keys, so that a channel's keys can be on both masters.
    pub(crate) fn move_half(&mut self, migration: &Migration) -> Result<()> {
        let (source, target) = self.ends(migration)?;
        for &slot in &migration.slots {
            let mut keys = source.keys(slot)?;
            keys.retain(|_| fastrand::bool());
            source.move_keys(&keys, target)?;
        }
        Ok(())
    }

    /// Moves the remaining keys, and returns when every server knows the slots' new owner.
    pub(crate) fn finish(&mut self, migration: &Migration) -> Result<()> {
        for &slot in &migration.slots {
            let (source, target) = self.ends(migration)?;
            while let keys = source.keys(slot)?
                && !keys.is_empty()
            {
                source.move_keys(&keys, target)?;
            }
            // Redis's manual asks for this order, so that the slot always has an owner.
            let assignment = (slot, "NODE", target.id.clone());
            target.run("CLUSTER SETSLOT", &assignment)?;
            source.run("CLUSTER SETSLOT", &assignment)?;
            self.owners[slot] = migration.target;
        }
        self.wait_until_agreed()
    }

    /// Keeps the shard's replica from getting further writes, which a failover then loses.
    pub(crate) fn cut_replication(&mut self, shard: usize) -> Result<()> {
        let Shard { master, replica, .. } = &mut self.shards[shard];
        // The master has no password, so a replica that sends one cannot connect again.
        replica.as_mut().context("no replica")?.run("CONFIG SET masterauth", "wrong")?;
        master.run("CLIENT KILL TYPE", "replica")
    }

    /// Sends SIGKILL to the shard's master, and returns when the cluster has promoted its replica.
    pub(crate) fn kill_master(&mut self, shard: usize) -> Result<()> {
        let Shard { master, replica, killed } = &mut self.shards[shard];
        master.server.kill();
        *killed = Some(std::mem::replace(master, replica.take().context("no replica")?));
        self.wait_until_agreed()?;
        self.shards[shard].master.run("CONFIG SET masterauth", "")
    }

    /// Starts the killed masters again, as replicas of those that replaced them.
    pub(crate) fn restart_killed(&mut self) -> Result<()> {
        for shard in &mut self.shards {
            let Some(mut member) = shard.killed.take() else { continue };
            member.server.restart()?;
            member.admin = member.server.connect()?;
            shard.replica = Some(member);
        }
        self.wait_until_agreed()?;
        for Shard { master, replica, .. } in &mut self.shards {
            // A server becomes a replica by itself only if no slots migrated while it was down.
            if let Some(replica) = replica
                && replica.nodes()?.contains("myself,master")
            {
                replica.run("FLUSHALL", "SYNC")?;
                replica.run("CLUSTER REPLICATE", &master.id)?;
            }
        }
        self.wait_until_healthy()
    }

    /// Waits until the cluster could survive the loss of any master that has a replica.
    fn wait_until_healthy(&mut self) -> Result<()> {
        let mut pairs = Vec::new();
        for Shard { master, replica, .. } in &mut self.shards {
            let Some(replica) = replica else { continue };
            require("a replica to copy its master", || {
                Ok(replica.query::<String>("INFO", "replication")?.contains("link_status:up"))
            })?;
            pairs.push((replica.id.clone(), format!("slave {}", master.id)));
        }
        for member in self.members() {
            require("every server to know the replicas", || {
                let nodes = member.nodes()?;
                Ok(pairs.iter().all(|(replica, role)| {
                    nodes.lines().any(|line| line.starts_with(replica) && line.contains(role))
                }))
            })?;
        }
        self.wait_until_agreed()
    }

    /// Waits until every running server is up and sees the expected master for each slot. It fails
    /// after a failover that nobody asked for.
    fn wait_until_agreed(&mut self) -> Result<()> {
        let (mut expected, mut first) = (BTreeSet::new(), 0);
        for range in self.owners.chunk_by(|a, b| a == b) {
            expected.insert((
                first,
                first + range.len() - 1,
                self.shards[range[0]].master.id.clone(),
            ));
            first += range.len();
        }
        for member in self.members() {
            let agreed = require("the servers to agree on the masters", || {
                let info: String = member.query("CLUSTER", "INFO")?;
                let nodes = member.nodes()?;
                // While a master imports a slot, it ignores all news of that slot's owner.
                let is_importing = nodes.contains("-<-");
                Ok(is_importing
                    || info.contains("cluster_state:ok") && slot_ranges(&nodes) == expected)
            });
            agreed.with_context(|| {
                format!("a server sees:\n{}", member.nodes().unwrap_or_default())
            })?;
        }
        Ok(())
    }

    /// The servers that are running.
    fn members(&mut self) -> impl Iterator<Item = &mut Member> {
        self.shards.iter_mut().flat_map(|it| [&mut it.master].into_iter().chain(&mut it.replica))
    }

    /// The masters of the source and of the target.
    fn ends(&mut self, migration: &Migration) -> Result<(&mut Member, &mut Member)> {
        let [source, target] =
            self.shards.get_disjoint_mut([migration.source, migration.target])?;
        Ok((&mut source.master, &mut target.master))
    }
}

impl Member {
    fn start() -> Result<Self> {
        let server = RedisServer::start_for_cluster()?;
        let mut admin = server.connect()?;
        Ok(Self { id: redis::cmd("CLUSTER").arg("MYID").query(&mut admin)?, server, admin })
    }

    /// Sends the words of `command`, followed by `args`. A server that is loading its data, as a
    /// new replica does, is asked again.
    fn query<T: FromRedisValue>(&mut self, command: &str, args: impl ToRedisArgs) -> Result<T> {
        let words: Vec<_> = command.split(' ').collect();
        let mut request = redis::Cmd::new();
        request.arg(words).arg(args);
        let mut reply = request.query(&mut self.admin);
        require("a server to load its data", || {
            let is_loading = reply.as_ref().is_err_and(|it| it.code() == Some("LOADING"));
            if is_loading {
                reply = request.query(&mut self.admin);
            }
            Ok(!is_loading)
        })?;
        reply.with_context(|| format!("{command} on {}", self.server.address()))
    }

    fn run(&mut self, command: &str, args: impl ToRedisArgs) -> Result<()> {
        self.query(command, args)
    }

    fn nodes(&mut self) -> Result<String> {
        self.query("CLUSTER", "NODES")
    }

    fn keys(&mut self, slot: usize) -> Result<Vec<Vec<u8>>> {
        self.query("CLUSTER GETKEYSINSLOT", (slot, i32::MAX))
    }

    /// After a failover both masters can have a key. The source's wins, since it served clients.
    fn move_keys(&mut self, keys: &[Vec<u8>], target: &Self) -> Result<()> {
        let (port, timeout) = (target.server.address().port(), WAIT_LIMIT.as_millis() as u64);
        keys.chunks(100).try_for_each(|keys| {
            self.run("MIGRATE 127.0.0.1", (port, "", 0, timeout, "REPLACE", "KEYS", keys))
        })
    }
}

/// The first slot, the last slot and the master's id of each range in a reply to `CLUSTER NODES`.
fn slot_ranges(nodes: &str) -> BTreeSet<(usize, usize, String)> {
    let mut ranges = BTreeSet::new();
    for line in nodes.lines() {
        let fields: Vec<_> = line.split(' ').collect();
        // The slots follow eight other fields. A mark of a migration among them is no number.
        for range in fields.iter().skip(8) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            if let (Ok(first), Ok(last)) = (first.parse(), last.parse()) {
                ranges.insert((first, last, fields[0].to_owned()));
            }
        }
    }
    ranges
}

/// Waits for `is_done`, and fails if it does not come true in time.
fn require(what: &str, is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    ensure!(wait_for(WAIT_LIMIT, is_done)?, "timed out waiting for {what}");
    Ok(())
}
