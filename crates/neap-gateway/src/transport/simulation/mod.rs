//! Clients subscribe, publish, stall, drop and recover at random, while loops are drained and the
//! backend fails. The channels lie in different shards. Everything but the sockets is real,
//! and a seed decides what runs next.
//!
//! `SIMULATION_SEEDS=100..5000 cargo test -p neap-gateway simulation` runs other seeds.

mod allocation;
mod burst;
mod client;
mod framing;
mod model;
mod node;

use std::ops::Range;
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;

use client::SimulatedClient;
use model::Model;
use node::{LOOPS, SimulatedNode};

const STEPS: usize = 1500;

const HISTORY: u64 = 12;

const SETTINGS: &str = "
    clients.max_queue = '8KiB'
    [channels.default]
    history_size = 12
    history_ttl = '1d'
    allow_user_limited_channels = true
    [channels.namespaces.vetted]
    history_size = 12
    history_ttl = '1d'
    subscribe_proxy_enabled = true
    publish_proxy_enabled = true
";

const SHARED: [&str; 3] = ["a", "b", "vetted:c"];

/// User ids that could be mistaken for each other, for a namespace or for a list of users.
const USERS: [&str; 6] = ["ann", "bob", "ann,bob", "vetted:ann", "x#ann", "é"];

fn personal(user: &str) -> String {
    format!("#{user}")
}

fn all_channels() -> Vec<String> {
    SHARED.map(String::from).into_iter().chain(USERS.map(personal)).collect()
}

struct World {
    rng: Rng,
    clients: Vec<SimulatedClient>,
    draining: Option<usize>,
    model: Model,
    node: SimulatedNode,
}

impl World {
    fn step(&mut self) {
        let Self { rng, clients, draining, model, node } = self;
        let client = &mut clients[rng.usize(..USERS.len())];
        node.observe(model);
        match rng.u32(..1000) {
            0..120 => node.run_publishers(),
            120..150 => node.stall_engine(rng.u8(..3) == 0),
            150..350 => node.run_loop(rng.usize(..LOOPS)),
            350..550 => client.read(model),
            550..760 if client.is_online() => client.act(rng, model),
            550..760 => {
                let open = draining.map_or(rng.usize(..LOOPS), |draining| (draining + 1) % LOOPS);
                client.connect(node, open, rng);
            }
            760..840 => {
                let channel = if rng.u8(..4) == 0 {
                    personal(client.user)
                } else {
                    SHARED[rng.usize(..3)].into()
                };
                for _ in 0..if rng.u8(..8) == 0 { 20 } else { 1 } {
                    node.publish(&channel, model.payload(rng));
                }
            }
            840..910 if client.loop_index() == *draining => client.drain(model),
            910..970 => self.advance_up_to(40),
            970..972 => self.advance_up_to(20_000),
            972..982 => client.stall(rng.bool()),
            982..988 => client.drop_connection(),
            988..992 => node.backend.set_outage(rng.u8(..3) == 0),
            992..1000 if draining.is_none() => *draining = Some(rng.usize(..LOOPS)),
            _ if clients.iter().all(|client| client.loop_index() != *draining) => *draining = None,
            _ => {}
        }
    }

    fn advance_up_to(&mut self, millis: u64) {
        let time = Duration::from_millis(self.rng.u64(..millis));
        self.advance(time);
    }

    fn advance(&mut self, time: Duration) {
        self.node.advance(time);
        self.clients.iter_mut().for_each(|client| client.advance(time));
    }

    /// Ends all faults, and checks that every client then catches up.
    fn settle(&mut self) {
        self.node.backend.set_outage(false);
        self.node.stall_engine(false);
        self.clients.iter_mut().for_each(|client| client.stall(false));
        for _ in 0..300 {
            self.advance(Duration::from_millis(100));
            self.node.run_publishers();
            (0..LOOPS).for_each(|index| self.node.run_loop(index));
            for client in &mut self.clients {
                self.node.observe(&mut self.model);
                client.read(&mut self.model);
                match client.is_online() {
                    true if client.is_draining() => client.drain(&self.model),
                    true => client.resubscribe(),
                    false => client.connect(&self.node, 0, &mut self.rng),
                }
            }
        }
        self.clients.iter().for_each(|client| client.assert_up_to_date(&self.model));
        self.model.check_commands(&self.node.backend.executed());
    }
}

struct NameOnFailure(u64);

impl Drop for NameOnFailure {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("to repeat this: SIMULATION_SEEDS={}..{}", self.0, self.0 + 1);
        }
    }
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("SIMULATION_SEEDS") else { return 0..40 };
    let (start, end) = text.split_once("..").expect("SIMULATION_SEEDS is a range, such as 0..100");
    start.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn the_promises_hold_whatever_happens_in_whatever_order() {
    let mut seen = model::Tally::default();
    for seed in seeds() {
        let _name = NameOnFailure(seed);
        let mut world = World {
            rng: Rng::with_seed(seed),
            clients: USERS.map(SimulatedClient::new).into(),
            draining: None,
            model: Model::new(seen),
            node: SimulatedNode::new(seed),
        };
        (0..STEPS).for_each(|_| world.step());
        world.settle();
        seen = world.model.into_tally();
    }
    println!("{seen:#?}");
    // A run with fewer seeds may miss some of these cases.
    if seeds().count() >= 40 {
        let wanted = ["recovered", "not recovered", "forbidden", "discarded", "error 100"];
        let closes = ["error 111", "close 3001", "close 3008", "close 3013"];
        for what in wanted.into_iter().chain(closes) {
            assert!(seen.contains_key(what), "the simulation never came to `{what}`");
        }
    }
}
