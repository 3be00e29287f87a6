//! What an engine leaves to the next process, and how that one takes it up.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, PipeReader};
use std::sync::Arc;
use std::thread;

use neap_protocol::ClientInfo;
use uuid::Uuid;

use super::memory::{Changes, Contents};
use super::{Engine, Fanout, Feed, Item, LeaveReason, Link, Login, Position, Visibility};
use crate::events::Event;

/// What an engine has when a successor asks. It is cheap to make, and is written out elsewhere.
#[derive(Debug, Default)]
pub(crate) struct InitialState {
    pub(super) contents: Option<Contents>,
}

impl InitialState {
    /// Only the memory engine has one. A pipe spares both processes holding it whole, and the thread
    /// that fills it ends when the reader has gone.
    pub(crate) fn snapshot(self) -> io::Result<Option<PipeReader>> {
        let Some(contents) = self.contents else { return Ok(None) };
        let (reader, writer) = io::pipe()?;
        thread::Builder::new()
            .name("neap-bulk".into())
            .spawn(move || contents.write_snapshot(writer))?;
        Ok(Some(reader))
    }
}

/// The rest of it, once it has paused.
#[derive(Debug, Default)]
pub(crate) struct FinalState {
    /// These two are for [`Changes::read`].
    pub(crate) changes: Vec<u8>,
    pub(crate) lengths: BTreeMap<String, u64>,
    pub(crate) members: Vec<Member>,
}

/// One of this node's clients in one channel's presence.
#[derive(Debug, Clone)]
pub(crate) struct Member {
    pub(crate) channel: Arc<str>,
    pub(crate) info: ClientInfo,
    pub(crate) visibility: Visibility,
}

/// What the connections that have come from a predecessor had told its engine.
#[derive(Debug, Default)]
pub(crate) struct ResumedClients {
    /// By the feed's id: each channel, with the earliest position of its subscribers there.
    loops: BTreeMap<u32, (Feed, Positions)>,
    members: HashSet<(Uuid, Arc<str>)>,
    logins: Vec<Login>,
}

type Positions = HashMap<Arc<str>, Option<Position>>;

impl ResumedClients {
    pub(crate) fn subscriber(&mut self, feed: &Feed, channel: &Arc<str>, at: Option<Position>) {
        let (_, channels) =
            self.loops.entry(feed.id).or_insert_with(|| (feed.clone(), HashMap::new()));
        let earliest = channels.entry(Arc::clone(channel)).or_default();
        *earliest = at.into_iter().chain(*earliest).min_by_key(|position| position.offset);
    }

    pub(crate) fn member(&mut self, client: Uuid, channel: &Arc<str>) {
        self.members.insert((client, Arc::clone(channel)));
    }

    pub(crate) fn login(&mut self, login: Login) {
        self.logins.push(login);
    }
}

#[derive(Debug)]
pub(crate) struct Inheritance {
    pub(crate) changes: Option<Changes>,
    pub(crate) members: Vec<Member>,
    pub(crate) events: Vec<Event>,
    pub(crate) roll: ResumedClients,
}

/// What a roll call has found. Nobody may be told before the commit, when connections get their mailboxes.
#[derive(Debug, Default)]
pub(crate) struct Findings {
    /// Channels whose subscribers have missed something.
    tops: Vec<(Arc<str>, Position)>,
    /// Members whose connections stayed behind. They are being drained, and may come back.
    absent: Vec<(Arc<str>, Uuid)>,
}

impl ResumedClients {
    /// Brings `engine` to where the predecessor's stood. Nothing leaves the process.
    pub(crate) fn call(
        self,
        members: Vec<Member>,
        engine: &impl Engine,
        fanout: &Fanout,
    ) -> Findings {
        let mut findings = Findings::default();
        for (feed, channels) in self.loops.into_values() {
            let id = feed.id;
            fanout.register(feed);
            // In order, the engine's trees are walked and not searched.
            for (channel, position) in BTreeMap::from_iter(channels) {
                let channel = fanout.add(channel, id);
                let top = engine.resume_channel(&channel, position);
                findings.tops.extend(top.map(|top| (channel, top)));
            }
        }
        self.logins.into_iter().for_each(|login| engine.resume_login(login));
        for member in members {
            let key = (member.info.client.parse().unwrap_or_default(), Arc::clone(&member.channel));
            if !self.members.contains(&key) {
                findings.absent.push((key.1, key.0));
            }
            engine.resume_member(member);
        }
        findings
    }
}

impl Findings {
    pub(crate) fn announce(self, link: &Link, fanout: &Fanout) {
        for (channel, top) in self.tops {
            fanout.push(&channel, &Item::Top(Arc::clone(&channel), top));
        }
        for (channel, client) in self.absent {
            link.leave(channel, client, LeaveReason::Moving);
        }
    }
}
