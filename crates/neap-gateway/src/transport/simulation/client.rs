//! A client that behaves as the SDKs do, and checks all that it is told.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use neap::CloseReason;
use neap_protocol::{
    Command, ConnectRequest, Disconnect, Encoding, Error, HistoryRequest, Publication,
    PublishRequest, Push, Reply, RpcRequest, SubscribeRequest, SubscribeResult, UnsubscribeRequest,
};
use serde_json::{Value, json};

use super::model::{Model, number};
use super::node::{SimulatedNode, Socket};
use super::{HISTORY, SHARED, USERS, personal};
use crate::auth::sign;

pub(super) struct SimulatedClient {
    pub(super) user: &'static str,
    /// The channels that the client wants, with its position in each.
    channels: BTreeMap<String, Subscription>,
    connection: Option<Connection>,
    last_id: u32,
}

#[derive(Default)]
struct Subscription {
    /// Empty before the first reply.
    epoch: String,
    offset: u64,
    state: State,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
enum State {
    #[default]
    Wanted,
    /// The command with this id asked for the subscription.
    Asked(u32),
    Live,
}

struct Connection {
    socket: Socket,
    loop_index: usize,
    unanswered: BTreeMap<u32, Asked>,
    /// Each channel's top when the drain first came to this connection.
    tops_at_drain: Option<BTreeMap<String, u64>>,
}

enum Asked {
    Connect,
    Subscribe(String),
    Unsubscribe,
    Publish(u32),
    Rpc(u32),
    /// Anything on another user's personal channel.
    Forbidden,
}

fn token(claims: &Value) -> String {
    sign(claims, "neap-dev").unwrap()
}

/// The client's actions.
impl SimulatedClient {
    pub(super) fn new(user: &'static str) -> Self {
        let channels = [(personal(user), Subscription::default())].into();
        Self { user, channels, connection: None, last_id: 0 }
    }

    pub(super) fn is_online(&self) -> bool {
        self.connection.is_some()
    }

    pub(super) fn loop_index(&self) -> Option<usize> {
        self.connection.as_ref().map(|connection| connection.loop_index)
    }

    pub(super) fn is_draining(&self) -> bool {
        self.connection.as_ref().is_some_and(|connection| connection.tops_at_drain.is_some())
    }

    pub(super) fn connect(&mut self, node: &SimulatedNode, loop_index: usize, rng: &mut Rng) {
        let socket = node.accept(loop_index);
        self.connection =
            Some(Connection { socket, loop_index, unanswered: [].into(), tops_at_drain: None });
        self.stall(false);
        let own = personal(self.user);
        let mut request = ConnectRequest::default().name(self.user);
        // The client also asks to recover a personal channel that is most likely another user's.
        request.subs.insert(personal(USERS[rng.usize(..USERS.len())]), SubscribeRequest::default());
        request.subs.insert(own.clone(), self.request(&own));
        if rng.bool() {
            request.token = token(&json!({"sub": self.user}));
        }
        self.send(Asked::Connect, Command::default().connect(request));
        self.channels.get_mut(&own).unwrap().state = State::Asked(self.last_id);
        self.resubscribe();
    }

    pub(super) fn resubscribe(&mut self) {
        let wanted = self.channels.iter().filter(|(_, it)| it.state == State::Wanted);
        for channel in wanted.map(|(channel, _)| channel.clone()).collect::<Vec<_>>() {
            let command = Command::default().subscribe(self.request(&channel));
            self.send(Asked::Subscribe(channel.clone()), command);
            self.channels.get_mut(&channel).unwrap().state = State::Asked(self.last_id);
        }
    }

