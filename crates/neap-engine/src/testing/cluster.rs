//! A Redis Cluster, and the steps of a slot's migration.

use std::net::SocketAddr;

use super::{Port, Redis, wait_until};

const SLOTS: usize = 16384;

#[derive(Debug)]
pub struct Cluster {
    /// The first masters, then their replicas in the same order, then the nodes added later.
    pub nodes: Vec<Redis>,
    settings: String,
}

impl Cluster {
    /// Shares the slots evenly, and gives each master a replica if `has_replicas`. A master counts
    /// as failed after a second, unless `settings` name another `cluster-node-timeout`.
    pub fn start(masters: usize, has_replicas: bool, settings: &str) -> Self {
        let settings = format!(
            "cluster-enabled yes\ncluster-node-timeout 1000\ncluster-require-full-coverage no\n\
             cluster-allow-replica-migration no\ncluster-replica-validity-factor 0\n\
             repl-ping-replica-period 1\n{settings}"
        );
        let mut cluster = Self { nodes: Vec::new(), settings };
        for index in 0..masters {
            let master = cluster.new_node();
            let (first, end) = (index * SLOTS / masters, (index + 1) * SLOTS / masters);
            master.run(&format!("CLUSTER ADDSLOTSRANGE {first} {}", end - 1));
            master.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            cluster.join(master);
        }
        let replicas = if has_replicas { masters..2 * masters } else { 0..0 };
        replicas.clone().for_each(|_| cluster.join(cluster.new_node()));
        for replica in replicas.clone() {
            let command = format!("CLUSTER REPLICATE {}", cluster.id(replica - masters));
            wait_until("it replicates", || cluster.nodes[replica].attempt::<()>(&command).is_ok());
        }
        for replica in &cluster.nodes[replicas.clone()] {
            wait_until("it is in sync", || replica.info("master_link_status") == "up");
        }
        for node in &cluster.nodes {
            let known = || node.ask::<String>("CLUSTER NODES").matches("slave").count();
            wait_until("all know the replicas", || known() == replicas.len());
        }
        cluster.wait_until_healthy();
        cluster
    }

    /// Adds a master without slots, and returns its index.
    pub fn add_master(&mut self) -> usize {
        self.join(self.new_node());
        self.wait_until_healthy();
        self.nodes.len() - 1
    }

    /// The first node's.
    pub fn address(&self) -> SocketAddr {
        self.nodes[0].address()
    }

    /// The slot of the keys whose hash tag is `tag`.
    pub fn slot(&self, tag: &str) -> u16 {
        self.running().next().unwrap().query(redis::cmd("CLUSTER").arg("KEYSLOT").arg(tag)).unwrap()
    }

    /// The index of the running node that claims `slot`. It waits for a failover.
    pub fn owner(&self, slot: u16) -> usize {
        let mut owner = None;
        wait_until("a node claims the slot", || {
            owner = self.nodes.iter().position(|node| node.is_running() && claims(node, slot));
            owner.is_some()
        });
        owner.unwrap()
    }

    /// Moves a slot with all its keys to the master with the index `to`.
    pub fn migrate(&self, slot: u16, to: usize) {
        let from = self.owner(slot);
        self.open_slot(slot, from, to);
        while self.move_keys(slot, from, to, 100) > 0 {}
        self.assign_slot(slot, to);
    }

    /// The first step of a migration.
    pub fn open_slot(&self, slot: u16, from: usize, to: usize) {
        self.nodes[to].run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id(from)));
        self.nodes[from].run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)));
    }

    /// The second step. It moves up to `count` keys, and returns how many it has moved.
    pub fn move_keys(&self, slot: u16, from: usize, to: usize, count: usize) -> usize {
        let source = &self.nodes[from];
        let keys: Vec<Vec<u8>> = source.ask(&format!("CLUSTER GETKEYSINSLOT {slot} {count}"));
        if !keys.is_empty() {
            let mut migrate = redis::cmd("MIGRATE");
            migrate.arg("127.0.0.1").arg(self.nodes[to].address().port());
            migrate.arg(&["", "0", "10000", "REPLACE", "KEYS"]).arg(&keys);
            source.query::<()>(&migrate).unwrap();
        }
        keys.len()
    }

    /// The last step. It tells the new owner first, and then every other running master.
    pub fn assign_slot(&self, slot: u16, to: usize) {
        let command = format!("CLUSTER SETSLOT {slot} NODE {}", self.id(to));
        self.nodes[to].run(&command);
        self.running().filter(|it| it.info("role") == "master").for_each(|it| it.run(&command));
    }

    /// Waits until every running node knows all others, and sees every slot served.
    pub fn wait_until_healthy(&self) {
        let known = format!("cluster_known_nodes:{}\r", self.nodes.len());
        for node in self.running() {
            wait_until("the Cluster is healthy", || {
                let info: String = node.ask("CLUSTER INFO");
                let facts = ["cluster_state:ok", "cluster_slots_ok:16384", &known];
                facts.iter().all(|fact| info.contains(fact))
                    && !node.ask::<String>("CLUSTER NODES").contains("handshake")
            });
        }
    }

    fn id(&self, node: usize) -> String {
        self.nodes[node].ask("CLUSTER MYID")
    }

    fn running(&self) -> impl Iterator<Item = &Redis> {
        self.nodes.iter().filter(|node| node.is_running())
    }

    fn new_node(&self) -> Redis {
        let bus = Port::reserve();
        let mut node =
            Redis::start(&format!("cluster-port {}\n{}", bus.address.port(), self.settings));
        node.bus = Some(bus);
        node
    }

    fn join(&mut self, node: Redis) {
        let (port, bus) = (node.address().port(), node.bus.as_ref().unwrap().address.port());
        self.running().for_each(|it| it.run(&format!("CLUSTER MEET 127.0.0.1 {port} {bus}")));
        self.nodes.push(node);
    }
}

fn claims(node: &Redis, slot: u16) -> bool {
    let nodes: String = node.ask("CLUSTER NODES");
    let own = nodes.lines().find(|line| line.contains("myself")).unwrap();
    own.split(' ').skip(8).filter(|range| !range.starts_with('[')).any(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        (first.parse().unwrap()..=last.parse().unwrap()).contains(&slot)
    })
}
