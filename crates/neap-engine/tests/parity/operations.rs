//! Seeded operations, in an order in which sessions and the API could call them.
//!
//! There are few channels, users, keys and versions, so that operations meet often.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use fastrand::Rng;
use neap_engine::{
    Action, Consumed, Denial, Login, Marks, Member, MemberUpdate, Publish, Retention,
    SubscriptionTerms, Target, TokenId, Visibility,
};
use neap_protocol::{ClientInfo, Disconnect, Publication, StreamPosition};
use uuid::Uuid;

pub(crate) const LOOPS: usize = 2;
const CLIENTS: usize = 12;

pub(crate) const HOUR: Duration = Duration::from_hours(1);

/// A time to live that the test waits out before its next operation.
pub(crate) const MOMENT: Duration = Duration::from_millis(1);

/// Each with its retention. Braces would end a hash tag.
const CHANNELS: [(&str, Retention); 4] = [
    ("news", Retention { size: 4, ttl: HOUR }),
    ("large", Retention { size: 12, ttl: HOUR }),
    ("a}b{ %7B é", Retention { size: 100, ttl: HOUR }),
    ("expiring", Retention { size: 4, ttl: MOMENT }),
];

const USERS: [&str; 3] = ["ann", "b}o{b", ""];
const DEVICES: [&str; 3] = ["phone", "pad", ""];

/// Each engine has epochs of its own, so an operation says only which one it means.
#[derive(Debug, Clone, Copy)]
pub(crate) enum WhichEpoch {
    Current,
    Other,
    Unnamed,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Since(pub(crate) WhichEpoch, pub(crate) u64);

#[derive(Debug, Clone)]
pub(crate) struct Read {
    pub(crate) retention: Retention,
    pub(crate) since: Option<Since>,
    pub(crate) max_bytes: usize,
}

#[derive(Debug, Clone)]
pub(crate) enum Operation {
    Publish(Arc<str>, Publish),
    Subscribe(Arc<str>, Option<Read>),
    Unsubscribe(Arc<str>),
    History {
        channel: Arc<str>,
        read: Read,
        limit: usize,
        reverse: bool,
    },
    RemoveHistory(Arc<str>),
    Presence {
        channel: Arc<str>,
        max_bytes: usize,
    },
    PresenceStats(Arc<str>),
    /// Reads every page of this length.
    Pages {
        channel: Arc<str>,
        limit: usize,
        by_user: bool,
    },
    Join(Member),
    UpdateMember(MemberUpdate),
    Leave(Arc<str>, Uuid),
    Login(Login),
    Logout(Login),
    Block {
        user: &'static str,
        device: &'static str,
        duration: Duration,
    },
    Command(Target, Action),
    Channels(&'static str),
}

impl Operation {
    pub(crate) fn last() -> Self {
        Self::Command(Target::default(), Action::Unsubscribe { channel: String::new() })
    }
}

/// The loop on which a client has its connection.
pub(crate) fn loop_of(client: Uuid) -> usize {
    client.as_u128() as usize % LOOPS
}

pub(crate) struct Generator {
    rng: Rng,
    /// For each channel, at least its top offset.
    published: [u64; CHANNELS.len()],
    /// By client and channel.
    members: BTreeSet<(usize, usize)>,
    logins: [Option<Login>; CLIENTS],
    /// The publications that came from a queue, each with its channel.
    consumed: Vec<(usize, Consumed)>,
    step: u64,
}

impl Generator {
    pub(crate) fn new(seed: u64) -> Self {
        let (published, members, logins, consumed) = Default::default();
        Self { rng: Rng::with_seed(seed), published, members, logins, consumed, step: 0 }
    }