    pub(super) fn act(&mut self, rng: &mut Rng, model: &mut Model) {
        let (channel, data) = (SHARED[rng.usize(..SHARED.len())].to_owned(), model.payload(rng));
        let mut command = Command::default();
        let asked = match rng.u8(..12) {
            0..4 => {
                self.channels.entry(channel).or_default();
                return self.resubscribe();
            }
            4 => {
                self.channels.remove(&channel);
                command.unsubscribe = Some(UnsubscribeRequest::default().channel(channel));
                Asked::Unsubscribe
            }
            5..9 => {
                command.publish =
                    Some(PublishRequest::default().channel(channel).data(data.clone()));
                Asked::Publish(number(&data))
            }
            9..11 => {
                command.rpc = Some(RpcRequest::default().method("m").data(data.clone()));
                Asked::Rpc(number(&data))
            }
            _ => {
                let others: Vec<_> = USERS.into_iter().filter(|user| *user != self.user).collect();
                let channel = personal(rng.choice(others).unwrap());
                model.expect(number(&data), false);
                match rng.u8(..3) {
                    0 => {
                        command.publish =
                            Some(PublishRequest::default().channel(channel).data(data))
                    }
                    1 => command.history = Some(HistoryRequest::default().channel(channel)),
                    _ => {
                        let token = token(&json!({"sub": self.user, "channel": channel}));
                        let token = if rng.bool() { token } else { String::new() };
                        let request = SubscribeRequest::default().channel(channel).token(token);
                        command.subscribe = Some(request);
                    }
                }
                Asked::Forbidden
            }
        };
        self.send(asked, command);
    }

    pub(super) fn stall(&mut self, is_stalled: bool) {
        if let Some(connection) = &mut self.connection {
            connection.socket.set_window(is_stalled.then_some(0));
        }
    }

    pub(super) fn drop_connection(&mut self) {
        if let Some(mut connection) = self.connection.take() {
            connection.socket.abort(CloseReason::Peer);
        }
        self.channels.values_mut().for_each(|subscription| subscription.state = State::Wanted);
    }

    pub(super) fn drain(&mut self, model: &Model) {
        let Some(connection) = &mut self.connection else { return };
        let tops = self.channels.keys().map(|channel| (channel.clone(), model.top(channel)));
        connection.tops_at_drain.get_or_insert_with(|| tops.collect());
        connection.socket.drain();
    }

    pub(super) fn advance(&mut self, time: Duration) {
        if let Some(connection) = &mut self.connection {
            connection.socket.advance(time);
        }
    }

    fn request(&self, channel: &str) -> SubscribeRequest {
        let Subscription { epoch, offset, .. } = &self.channels[channel];
        SubscribeRequest::default()
            .channel(channel)
            .recover(!epoch.is_empty())
            .epoch(epoch.clone())
            .offset(*offset)
    }

    fn send(&mut self, asked: Asked, command: Command) {
        self.last_id += 1;
        self.connection.as_mut().unwrap().unanswered.insert(self.last_id, asked);
        self.write(&command.id(self.last_id));
    }

    fn write(&mut self, command: &Command) {
        let mut bytes = Vec::new();
        Encoding::Protobuf.encode(command, &mut bytes).unwrap();
        self.connection.as_mut().unwrap().socket.receive(bytes);
    }
}

/// The client's checks on what it receives.
impl SimulatedClient {
    pub(super) fn read(&mut self, model: &mut Model) {
        let Some(Connection { socket, .. }) = &mut self.connection else { return };
        let (output, has_ended) = (socket.take_output(), socket.close_reason().is_some());
        let mut output = &output[..];
        while self.is_online() && !output.is_empty() {
            match Encoding::Protobuf.decode::<Reply>(&mut output).unwrap() {
                Reply { push: Some(push), .. } => self.pushed(push, model),
                Reply { id: 0, .. } => self.write(&Command::default()),
                reply => self.answered(reply, model),
            }
        }
        if has_ended {
            self.drop_connection();
        }
    }

    pub(super) fn assert_up_to_date(&self, model: &Model) {
        for (channel, Subscription { offset, state, .. }) in &self.channels {
            assert_eq!((*state, *offset), (State::Live, model.top(channel)), "{channel}");
        }
    }

    fn pushed(&mut self, push: Push, model: &mut Model) {
        if let Some(disconnect) = push.disconnect {
            return self.disconnected(&disconnect, model);
        }
        assert!(!push.channel.starts_with('#') || push.channel == personal(self.user));
        assert_eq!(push.unsubscribe, None, "one engine leaves no gaps");
        // Publications that were on their way when the client unsubscribed are ignored.
        if let Some(publication) = push.r#pub
            && let Some(subscription) = self.channels.get_mut(&push.channel)
            && subscription.state == State::Live
        {
            subscription.take(&push.channel, &publication, model);
        }
    }

