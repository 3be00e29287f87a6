//! The method that all rows share: interleaved repeats on pinned cores, and ratios within each.

use std::cell::RefCell;
use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, Result};

use super::report::{Column, Table, summary};
use crate::process::Process;
use crate::sys;

pub(super) struct Bench {
    pub(super) is_quick: bool,
    repeats: usize,
    server_core: usize,
    load_core: usize,
    /// The tables printed so far, for the chart.
    pub(super) tables: RefCell<Vec<Table>>,
}

impl Bench {
    pub(super) fn new(repeats: usize, is_quick: bool) -> Result<Self> {
        let repeats = if is_quick { 1 } else { repeats };
        let cores = sys::allowed_cores()?;
        let server_core = *cores.first().context("no core is allowed")?;
        let load_core = *cores.get(1).unwrap_or(&server_core);
        println!(
            "Server on core {server_core}, load on core {load_core}. \
             Median (lowest to highest) of {repeats}."
        );
        if is_quick || cfg!(debug_assertions) || server_core == load_core {
            println!(
                "These are not results: those take a full run, a release build and two cores."
            );
        }
        Ok(Self { is_quick, repeats, server_core, load_core, tables: RefCell::default() })
    }

    /// `full`, or a fiftieth of it in a quick run.
    pub(super) fn size(&self, full: usize) -> usize {
        if self.is_quick { full.div_ceil(50) } else { full }
    }

    pub(super) fn millis(&self, full: usize) -> Duration {
        Duration::from_millis(self.size(full) as u64)
    }

    /// Starts a server on its core, and moves this thread to the other.
    pub(super) fn launch<T>(&self, start: impl FnOnce() -> Result<T>) -> Result<T> {
        self.launch_on(&[self.server_core], start)
    }

    /// The same for a server that may also use the load's core.
    pub(super) fn launch_on_both_cores<T>(&self, start: impl FnOnce() -> Result<T>) -> Result<T> {
        self.launch_on(&[self.server_core, self.load_core], start)
    }

    fn launch_on<T>(&self, cores: &[usize], start: impl FnOnce() -> Result<T>) -> Result<T> {
        sys::pin_to(cores)?;
        let server = start();
        sys::pin_to(&[self.load_core])?;
        server
    }

    /// Starts and measures a new server for each subject in turn, once per repeat. Returns each
    /// subject's samples.
    pub(super) fn interleave<Subject: Display, Server, Sample>(
        &self,
        subjects: &[Subject],
        start: impl Fn(&Subject) -> Result<Server>,
        measure: impl Fn(&Subject, Server) -> Result<Sample>,
    ) -> Result<Vec<Vec<Sample>>> {
        let mut subjects: Vec<_> = subjects.iter().collect();
        rotate(&mut subjects, self.repeats, |subject| {
            measure(subject, self.launch(|| start(subject))?)
        })
    }

    /// Measures servers that stay up. In each repeat every one has several `turns`, whose median is
    /// its sample: the shorter the turns, the more alike the machine treats them.
    pub(super) fn alternate<const N: usize, Subject: Display>(
        &self,
        subjects: &mut [Subject],
        turns: usize,
        measure: impl FnMut(&mut Subject) -> Result<[f64; N]>,
    ) -> Result<Vec<Vec<[f64; N]>>> {
        let turns = self.size(turns);
        let median = |repeat: &[[f64; N]]| {
            std::array::from_fn(|n| summary(repeat.iter().map(|turn| turn[n]))[0])
        };
        let samples = rotate(subjects, self.repeats * turns, measure)?;
        Ok(samples.iter().map(|own| own.chunks(turns).map(median).collect()).collect())
    }

    /// Prints a table in which the first subject is compared with the others.
    pub(super) fn print<const N: usize>(
        &self,
        title: impl Into<String>,
        subjects: &[impl Display],
        columns: [Column; N],
        samples: &[Vec<[f64; N]>],
    ) {
        let table = Table::new(title.into(), subjects, columns, samples);
        println!("\n{table}");
        self.tables.borrow_mut().push(table);
    }
}

/// Each round starts with another subject, so that none always has the same place.
fn rotate<Subject: Display, Sample>(
    subjects: &mut [Subject],
    rounds: usize,
    mut measure: impl FnMut(&mut Subject) -> Result<Sample>,
) -> Result<Vec<Vec<Sample>>> {
    let mut samples: Vec<Vec<_>> = subjects.iter().map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for index in (0..subjects.len()).cycle().skip(round).take(subjects.len()) {
            let sample = measure(&mut subjects[index]);
            samples[index].push(sample.with_context(|| format!("measuring {}", subjects[index]))?);
        }
    }
    Ok(samples)
}

/// The server's CPU time in microseconds for each of the items that `work` counts.
pub(super) fn cpu_each(server: &Process, work: impl FnOnce() -> Result<u64>) -> Result<f64> {
    cpu_of_all([server], work).map(|[cpu]| cpu)
}

/// The same for several processes.
pub(super) fn cpu_of_all<const N: usize>(
    processes: [&Process; N],
    work: impl FnOnce() -> Result<u64>,
) -> Result<[f64; N]> {
    let times = || processes.iter().map(|it| sys::cpu_time(it.id())).collect::<Result<Vec<_>>>();
    let (before, items, after) = (times()?, work()?, times()?);
    Ok(std::array::from_fn(|n| (after[n] - before[n]).as_secs_f64() * 1e6 / items as f64))
}

/// One side of a comparison: its name in the table, and what is needed to measure it.
pub(super) struct Named<T>(pub(super) String, pub(super) T);

impl<T> Display for Named<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}
