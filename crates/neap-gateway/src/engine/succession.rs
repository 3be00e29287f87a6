//! What an engine leaves to the next process, and how that one takes it up.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, PipeReader};
use std::sync::Arc;
use std::thread;

use neap_protocol::ClientInfo;
use uuid::Uuid;

use super::memory::{Changes, Contents};
use super::{Engine, Fanout, Feed, Login, Parting, Position, Visibility};
use crate::events::Event;

/// What an engine has when a successor asks. It is cheap to make, and is written out elsewhere.
#[derive(Debug, Default)]
pub(crate) struct Likeness {
    pub(super) contents: Option<Contents>,
    /// Under which Redis knows the node.
    pub(crate) uid: Option<Uuid>,
}

impl Likeness {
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
pub(crate) struct Bequest {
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
pub(crate) struct Roll {
    /// By the feed's id: each channel, with the earliest position of its subscribers there.
    loops: BTreeMap<u32, (Feed, Positions)>,
    members: HashSet<(Uuid, Arc<str>)>,
    logins: Vec<Login>,
}

type Positions = HashMap<Arc<str>, Option<Position>>;

impl Roll {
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
    pub(crate) roll: Roll,
}

/// Members whose connections stayed behind.
#[derive(Debug, Default)]
pub(crate) struct Absent(Vec<(Arc<str>, Uuid)>);

impl Roll {
    /// Brings `engine` to where the predecessor's stood. Nothing leaves the process.
    pub(crate) fn call(
        self,
        members: Vec<Member>,
        engine: &impl Engine,
        fanout: &Fanout,
    ) -> Absent {
        for (feed, channels) in self.loops.into_values() {
            let id = feed.id;
            fanout.register(feed);
            // In order, the engine's trees are walked and not searched.
            for (channel, position) in BTreeMap::from_iter(channels) {
                engine.resume_channel(fanout.add(channel, id), position);
            }
        }
        self.logins.into_iter().for_each(|login| engine.resume_login(login));
        let mut absent = Vec::new();
        for member in members {
            let key = (member.info.client.parse().unwrap_or_default(), Arc::clone(&member.channel));
            if !self.members.contains(&key) {
                absent.push((key.1, key.0));
            }
            engine.resume_member(member);
        }
        Absent(absent)
    }
}

impl Absent {
    /// They are being drained, and may take their places again.
    pub(crate) fn see_off(self, link: &super::Link) {
        self.0
            .into_iter()
            .for_each(|(channel, client)| link.leave(channel, client, Parting::Moving));
    }
}