    /// The next operation, and the loop that calls it.
    pub(crate) fn next(&mut self) -> (usize, Operation) {
        self.step += 1;
        let (client, index) = (self.rng.usize(..CLIENTS), self.rng.usize(..CHANNELS.len()));
        let channel = Arc::from(CHANNELS[index].0);
        let operation = match self.rng.u8(..100) {
            0..30 => Operation::Publish(channel, self.publish(client, index)),
            30..41 => Operation::Subscribe(channel, self.mostly().then(|| self.read(index))),
            41..44 => Operation::Unsubscribe(channel),
            44..57 => {
                let (limit, reverse) =
                    (self.pick([0, 1, 3, usize::MAX, usize::MAX]), self.rng.bool());
                Operation::History { channel, read: self.read(index), limit, reverse }
            }
            57 => Operation::RemoveHistory(channel),
            58..61 => Operation::Presence { channel, max_bytes: self.max_bytes() },
            61..64 => Operation::Pages {
                channel,
                limit: self.pick([1, 2, 5, 100]),
                by_user: self.rng.bool(),
            },
            64 => Operation::PresenceStats(channel),
            65..80 => self.change_member(client, index),
            80..93 => self.log_in_or_out(client),
            93..95 => {
                let (user, device) = (self.pick([USERS[0], USERS[1]]), self.pick(DEVICES));
                Operation::Block { user, device, duration: self.pick([HOUR, MOMENT, MOMENT]) }
            }
            95..99 => Operation::Command(self.target(client), self.action(&channel)),
            _ => Operation::Channels(self.pick(["*", "?ews", "a}*"])),
        };
        (loop_of(id_of(client)), operation)
    }

    fn publish(&mut self, client: usize, index: usize) -> Publish {
        let (name, mut retention) = CHANNELS[index];
        self.published[index] += 1;
        // The settings of two nodes may differ.
        retention.size -= self.pick([0, 0, 0, 0, 0, 0, 0, 2]);
        let mut publication = Publication::default().data(self.payload(name == "large"));
        publication.info = self.rng.bool().then(|| self.info(client, false));
        publication.tags.extend(self.rng.bool().then(|| ("k".into(), self.step.to_string())));
        let version = self.pick([1, self.step / 8, self.step, u64::MAX - 1, u64::MAX]);
        Publish {
            publication,
            history: self.mostly().then_some(retention),
            idempotency_key: if self.mostly() {
                String::new()
            } else {
                self.rng.u8(..6).to_string()
            },
            version: if self.mostly() { 0 } else { version },
            version_epoch: self.pick(["", "a", "b"]).into(),
            consumed: (!self.mostly()).then(|| self.consumed(index)),
            marks: Marks {
                excluded: (!self.mostly()).then(|| id_of(client)),
                wants_confirmation: !self.mostly(),
            },
        }
    }

    /// A repeat of one of the channel's publications, or the next step, or the next message.
    fn consumed(&mut self, index: usize) -> Consumed {
        let earlier = self.consumed.iter().filter(|(channel, _)| *channel == index);
        if let Some((_, repeat)) =
            self.rng.choice(Vec::from_iter(earlier)).filter(|_| self.rng.bool())
        {
            return repeat.clone();
        }
        let (sequence, time) = (u128::from(self.step) << 64, self.rng.u64(..9));
        let next = match self.consumed.last() {
            Some((_, last)) if self.rng.bool() => Consumed { step: last.step + 1, ..last.clone() },
            _ => Consumed { partition: "mq:{a}/0".into(), sequence, time, step: 0 },
        };
        self.consumed.push((index, next.clone()));
        next
    }

    fn read(&mut self, index: usize) -> Read {
        let top = self.published[index];
        let (near, any) = (top.saturating_sub(self.rng.u64(..=top / 2 + 3)), self.rng.u64(..=top));
        let offset = self.pick([near, near, near, any, 0, u64::MAX]);
        let doubtful = self.pick([WhichEpoch::Other, WhichEpoch::Unnamed]);
        let epoch = if self.mostly() { WhichEpoch::Current } else { doubtful };
        let since = self.mostly().then_some(Since(epoch, offset));
        Read { retention: CHANNELS[index].1, since, max_bytes: self.max_bytes() }
    }

