//! The CPU time per change of status that reaches a watcher, at ten times the users.

use anyhow::Result;
use serde_json::json;

use super::login::{CONTACTS, Watcher, log_in, user_id};
use super::server::{ENGINES, Server};
use crate::gateway::Binary;
use crate::rows::compare::{Bench, Named};
use crate::rows::report::Column;

const USUAL_WATCHERS: usize = 1_000;

/// So many watchers have the same contacts, whom nobody else watches.
const GROUP: usize = 10;

const TURNS: usize = 6;

const SETTINGS: &str = "status = { enabled = true, offline_after = '100ms' }";

const CPU: Column = Column { title: "CPU per delivered change, µs", decimals: 2 };

struct Audience {
    server: Server,
    groups: Vec<Vec<Watcher>>,
    /// How many contacts have come and gone.
    visits: usize,
}

pub(in crate::rows) fn run(bench: &Bench, binary: &Binary) -> Result<()> {
    let usual = bench.size(USUAL_WATCHERS);
    for engine in ENGINES {
        let mut subjects = Vec::new();
        for size in [10 * usual, usual] {
            let server = bench.launch(|| Server::start(binary, engine, SETTINGS))?;
            subjects.push(Named(format!("{size} watchers"), Audience::connect(server, size)?));
        }
        // At either size, a turn reaches as many watchers, and each of them once in each direction.
        let samples = bench.alternate(&mut subjects, TURNS, |it| it.1.turn(usual / GROUP))?;
        let title = format!("A change of status, with {engine} (goal: at most 1.3)");
        bench.print(title, &subjects, [CPU], &samples);
    }
    Ok(())
}

fn contact(group: usize, place: usize) -> String {
    user_id(group * CONTACTS + place)
}

impl Audience {
    fn connect(server: Server, watchers: usize) -> Result<Self> {
        let connect_group = |group| {
            let contacts = Vec::from_iter((0..CONTACTS).map(|place| contact(group, place)));
            let log_in = |index| {
                let user = format!("watcher-{index}");
                Watcher::log_in(server.gateway.listener, index, &user, &contacts)
            };
            (group * GROUP..).take(GROUP).map(log_in).collect()
        };
        let groups = (0..watchers / GROUP).map(connect_group).collect::<Result<_>>()?;
        Ok(Self { server, groups, visits: 0 })
    }

    /// One contact of each of the next `count` groups comes online, and goes offline again.
    fn turn(&mut self, count: usize) -> Result<[f64; 1]> {
        let Self { server, groups, visits } = self;
        let visitor = |visit| {
            let group = visit % groups.len();
            (group, contact(group, visit / groups.len() % CONTACTS))
        };
        let visitors = Vec::from_iter((*visits..).take(count).map(visitor));
        *visits += count;

        let mut expect_changes = |online| {
            visitors.iter().try_for_each(|(group, user)| {
                groups[*group].iter_mut().try_for_each(|it| it.expect_change(user, online))
            })
        };
        let cpu = server.cpu_each(|| {
            let open = |(_, user): &_| log_in(server.gateway.listener, 0, &json!({ "sub": user }));
            let clients = visitors.iter().map(open).collect::<Result<Vec<_>>>()?;
            expect_changes(true)?;
            drop(clients);
            expect_changes(false)?;
            Ok(2 * count * GROUP)
        })?;
        Ok([cpu])
    }
}
