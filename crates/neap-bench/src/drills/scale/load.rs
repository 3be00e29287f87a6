//! A process that holds a share of the clients, and the drill's connection to it.
//!
//! The drill sends a plan and then questions, each as a line of JSON. The process ends with that
//! connection.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use socket2::SockRef;

use super::client::{Client, Shared};
use crate::process::{Process, WAIT_LIMIT};
use crate::sys;
use crate::traffic::{ClientRecord, TaskThread};

#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub(super) nodes: Vec<SocketAddr>,
    pub(super) numbers: Range<usize>,
    /// The time between two clients' first connections.
    pub(super) spacing: Duration,
    /// The time stamps in payloads are counted from this moment.
    pub(super) origin: SystemTime,
}

/// Each question also brings the process up to date.
#[derive(Serialize, Deserialize)]
struct Question {
    excluded: Option<usize>,
    /// The last number in the room.
    room: usize,
    /// The last number in each client's personal channel, or nothing while those are not known.
    personal: Vec<usize>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Report {
    pub(super) connected: usize,
    pub(super) personal: Tally,
    pub(super) room: Tally,
    /// The age in microseconds of the slowest delivery in the room since the last report.
    pub(super) slowest_in_room: u64,
    pub(super) close_causes: BTreeMap<String, u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Tally {
    pub(super) due: u64,
    /// How many clients still lack the last number.
    pub(super) behind: u64,
    pub(super) lost: u64,
    /// Deliveries that came twice, or out of order.
    pub(super) misplaced: u64,
    pub(super) recovered: u64,
    pub(super) unrecovered: u64,
    /// How many clients never subscribed a second time.
    pub(super) unmoved: u64,
}

impl Tally {
    fn of(record: &ClientRecord, last: usize) -> Self {
        Self {
            due: last as u64,
            behind: u64::from(!record.has_reached(last)),
            lost: record.lost(last),
            misplaced: record.duplicated + record.reordered,
            recovered: record.recovered,
            unrecovered: record.unrecovered(),
            unmoved: u64::from(record.subscriptions < 2),
        }
    }

    fn add(&mut self, other: &Self) {
        self.due += other.due;
        self.behind += other.behind;
        self.lost += other.lost;
        self.misplaced += other.misplaced;
        self.recovered += other.recovered;
        self.unrecovered += other.unrecovered;
        self.unmoved += other.unmoved;
    }
}

impl Report {
    fn add(&mut self, other: Self) {
        self.connected += other.connected;
        self.personal.add(&other.personal);
        self.room.add(&other.room);
        self.slowest_in_room = self.slowest_in_room.max(other.slowest_in_room);
        for (cause, count) in other.close_causes {
            *self.close_causes.entry(cause).or_default() += count;
        }
    }
}

/// The drill's end of the connection to one process of clients.
pub(super) struct Load {
    link: BufReader<TcpStream>,
    numbers: Range<usize>,
    _process: Process,
}

impl Load {
    pub(super) fn start(plan: Plan) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        // The accepted socket inherits this limit.
        SockRef::from(&listener).set_read_timeout(Some(WAIT_LIMIT))?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("clients").arg(listener.local_addr()?.to_string());
        let process = Process::spawn(command)?;
        let mut link = BufReader::new(listener.accept().context("the clients did not start")?.0);
        send(link.get_mut(), &plan)?;
        Ok(Self { link, numbers: plan.numbers, _process: process })
    }

    /// The sum of all the processes' reports. `personal` has every client's last number, or none.
    pub(super) fn ask_all(
        loads: &mut [Self],
        excluded: Option<usize>,
        room: usize,
        personal: &[usize],
    ) -> Result<Report> {
        for Self { link, numbers, .. } in &mut *loads {
            let personal = personal.get(numbers.clone()).unwrap_or_default().to_vec();
            send(link.get_mut(), &Question { excluded, room, personal })?;
        }
        let mut sum = Report::default();
        for Self { link, .. } in loads {
            let line = link.lines().next().context("a process of clients has ended")??;
            sum.add(serde_json::from_str(&line)?);
        }
        Ok(sum)
    }
}

fn send(link: &mut TcpStream, message: &impl Serialize) -> Result<()> {
    Ok(link.write_all((serde_json::to_string(message)? + "\n").as_bytes())?)
}

/// Runs in the process of clients, until the drill closes the connection.
pub(crate) fn hold_clients(drill: SocketAddr) -> Result<()> {
    let mut link = TcpStream::connect(drill)?;
    let mut lines = BufReader::new(link.try_clone()?).lines();
    let Plan { nodes, numbers, spacing, origin } =
        serde_json::from_str(&lines.next().context("the drill sent no plan")??)?;
    sys::allow_connections(numbers.len())?;
    let shared = Arc::new(Mutex::new(Shared {
        connections: vec![0; nodes.len()],
        nodes,
        excluded: None,
        records: vec![Default::default(); numbers.len()],
        slowest_in_room: 0,
        close_causes: BTreeMap::new(),
        origin: Instant::now() - origin.elapsed()?,
    }));
    let runtime = TaskThread::start()?;
    for (index, number) in numbers.enumerate() {
        let client = Client::new(number, index, Arc::clone(&shared));
        runtime.spawn(client.run_after(spacing * index as u32));
    }
    for line in lines {
        let question = serde_json::from_str(&line?)?;
        let report = answer(&mut shared.lock(), question);
        send(&mut link, &report)?;
    }
    Ok(())
}

fn answer(shared: &mut Shared, Question { excluded, room, personal }: Question) -> Report {
    shared.excluded = excluded;
    let mut report = Report {
        slowest_in_room: std::mem::take(&mut shared.slowest_in_room),
        close_causes: shared.close_causes.clone(),
        ..Report::default()
    };
    for (index, [own, in_room]) in shared.records.iter().enumerate() {
        report.connected += usize::from(own.is_subscribed && in_room.is_subscribed);
        report.personal.add(&Tally::of(own, personal.get(index).copied().unwrap_or(0)));
        report.room.add(&Tally::of(in_room, room));
    }
    report
}