    fn disconnected(&mut self, disconnect: &Disconnect, model: &mut Model) {
        assert!(!disconnect.is_terminal(), "{disconnect:?}");
        assert_ne!(disconnect.code, 3010, "one engine leaves no gaps");
        model.count(format!("close {}", disconnect.code));
        let Connection { unanswered, tops_at_drain, .. } = self.connection.as_ref().unwrap();
        if disconnect.code == 3001 {
            for asked in unanswered.values() {
                if let Asked::Publish(number) | Asked::Rpc(number) = asked {
                    model.expect(*number, false);
                    model.count("discarded");
                }
            }
            for (channel, top) in tops_at_drain.as_ref().unwrap() {
                let live = self.channels.get(channel).filter(|it| it.state == State::Live);
                assert!(live.is_none_or(|it| it.offset >= *top), "the notice overtook {channel}");
            }
        }
        self.drop_connection();
    }

    fn answered(&mut self, reply: Reply, model: &mut Model) {
        let (id, asked) = self.connection.as_mut().unwrap().unanswered.pop_first().unwrap();
        assert_eq!(reply.id, id, "commands are answered in order");
        match (asked, reply.error) {
            (Asked::Forbidden, error) => {
                assert_eq!(error, Some(Error::permission_denied()));
                model.count("forbidden");
            }
            (asked, Some(error)) => self.failed(id, asked, &error, model),
            (Asked::Connect, None) => {
                let subs = reply.connect.unwrap().subs;
                assert!(subs.keys().eq([&personal(self.user)]), "{subs:?}");
                subs.into_iter().for_each(|(name, it)| self.subscribed(id, &name, it, model));
            }
            (Asked::Subscribe(channel), None) => {
                self.subscribed(id, &channel, reply.subscribe.unwrap(), model);
            }
            (Asked::Publish(number) | Asked::Rpc(number), None) => model.expect(number, true),
            (Asked::Unsubscribe, None) => {}
        }
    }

    fn failed(&mut self, id: u32, asked: Asked, error: &Error, model: &mut Model) {
        assert!(error.temporary, "{error:?}");
        model.count(format!("error {}", error.code));
        match asked {
            Asked::Connect => self.drop_connection(),
            Asked::Publish(number) => model.expect(number, false),
            Asked::Subscribe(channel) => {
                if let Some(subscription) = self.asked_by(id, &channel) {
                    subscription.state = State::Wanted;
                }
            }
            Asked::Rpc(_) | Asked::Unsubscribe | Asked::Forbidden => {}
        }
    }

    fn asked_by(&mut self, id: u32, channel: &str) -> Option<&mut Subscription> {
        self.channels.get_mut(channel).filter(|it| it.state == State::Asked(id))
    }

    fn subscribed(&mut self, id: u32, channel: &str, result: SubscribeResult, model: &mut Model) {
        let Some(subscription) = self.asked_by(id, channel) else { return };
        assert!(result.recoverable && !result.epoch.is_empty());
        assert_eq!(result.was_recovering, !subscription.epoch.is_empty());
        if result.recovered {
            assert_eq!((result.offset, &result.epoch), (subscription.offset, &subscription.epoch));
            model.count("recovered");
        } else if result.was_recovering {
            assert!(result.offset > subscription.offset + HISTORY, "it could have recovered");
            model.count("not recovered");
        }
        let SubscribeResult { epoch, offset, publications, .. } = result;
        *subscription = Subscription { epoch, offset, state: State::Live };
        publications.iter().for_each(|publication| subscription.take(channel, publication, model));
    }
}

impl Subscription {
    fn take(&mut self, channel: &str, publication: &Publication, model: &Model) {
        self.offset += 1;
        assert_eq!(publication.offset, self.offset, "a gap or a duplicate in {channel}");
        model.check_publication(channel, &self.epoch, publication);
    }
}
