//! Clients made with the official JavaScript SDK, in a Node.js process that reports their events.
//!
//! They share the mixed channel, over every transport, with deltas, with a filter or with neither.

mod plan;
mod verdict;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use clap::builder::ArgPredicate;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use self::plan::{KINDS, Kind, View, Wire, filter_of};
use super::node::token;
use crate::process::Process;
use crate::traffic::{ClientRecord, Filter, MixedFeed, Stats};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../xtask/js/drill/clients.js");

/// The option of a drill that also has `--from`.
#[derive(clap::Args)]
pub(super) struct Mix {
    /// How many more clients use the official JavaScript SDK, with every transport, deltas and
    /// filters. It takes 21 to have each kind. With `--from`, the default is 0
    #[arg(
        long = "sdk-clients",
        value_name = "SDK_CLIENTS",
        default_value_t = KINDS,
        default_value_if("from", ArgPredicate::IsPresent, "0"),
        value_parser = clap::value_parser!(u32).range(..=100)
    )]
    pub(super) count: u32,
}

impl Mix {
    pub(super) fn is_on(&self) -> bool {
        self.count > 0
    }

    /// Keys for `[clients]`. Without the mix there are none, as an earlier gateway may refuse them.
    pub(super) fn client_settings(&self) -> &'static str {
        if self.is_on() { "compression = true" } else { "" }
    }

    /// The same for the mixed channel's namespace.
    pub(super) fn channel_settings(&self) -> &'static str {
        if self.is_on() { "allowed_delta_types = ['fossil']\nallow_tags_filter = true" } else { "" }
    }

    pub(super) fn records(&self, channel: usize) -> impl Iterator<Item = ClientRecord> {
        (0..self.count as usize).map(move |client| {
            let mut record = ClientRecord::new(channel);
            record.filter = filter_of(client);
            record
        })
    }

    /// With `keeps_calling`, each client sends a further command soon after each answer.
    pub(super) fn start(
        &self,
        server: SocketAddr,
        channel: &str,
        keeps_calling: bool,
    ) -> Result<SdkClients> {
        let plans = (0..self.count as usize).map(|client| {
            let Kind { wire, view } = Kind::of(client);
            Ok(json!({
                "token": token(&format!("sdk-{client}"))?,
                "channel": channel,
                "wire": wire,
                "deltas": view == View::Deltas,
                "filter": filter_of(client).map(Filter::to_json),
                "keepsCalling": keeps_calling,
            }))
        });
        let mut command = Command::new("node");
        command.arg(SCRIPT).arg(server.to_string());
        command.arg(serde_json::to_string(&plans.collect::<Result<Vec<_>>>()?)?);
        let seen = Seen {
            clients: vec![Tally::default(); self.count as usize],
            keeps_calling,
            ..Seen::default()
        };
        Ok(SdkClients { process: Process::spawn(command)?, seen })
    }
}

pub(super) struct SdkClients {
    process: Process,
    seen: Seen,
}

/// What the clients reported, beyond what their records hold.
#[derive(Default)]
pub(super) struct Seen {
    clients: Vec<Tally>,
    keeps_calling: bool,
    /// The highest number that had come when the last restart or upgrade was over.
    mark: usize,
    /// How often the SDK reported each error or ending, and for which kind of client.
    incidents: BTreeMap<String, u64>,
}

#[derive(Clone, Default)]
struct Tally {
    /// What each of its connections really used.
    wires: Vec<Wire>,
    payloads: u64,
    wrong_payloads: u64,
    deltas: u64,
    /// The number of the last publication that came as a delta.
    last_delta: usize,
    answers: u64,
    failed_calls: u64,
    /// The highest number that it had when it sent the last command that was answered.
    last_answer: usize,
}

#[derive(Deserialize)]
struct Report {
    client: usize,
    #[serde(flatten)]
    event: Event,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "lowercase")]
enum Event {
    Connected { wire: Wire },
    Subscribed { recovered: bool },
    Subscribing,
    Unsubscribed,
    Publication { data: Value, delta: bool },
    Answered { after: usize },
    Unanswered,
    Incident { cause: String },
}

impl SdkClients {
    /// Adds the events since the last call to the records from number `first` on.
    ///
    /// It locks for each event, because the other clients answer no ping while they wait for `stats`.
    pub(super) fn update(&mut self, stats: &Mutex<Stats>, first: usize) -> Result<()> {
        if let Some(status) = self.process.wait_until(Instant::now())? {
            bail!(
                "the SDK's clients ended with {status}:\n{}",
                self.process.new_lines().join("\n")
            );
        }
        for line in self.process.new_lines() {
            // Any other line comes from Node itself, such as a warning.
            if !line.starts_with('{') {
                eprintln!("{line}");
                continue;
            }
            let Report { client, event } =
                serde_json::from_str(&line).with_context(|| format!("unexpected {line}"))?;
            self.seen.add(client, event, &mut stats.lock().records[first + client]);
        }
        Ok(())
    }

    /// Notes that the last restart or upgrade is over, when the mixed channel has reached `number`.
    pub(super) fn mark(&mut self, number: usize) {
        self.seen.mark = number;
    }

    /// Whether deltas and answers have come since the mark, for all who ask for them.
    pub(super) fn have_resumed(&self) -> bool {
        self.seen.without_deltas().is_empty() && self.seen.without_answers().is_empty()
    }

    /// Ends the process, and with it every connection.
    pub(super) fn finish(self) -> Seen {
        self.seen
    }
}

impl Seen {
    fn add(&mut self, client: usize, event: Event, record: &mut ClientRecord) {
        let tally = &mut self.clients[client];
        match event {
            Event::Connected { wire } => tally.wires.push(wire),
            Event::Subscribed { recovered } => record.subscribed(recovered),
            Event::Subscribing => record.is_subscribed = false,
            Event::Unsubscribed => (record.is_subscribed, record.has_given_up) = (false, true),
            Event::Publication { data, delta } => {
                tally.payloads += 1;
                tally.wrong_payloads += u64::from(!MixedFeed::is_intact(&data));
                if let Some(number) = data["number"].as_u64() {
                    record.received(number as usize);
                }
                if delta {
                    (tally.deltas, tally.last_delta) = (tally.deltas + 1, record.highest());
                }
            }
            Event::Answered { after } => {
                (tally.answers, tally.last_answer) = (tally.answers + 1, after);
            }
            Event::Unanswered => tally.failed_calls += 1,
            Event::Incident { cause } => {
                *self.incidents.entry(format!("{}, {cause}", Kind::of(client))).or_default() += 1;
            }
        }
    }

    fn without_deltas(&self) -> Vec<Kind> {
        self.kinds_where(|kind, it| kind.view == View::Deltas && it.last_delta <= self.mark)
    }

    fn without_answers(&self) -> Vec<Kind> {
        self.kinds_where(|_, it| self.keeps_calling && it.last_answer <= self.mark)
    }

    fn kinds_where(&self, holds: impl Fn(Kind, &Tally) -> bool) -> Vec<Kind> {
        let clients = (0..).map(Kind::of).zip(&self.clients);
        clients.filter(|&(kind, tally)| holds(kind, tally)).map(|(kind, _)| kind).collect()
    }
}
