//! The CPU time per member in a page of presence, in rooms of different sizes.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::json;

use super::login::user_id;
use super::members::{self, ROOM};
use super::server::{ENGINES, Engine, Server};
use crate::gateway::{Binary, Gateway};
use crate::process::Process;
use crate::rows::compare::{Bench, Named};
use crate::rows::report::Column;

const USUAL_MEMBERS: usize = 1_000;
const QUICK_MEMBERS: usize = 4;
const PAGE: usize = 100;
const PAGES_PER_TURN: usize = 100;
const TURNS: usize = 10;

const SETTINGS: &str = "channels.default = { presence = true, join_leave = false }";

const CPU: Column = Column { title: "CPU per member, µs", decimals: 2 };

struct Room {
    server: Server,
    size: usize,
    /// Where the next page begins.
    cursor: Option<String>,
    _other_nodes: Vec<Gateway>,
    _members: Vec<Process>,
}

#[derive(Deserialize)]
struct Answer {
    result: Page,
}

#[derive(Deserialize)]
struct Page {
    presence: BTreeMap<String, Member>,
    cursor: Option<String>,
}

#[derive(Deserialize)]
struct Member {
    user: String,
}

pub(in crate::rows) fn run(bench: &Bench, binary: &Binary) -> Result<()> {
    let (limit, pages) = (bench.size(PAGE), bench.size(PAGES_PER_TURN));
    let usual = if bench.is_quick { QUICK_MEMBERS } else { USUAL_MEMBERS };
    for engine in ENGINES {
        // The largest room takes several nodes, which the memory engine cannot have.
        let factors = if engine == Engine::Redis { &[100, 10, 1][..] } else { &[10, 1] };
        let mut rooms = Vec::new();
        for size in factors.iter().map(|factor| factor * usual) {
            let room = Room::fill(bench, binary, engine, size, 10 * usual)?;
            rooms.push(Named(format!("{size} members"), room));
        }
        for (by_user, what) in [(false, "presence"), (true, "presence by user")] {
            rooms.iter_mut().try_for_each(|it| it.1.check_pages(limit, by_user))?;
            let samples =
                bench.alternate(&mut rooms, TURNS, |it| it.1.turn(pages, limit, by_user))?;
            let smallest = rooms.len() - 1;
            for large in 0..smallest {
                let title = format!("A page of {what}, with {engine} (goal: at most 1.3)");
                let pair = [large, smallest].map(|it| samples[it].clone());
                bench.print(title, &[&rooms[large], &rooms[smallest]], [CPU], &pair);
            }
        }
    }
    Ok(())
}

impl Room {
    fn fill(
        bench: &Bench,
        binary: &Binary,
        engine: Engine,
        size: usize,
        per_node: usize,
    ) -> Result<Self> {
        let server = bench.launch(|| Server::start(binary, engine, SETTINGS))?;
        let start_node = |number| bench.launch(|| server.start_node(binary, number));
        let others = (1..size.div_ceil(per_node)).map(start_node).collect::<Result<Vec<_>>>()?;
        let nodes = [&server.gateway].into_iter().chain(&others);
        let shares = (0..size).step_by(per_node).map(|first| first..size.min(first + per_node));
        let start = |(node, users)| members::start(node, users);
        let mut members = nodes.zip(shares.clone()).map(start).collect::<Result<Vec<_>>>()?;
        for (process, users) in members.iter_mut().zip(shares) {
            members::wait(process, users.len())?;
        }
        Ok(Self { server, size, cursor: None, _other_nodes: others, _members: members })
    }

    /// All pages together must list every member.
    fn check_pages(&mut self, limit: usize, by_user: bool) -> Result<()> {
        let (mut listed, mut cursor) = (HashSet::new(), None);
        loop {
            listed.extend(next_page(&self.server, &mut cursor, limit, by_user)?);
            if cursor.is_none() {
                break;
            }
        }
        let has_all = listed == (0..self.size).map(user_id).collect();
        ensure!(has_all, "the pages list {} users in a room of {}", listed.len(), self.size);
        self.cursor = None;
        Ok(())
    }

    /// Reads on from the last turn, and begins again after the last page.
    fn turn(&mut self, pages: usize, limit: usize, by_user: bool) -> Result<[f64; 1]> {
        let Self { server, cursor, .. } = self;
        let read = |_| Ok(next_page(server, cursor, limit, by_user)?.len());
        Ok([server.cpu_each(|| (0..pages).map(read).sum())?])
    }
}

/// Returns the page's users, and moves the `cursor` on.
fn next_page(
    server: &Server,
    cursor: &mut Option<String>,
    limit: usize,
    by_user: bool,
) -> Result<Vec<String>> {
    let request = json!({ "channel": ROOM, "limit": limit, "cursor": cursor, "by_user": by_user });
    let Answer { result } = serde_json::from_str(&server.call("presence", &request)?)?;
    *cursor = result.cursor;
    Ok(result.presence.into_values().map(|member| member.user).collect())
}
