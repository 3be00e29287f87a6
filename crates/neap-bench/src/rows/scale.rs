//! The gateway's CPU time per item, at a usual size and at ten times that.

use anyhow::{Result, ensure};
use serde_json::json;

use super::compare::Bench;
use super::report::{markdown, spread};
use crate::gateway::{Binary, Client, Gateway};
use crate::process::WAIT_LIMIT;
use crate::sys;

const FACTOR: usize = 10;

/// How many commands one message holds, and how many channels one connection has.
const GROUP: usize = 100;

/// How often a large list is read. A small one is read `FACTOR` times as often.
const READS: usize = 10;

/// No limit may refuse the large size, and no ping may fall into a measurement.
const SETTINGS: &str = "threads = 1
[clients]
max_command_rate = 0
max_queue = '16MiB'
ping_interval = '1h'
[channels.default]
presence = false
join_leave = false
[channels.namespaces.room]
presence = true
history_size = 10000
history_ttl = '1h'
allow_subscribe_for_client = true
allow_subscribe_for_anonymous = true
allow_publish_for_client = true
allow_publish_for_anonymous = true
allow_presence_for_client = true
allow_presence_for_anonymous = true";

const ROOM: &str = "room:all";

/// Some work, in phases that are measured one by one.
struct Workload {
    items: &'static str,
    usual: usize,
    phases: &'static [&'static str],
    run: fn(&mut Trial) -> Result<()>,
}

const WORKLOADS: [Workload; 3] = [
    Workload { items: "members", usual: 1_000, phases: &["Join", "List", "Leave"], run: presence },
    Workload {
        items: "channels",
        usual: 10_000,
        phases: &["Subscribe", "Unsubscribe"],
        run: channels,
    },
    Workload { items: "publications", usual: 1_000, phases: &["Store", "Recover"], run: recovery },
];

pub(super) fn run(bench: &Bench, binary: &Binary) -> Result<()> {
    println!("\nThe gateway at ten times the usual size: CPU per item, in µs\n");
    let header = ["Work", "Sizes", "Usual", "Tenfold", "Tenfold / usual"];
    let mut lines = Vec::new();
    for Workload { items, usual, phases, run } in WORKLOADS {
        let usual = bench.size(usual);
        let large = usual * FACTOR;
        let samples = bench.interleave(
            &[usual, large],
            |_| binary.start(SETTINGS),
            |&size, gateway| {
                let mut trial = Trial::new(&gateway, size, READS * large / size)?;
                let outcome = run(&mut trial).map(|()| trial.costs);
                outcome.inspect_err(|_| eprintln!("{}", gateway.process.into_log()))
            },
        )?;
        for (index, phase) in phases.iter().enumerate() {
            let costs = |size: usize| samples[size].iter().map(|costs| costs[index]);
            lines.push(vec![
                phase.to_string(),
                format!("{usual} and {large} {items}"),
                spread(costs(0), 2),
                spread(costs(1), 2),
                spread(costs(1).zip(costs(0)).map(|(large, usual)| large / usual), 2),
            ]);
        }
    }
    println!("{}", markdown(header.map(String::from).into(), lines));
    Ok(())
}

/// One workload at one size, against a new gateway.
struct Trial<'a> {
    gateway: &'a Gateway,
    size: usize,
    reads: usize,
    /// A connection that takes large replies.
    reader: Client,
    /// Microseconds per item, for each phase so far.
    costs: Vec<f64>,
}

impl<'a> Trial<'a> {
    fn new(gateway: &'a Gateway, size: usize, reads: usize) -> Result<Self> {
        let reader = connect(gateway, 0, 128 << 10)?;
        Ok(Self { gateway, size, reads, reader, costs: Vec::new() })
    }

    fn clients(&self, count: usize) -> Result<Vec<Client>> {
        sys::allow_connections(count)?;
        (0..count).map(|index| connect(self.gateway, index, 1024)).collect()
    }

    fn measure(
        &mut self,
        items: usize,
        work: impl FnOnce(&mut Client) -> Result<()>,
    ) -> Result<()> {
        let before = sys::cpu_time(self.gateway.process.id())?;
        work(&mut self.reader)?;
        // The answer comes after all that the engine still had to do.
        self.members()?;
        let spent = sys::cpu_time(self.gateway.process.id())? - before;
        self.costs.push(spent.as_secs_f64() * 1e6 / items as f64);
        Ok(())
    }

    fn members(&mut self) -> Result<u64> {
        let stats = self.reader.call("presence_stats", json!({ "channel": ROOM }))?;
        Ok(stats["num_clients"].as_u64().unwrap_or(0))
    }
}

fn connect(gateway: &Gateway, index: usize, read_bytes: usize) -> Result<Client> {
    Client::open(gateway.listener, sys::connect(gateway.listener, index, WAIT_LIMIT)?, read_bytes)
}

fn presence(trial: &mut Trial) -> Result<()> {
    let (size, reads) = (trial.size, trial.reads);
    let mut members = trial.clients(size)?;
    let mut each = |method| {
        let call = |member: &mut Client| member.call(method, json!({ "channel": ROOM })).map(drop);
        members.iter_mut().try_for_each(call)
    };
    trial.measure(size, |_| each("subscribe"))?;
    trial.measure(size * reads, |reader| {
        for _ in 0..reads {
            let result = reader.call("presence", json!({ "channel": ROOM }))?;
            let listed = result["presence"].as_object().map_or(0, |members| members.len());
            ensure!(listed == size, "{listed} of {size} members were listed");
        }
        Ok(())
    })?;
    trial.measure(size, |_| each("unsubscribe"))?;
    ensure!(trial.members()? == 0, "members stayed after they had left");
    Ok(())
}

fn channels(trial: &mut Trial) -> Result<()> {
    let mut clients = trial.clients(trial.size / GROUP)?;
    for method in ["subscribe", "unsubscribe"] {
        trial.measure(trial.size, |_| {
            for (index, client) in clients.iter_mut().enumerate() {
                // A connection's channels lie far apart in any order of names.
                let request = |number| json!({ "channel": format!("{number:02}-{index:04}") });
                client.call_all(method, (0..GROUP).map(request))?;
            }
            Ok(())
        })?;
    }
    Ok(())
}

fn recovery(trial: &mut Trial) -> Result<()> {
    let (size, reads) = (trial.size, trial.reads);
    let numbers: Vec<_> = (1..=size).collect();
    trial.measure(size, |reader| {
        let request = |n| json!({ "channel": ROOM, "data": format!("{n:062}") });
        let mut groups = numbers.chunks(GROUP);
        groups.try_for_each(|group| reader.call_all("publish", group.iter().map(request)).map(drop))
    })?;
    trial.measure(size * reads, |reader| {
        for _ in 0..reads {
            let result = reader.call("subscribe", json!({ "channel": ROOM, "recover": true }))?;
            let publications = result["publications"].as_array().into_iter().flatten();
            let offsets = publications.map(|publication| &publication["offset"]);
            ensure!(offsets.eq(numbers.iter().copied()), "not all {size} were recovered in order");
            reader.call("unsubscribe", json!({ "channel": ROOM }))?;
        }
        Ok(())
    })
}
