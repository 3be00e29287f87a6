//! The slow-reader drill: one subscriber stops reading while 100 MB is published.

use std::io::ErrorKind;
use std::net::SocketAddr;

use anyhow::{Context, Result, bail, ensure};
use clap::{ValueEnum, value_parser};
use serde_json::{Value, json};
use tungstenite::error::ProtocolError;
use tungstenite::{Error, Message};

use super::check::{self, Check};
use crate::gateway::{Binary, Client, Gateway};
use crate::process::WAIT_LIMIT;
use crate::sys;

const CHANNEL: &str = "drill";
const PUBLICATIONS: u64 = 10_000;
const PADDING_BYTES: u64 = 10_000;
/// The readers catch up after this many publications. That is a fifth of `max_queue`, so however
/// busy the machine is, they are not slow themselves.
const ROUND: u64 = 20;
const HISTORY_SIZE: u64 = 1000;
/// How much the gateway may grow beyond its history.
const ALLOWANCE_BYTES: u64 = 32_000_000;
const SLOW: u16 = 3008;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many other clients subscribe, and keep reading
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u16).range(1..=500))]
    readers: u16,
    /// Break a promise on purpose, to see the drill fail
    #[arg(long)]
    fault: Option<Fault>,
    #[command(flatten)]
    binary: Binary,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Fault {
    /// Let a client's queue hold all that is published
    Unbounded,
    /// Leave a number out of the broadcast
    Gap,
}

pub(super) fn run(args: &Args) -> Result<()> {
    let max_queue = if args.fault == Some(Fault::Unbounded) { "256MiB" } else { "1MiB" };
    // No ping falls within the drill, so that only its queue can end the stalled client.
    let settings = format!(
        "[clients]\nping_interval = '1h'\nmax_queue = '{max_queue}'\n\
         [channels.default]\nhistory_size = {HISTORY_SIZE}\njoin_leave = false"
    );
    let Gateway { process, listener, api, home: _home } = args.binary.start(&settings)?;
    let mut stalled = Reader::subscribe(listener)?;
    let readers = (0..args.readers).map(|_| Reader::subscribe(listener));
    let mut readers = readers.collect::<Result<Vec<_>>>()?;

    let total = megabytes(PUBLICATIONS * PADDING_BYTES);
    println!("Publishing {total} to {} clients that read, and one that does not", args.readers);
    let padding = "x".repeat(PADDING_BYTES as usize);
    let before = sys::resident_bytes(process.id())?;
    let mut peak = before;
    for number in 1..=PUBLICATIONS {
        if args.fault != Some(Fault::Gap) || number != 2 {
            api.publish(CHANNEL, number, &padding)?;
        }
        if number % ROUND == 0 {
            peak = peak.max(sys::resident_bytes(process.id())?);
            readers.iter_mut().for_each(|reader| reader.read_up_to(number));
        }
    }
    stalled.read_up_to(PUBLICATIONS);

    let checks = [was_dropped(&stalled), missed_nothing(&readers), stayed_small(before, peak)];
    let failures = check::report(&checks, &process.into_log());
    ensure!(failures == 0, "the drill failed {failures} of its checks");
    Ok(())
}

struct Reader {
    client: Client,
    /// The number of the last publication. They start at 1, as do the offsets.
    last: u64,
    end: Option<End>,
}

enum End {
    Closed(u16),
    /// Without a close frame, which a client that reads nothing may never get.
    CutOff,
    Failed(anyhow::Error),
}

impl Reader {
    fn subscribe(address: SocketAddr) -> Result<Self> {
        let mut client = Client::open(address, sys::connect(address, 0, WAIT_LIMIT)?, 64 << 10)?;
        client.call("subscribe", json!({ "channel": CHANNEL }))?;
        Ok(Self { client, last: 0, end: None })
    }

    fn read_up_to(&mut self, number: u64) {
        while self.last < number && self.end.is_none() {
            self.end = self.read().unwrap_or_else(|error| Some(End::Failed(error)));
        }
    }

    fn read(&mut self) -> Result<Option<End>> {
        match self.client.read() {
            Ok(Message::Text(text)) => {
                text.lines().try_for_each(|line| self.record(line)).map(|()| None)
            }
            Ok(Message::Close(Some(frame))) => Ok(Some(End::Closed(frame.code.into()))),
            Ok(other) => bail!("unexpected {other:?}"),
            Err(Error::Protocol(ProtocolError::ResetWithoutClosingHandshake)) => {
                Ok(Some(End::CutOff))
            }
            Err(Error::Io(error)) if error.kind() == ErrorKind::ConnectionReset => {
                Ok(Some(End::CutOff))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn record(&mut self, line: &str) -> Result<()> {
        let reply: Value = serde_json::from_str(line)?;
        let publication = reply.pointer("/push/pub").with_context(|| format!("got {line}"))?;
        let (offset, data) = (&publication["offset"], &publication["data"]);
        let (number, next) = (&data["number"], self.last + 1);
        ensure!(*number == next && *offset == next, "got number {number} at offset {offset}");
        let length = data["padding"].as_str().map_or(0, str::len);
        ensure!(length as u64 == PADDING_BYTES, "got {length} bytes of padding");
        self.last = next;
        Ok(())
    }

    fn describe_end(&self) -> String {
        let end = match &self.end {
            None => "is still connected".into(),
            Some(End::Closed(code)) => format!("was closed with {code}"),
            Some(End::CutOff) => "was cut off".into(),
            Some(End::Failed(error)) => format!("failed ({error:#})"),
        };
        format!("{end} after {} of {PUBLICATIONS} publications", self.last)
    }
}

fn was_dropped(stalled: &Reader) -> Check {
    let passed = matches!(stalled.end, Some(End::Closed(SLOW) | End::CutOff));
    Check {
        name: "dropped",
        passed,
        finding: format!("the stalled client {}", stalled.describe_end()),
    }
}

fn missed_nothing(readers: &[Reader]) -> Check {
    let short: Vec<_> = readers.iter().filter(|reader| reader.end.is_some()).collect();
    let finding = match short.first() {
        None => format!("{} readers got {PUBLICATIONS} publications each, in order", readers.len()),
        Some(first) => {
            format!("{} readers fell short; the first {}", short.len(), first.describe_end())
        }
    };
    Check { name: "delivery", passed: short.is_empty(), finding }
}

fn stayed_small(before: u64, peak: u64) -> Check {
    let history = HISTORY_SIZE * PADDING_BYTES;
    let beyond = (peak - before).saturating_sub(history);
    let passed = beyond < ALLOWANCE_BYTES;
    let [before, peak, beyond, history, allowance] =
        [before, peak, beyond, history, ALLOWANCE_BYTES].map(megabytes);
    let finding = format!(
        "from {before} to a peak of {peak}: {beyond} beyond {history} of history (limit {allowance})"
    );
    Check { name: "memory", passed, finding }
}

fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}