    fn change_member(&mut self, client: usize, index: usize) -> Operation {
        let channel = Arc::from(CHANNELS[index].0);
        let info = self.info(client, &*channel == "large");
        if !self.mostly() {
            self.members.insert((client, index));
            let [presence, announce] = [(); 2].map(|()| self.pick([None, Some(false), Some(true)]));
            let state = if self.rng.bool() { self.payload(false) } else { Bytes::new() };
            let by_user = self.rng.bool();
            Operation::UpdateMember(MemberUpdate {
                channel,
                info,
                presence,
                announce,
                by_user,
                state,
            })
        } else if self.members.remove(&(client, index)) {
            Operation::Leave(channel, id_of(client))
        } else {
            self.members.insert((client, index));
            let visibility = Visibility {
                presence: self.mostly(),
                announce: self.mostly(),
                by_user: self.rng.bool(),
            };
            Operation::Join(Member::new(channel, info, visibility))
        }
    }

    /// Only a client that has a user logs in.
    fn log_in_or_out(&mut self, client: usize) -> Operation {
        if let Some(login) = self.logins[client].take() {
            return Operation::Logout(login);
        }
        let login = Login {
            user: self.pick([USERS[0], USERS[1]]).into(),
            device: self.pick(DEVICES).into(),
            own_device: (!self.mostly()).then(|| "pad".into()),
            client: id_of(client),
            accepted: UNIX_EPOCH + Duration::from_secs(self.rng.u64(8..12)),
        };
        Operation::Login(self.logins[client].insert(login).clone())
    }

    fn target(&mut self, client: usize) -> Target {
        let mut id = || self.rng.bool().then(|| id_of(client).to_string());
        let (client, whitelist) = (id().unwrap_or_default(), id().into_iter().collect());
        Target {
            user: self.pick(USERS).into(),
            device: self.pick(DEVICES).into(),
            client,
            whitelist,
            is_everyone: !self.mostly(),
        }
    }

    fn action(&mut self, channel: &str) -> Action {
        let (channel, info) = (channel.into(), self.payload(false));
        let expire_at = self.pick([None, Some(0), Some(u64::MAX)]);
        match self.rng.u8(..9) {
            0 => {
                let presence = self.pick([None, Some(false), Some(true)]);
                let terms = SubscriptionTerms { expire_at, info, presence, ..Default::default() };
                let since = self.rng.bool().then(|| StreamPosition::default().offset(self.step));
                Action::Subscribe { channel, terms, since }
            }
            1 => Action::Unsubscribe { channel },
            2 => Action::Disconnect(Disconnect::force_disconnect()),
            3 => Action::Watch(USERS.map(String::from).into()),
            4 => Action::UpdatePresence { channel, state: info },
            5 => Action::Deny(Denial::User(self.pick(USERS).into())),
            6 => Action::Deny(Denial::Token(TokenId::of(&channel))),
            7 => Action::Deny(Denial::TokensOf(self.pick(USERS).into(), self.step)),
            _ => Action::Refresh { expired: self.rng.bool(), expire_at, info },
        }
    }

    fn info(&mut self, client: usize, may_be_large: bool) -> ClientInfo {
        let info = ClientInfo::default().user(USERS[client % USERS.len()]);
        let info = info.client(id_of(client).to_string()).conn_info(self.payload(false));
        info.chan_info(self.payload(may_be_large))
    }

    /// No two operations have the same, unless it is empty.
    fn payload(&mut self, may_be_large: bool) -> Bytes {
        let filling = if may_be_large && self.mostly() { self.rng.usize(..600_000) } else { 0 };
        let text = format!("{}\0{}", self.step, "~".repeat(filling));
        if self.rng.u8(..16) == 0 { Bytes::new() } else { text.into() }
    }

    fn max_bytes(&mut self) -> usize {
        let (small, large) = (self.rng.usize(..1000), self.rng.usize(..2 << 20));
        self.pick([small, large, 64 << 20])
    }

    /// True four times in five.
    fn mostly(&mut self) -> bool {
        self.rng.u8(..5) != 0
    }

    fn pick<T: Copy, const N: usize>(&mut self, choices: [T; N]) -> T {
        choices[self.rng.usize(..N)]
    }
}

fn id_of(client: usize) -> Uuid {
    Uuid::from_u128(client as u128)
}
