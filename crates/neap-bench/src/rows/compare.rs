//! The method that all rows share: interleaved repeats on pinned cores, and a table of medians.

use std::fmt::Display;
use std::net::SocketAddr;

use anyhow::{Context, Result};

use crate::peers::Peer;
use crate::process::Process;
use crate::sys;

pub(super) struct Bench {
    pub(super) is_quick: bool,
    repeats: usize,
    server_core: usize,
    load_core: usize,
}

/// A figure that a row measures. The first of a row's columns is the one that is compared.
pub(super) struct Column {
    pub(super) title: &'static str,
    pub(super) decimals: usize,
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
        Ok(Self { is_quick, repeats, server_core, load_core })
    }

    /// Calls `measure` on a new process of each peer in turn, once per repeat, and prints a table.
    pub(super) fn compare<const N: usize>(
        &self,
        title: &str,
        peers: &[Peer],
        columns: [Column; N],
        measure: impl Fn(&Process, SocketAddr) -> Result<[f64; N]>,
    ) -> Result<()> {
        println!("\n{title}\n");
        let samples = self.interleave(
            peers,
            |peer| peer.start(),
            |_, (server, address)| {
                measure(&server, address).inspect_err(|_| eprintln!("{}", server.into_log()))
            },
        )?;
        println!("{}", table(peers, &columns, &samples)?);
        Ok(())
    }

    /// Starts and measures a server for each subject in turn, once per repeat. Returns each
    /// subject's samples.
    pub(super) fn interleave<Subject: Display, Server, Sample: Clone>(
        &self,
        subjects: &[Subject],
        start: impl Fn(&Subject) -> Result<Server>,
        measure: impl Fn(&Subject, Server) -> Result<Sample>,
    ) -> Result<Vec<Vec<Sample>>> {
        let mut samples = vec![Vec::new(); subjects.len()];
        for repeat in 0..self.repeats {
            // Each repeat starts with another subject, so that none always has the same place.
            let turns = subjects.iter().enumerate().cycle().skip(repeat).take(subjects.len());
            for (index, subject) in turns {
                sys::pin_to(self.server_core)?;
                let server = start(subject)?;
                sys::pin_to(self.load_core)?;
                let sample = measure(subject, server);
                samples[index].push(sample.with_context(|| format!("measuring {subject}"))?);
            }
        }
        Ok(samples)
    }
}

/// Markdown, from each peer's samples in the order of the repeats.
fn table<const N: usize>(
    peers: &[Peer],
    columns: &[Column; N],
    samples: &[Vec<[f64; N]>],
) -> Result<String> {
    let neap = peers.iter().position(|&peer| peer == Peer::Neap).context("neap is not measured")?;

    let mut header = vec!["Server".to_owned()];
    header.extend(columns.iter().map(|column| column.title.to_owned()));
    header.insert(2, "neap / this".to_owned());
    let mut lines = Vec::new();

    for (peer, own) in peers.iter().zip(samples) {
        let mut line = vec![peer.to_string()];
        line.extend(columns.iter().enumerate().map(|(index, column)| {
            spread(own.iter().map(|sample| sample[index]), column.decimals)
        }));
        // A ratio is taken within a repeat, so that a slow spell of the machine cancels out.
        let ratios = samples[neap].iter().zip(own).map(|(neap, own)| neap[0] / own[0]);
        line.insert(2, if *peer == Peer::Neap { String::new() } else { spread(ratios, 2) });
        lines.push(line);
    }
    Ok(markdown(header, lines))
}

pub(super) fn markdown(header: Vec<String>, body: Vec<Vec<String>>) -> String {
    let rule = vec!["---".to_owned(); header.len()];
    let lines = [vec![header, rule], body].concat();
    let width = |index: usize| lines.iter().map(|line| line[index].chars().count()).max();
    let render = |line: &Vec<String>| {
        let cells = line.iter().enumerate();
        let cells = cells.map(|(index, cell)| format!("| {cell:0$} ", width(index).unwrap_or(0)));
        cells.collect::<String>() + "|"
    };
    lines.iter().map(render).collect::<Vec<_>>().join("\n")
}

/// The median, the lowest and the highest.
pub(super) fn spread(values: impl Iterator<Item = f64>, decimals: usize) -> String {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    let last = values.len() - 1;
    let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
    format!("{median:.decimals$} ({:.decimals$} to {:.decimals$})", values[0], values[last])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_is_between_the_middle_two() {
        assert_eq!(spread([9.0, 2.0, 1.0, 3.0].into_iter(), 1), "2.5 (1.0 to 9.0)");
    }

    #[test]
    fn ratios_are_taken_within_each_repeat() {
        let floor = vec![[1.0], [4.0], [2.0]];
        let neap = vec![[3.0], [4.0], [8.0]];
        let columns = [Column { title: "µs", decimals: 0 }];
        assert_eq!(
            table(&[Peer::Floor, Peer::Neap], &columns, &[floor, neap]).unwrap(),
            "| Server | µs         | neap / this         |\n\
             | ---    | ---        | ---                 |\n\
             | floor  | 2 (1 to 4) | 3.00 (1.00 to 4.00) |\n\
             | neap   | 4 (3 to 8) |                     |"
        );
    }
}
