//! Clients subscribe, publish, stall, drop and recover at random, while loops are drained and the
//! backend fails. The channels lie in different shards. Everything but the sockets is real,
//! and a seed decides what runs next.
//!
//! `SIMULATION_SEEDS=100..5000 cargo test -p neap-gateway simulation` runs other seeds.

mod allocation;
mod app;
mod machine;
mod model;
mod stampede;

use std::ops::Range;
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;

use app::App;
use machine::{LOOPS, Machine};
use model::Model;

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

/// Each could be mistaken for another, or for a namespace or a list.
const USERS: [&str; 6] = ["ann", "bob", "ann,bob", "vetted:ann", "x#ann", "é"];

fn personal(user: &str) -> String {
    format!("#{user}")
}

fn all_channels() -> Vec<String> {
    SHARED.map(String::from).into_iter().chain(USERS.map(personal)).collect()
}

struct World {
    rng: Rng,
    apps: Vec<App>,
    draining: Option<usize>,
    model: Model,
    machine: Machine,
}

impl World {
    fn step(&mut self) {
        let Self { rng, apps, draining, model, machine } = self;
        let app = &mut apps[rng.usize(..USERS.len())];
        machine.witness(model);
        match rng.u32(..1000) {
            0..120 => machine.run_publishers(),
            120..150 => machine.stall_engine(rng.u8(..3) == 0),
            150..350 => machine.run_loop(rng.usize(..LOOPS)),
            350..550 => app.read(model),
            550..760 if app.is_online() => app.act(rng, model),
            550..760 => {
                let open = draining.map_or(rng.usize(..LOOPS), |draining| (draining + 1) % LOOPS);
                app.connect(machine, open, rng);
            }
            760..840 => {
                let channel = if rng.u8(..4) == 0 {
                    personal(app.user)
                } else {
                    SHARED[rng.usize(..3)].into()
                };
                for _ in 0..if rng.u8(..8) == 0 { 20 } else { 1 } {
                    machine.publish(&channel, model.payload(rng));
                }
            }
            840..910 if app.home() == *draining => app.be_drained(model),
            910..970 => self.pass_up_to(40),
            970..972 => self.pass_up_to(20_000),
            972..982 => app.stall(rng.bool()),
            982..988 => app.drop_connection(),
            988..992 => machine.backend.set_outage(rng.u8(..3) == 0),
            992..1000 if draining.is_none() => *draining = Some(rng.usize(..LOOPS)),
            _ if apps.iter().all(|app| app.home() != *draining) => *draining = None,
            _ => {}
        }
    }

    fn pass_up_to(&mut self, millis: u64) {
        let time = Duration::from_millis(self.rng.u64(..millis));
        self.pass(time);
    }

    fn pass(&mut self, time: Duration) {
        self.machine.pass(time);
        self.apps.iter_mut().for_each(|app| app.pass(time));
    }

    /// Once the trouble is over, everybody must end up with everything.
    fn settle(&mut self) {
        self.machine.backend.set_outage(false);
        self.machine.stall_engine(false);
        self.apps.iter_mut().for_each(|app| app.stall(false));
        for _ in 0..300 {
            self.pass(Duration::from_millis(100));
            self.machine.run_publishers();
            (0..LOOPS).for_each(|index| self.machine.run_loop(index));
            for app in &mut self.apps {
                self.machine.witness(&mut self.model);
                app.read(&mut self.model);
                match app.is_online() {
                    true if app.is_told_to_go() => app.be_drained(&self.model),
                    true => app.resubscribe(),
                    false => app.connect(&self.machine, 0, &mut self.rng),
                }
            }
        }
        self.apps.iter().for_each(|app| app.assert_up_to_date(&self.model));
        self.model.check_commands(&self.machine.backend.executed());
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
            apps: USERS.map(App::new).into(),
            draining: None,
            model: Model::new(seen),
            machine: Machine::new(seed),
        };
        (0..STEPS).for_each(|_| world.step());
        world.settle();
        seen = world.model.into_tally();
    }
    println!("{seen:#?}");
    // Few seeds may well miss some.
    if seeds().count() >= 40 {
        let wanted = ["recovered", "not recovered", "trespass", "discarded", "error 100"];
        let closes = ["error 111", "close 3001", "close 3008", "close 3013"];
        for what in wanted.into_iter().chain(closes) {
            assert!(seen.contains_key(what), "the simulation never came to `{what}`");
        }
    }
}
