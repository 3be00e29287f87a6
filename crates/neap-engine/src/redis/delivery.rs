//! Passes Redis's messages on to the loops.

use std::sync::Arc;

use neap_protocol::Disconnect;
use redis::{PushInfo, PushKind, Value};
use tokio::task::coop::consume_budget;

use super::RedisStore;
use super::connection::ConnectionId;
use super::inbox::Inbound;
use super::progress::Verdict;
use super::subscriptions::Topic;
use super::wire::News;
use crate::{Action, Item, Target, UserCommand};

impl RedisStore {
    /// A connection calls it for all that its server sends unasked. It must not wait.
    pub(super) fn take_push(&self, connection: ConnectionId, PushInfo { kind, data }: PushInfo) {
        let mut parts = data.into_iter();
        let Some(Value::BulkString(topic)) = parts.next() else { return };
        match (kind, parts.next()) {
            (PushKind::Message | PushKind::SMessage, Some(Value::BulkString(payload))) => {
                match self.names.is_hand_over_topic(&topic) {
                    true => self.take_signal(connection, &payload),
                    false => self.inbox.put_message(connection, topic, payload.into()),
                }
            }
            // A master ends the subscriptions of a slot that it has given away.
            (PushKind::SUnsubscribe, _) => {
                let channel = self.names.channel_of(&topic);
                let topic = channel.map_or(Topic::Node, |it| Topic::Channel(it.into()));
                if self.subscriptions.lock().lose(&topic, connection) {
                    self.client.review(topic, None);
                }
            }
            _ => {}
        }
    }

    pub(super) async fn deliver(&self) {
        for number in 1.. {
            match self.inbox.next().await {
                Inbound::Message { topic, payload } => match News::parse(payload) {
                    Some(news) => self.pass_on(&topic, news, number).await,
                    None => tracing::debug!("skipped a message from Redis that is not understood"),
                },
                Inbound::Gaps(channels) => self.begin_catch_ups(channels),
                Inbound::GapEverywhere => {
                    let channels = self.subscriptions.lock().channels().cloned().collect();
                    self.begin_catch_ups(channels);
                    self.commands.catch_up();
                }
                Inbound::Fetched(fetched) => {
                    let (channel, items) = self.end_catch_up(fetched);
                    for item in items {
                        self.push(&channel, item).await;
                    }
                }
                Inbound::Mark { .. } => {}
            }
            consume_budget().await;
        }
    }

    async fn pass_on(&self, topic: &[u8], news: News, number: u64) {
        let Some(channel) = self.names.channel_of(topic).map(Arc::<str>::from) else {
            return match news {
                News::Replaced { client, user } => {
                    self.close(user, client, Disconnect::connection_limit());
                }
                News::Question(question) => self.take_question(question),
                News::Answer(answer) => self.peers.take_answer(answer),
                // Only a client that floods its own stream has a post refused.
                News::Posted(posted) => _ = self.fanout.streams.deliver(posted),
                _ => {}
            };
        };
        let name = Arc::clone(&channel);
        let item = match news {
            News::Publication(position, publication, marks) => {
                Item::Publication(name, position.map(|it| it.epoch), publication.into(), marks)
            }
            News::Top(top) => Item::Top(name, top),
            News::Member(change, info) => Item::Member(name, change, info.into()),
            _ => return,
        };
        let verdict = self.subscriptions.lock().progress(&channel).map(|progress| {
            progress.last_message = number;
            progress.take(item, |item| self.catch_ups.reserve(item))
        });
        match verdict {
            Some(Verdict::Deliver(item)) => self.push(&channel, item).await,
            Some(Verdict::FirstHeld) => self.catch_ups.hurry(channel),
            Some(Verdict::Nothing) | None => {}
        }
    }

    /// Closes one of this node's connections.
    pub(super) fn close(&self, user: String, client: String, cause: Disconnect) {
        let target = Target { user, client, ..Target::default() };
        let (command, _) = UserCommand::new(target, Action::Disconnect(cause));
        self.fanout.push_to_all(Item::UserCommand(Arc::new(command)));
    }

    /// The item has been acknowledged, so it cannot be refused. The inbox fills up meanwhile.
    async fn push(&self, channel: &Arc<str>, item: Item) {
        while self.fanout.room(channel).await.is_err() {}
        self.fanout.push(channel, &item);
    }
}
