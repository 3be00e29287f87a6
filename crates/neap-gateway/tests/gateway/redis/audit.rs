//! Publishes numbers to one channel, and holds its subscribers to the promise of no silent gap.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{attempt, next};
use crate::harness::{Client, Gateway, eventually};

pub(super) const CHANNEL: &str = "news";

/// An epoch and an offset.
type Position = (String, u64);

fn position(of: &Value) -> Position {
    (of["epoch"].as_str().unwrap().into(), of["offset"].as_u64().unwrap_or(0))
}

#[derive(Default)]
pub(super) struct Audit {
    last_number: u64,
    /// The number at each position, whether a publisher or a subscriber was told so.
    numbers: BTreeMap<Position, u64>,
    subscribers: Vec<Subscriber>,
}

/// Recovers as the SDKs do.
struct Subscriber {
    client: Client,
    position: Position,
    /// Acknowledged, and neither received nor followed by `recovered: false`.
    owed: BTreeSet<u64>,
    last_number: u64,
}

impl Audit {
    pub(super) fn subscribe(&mut self, node: &Gateway) {
        let mut client = Client::open(node);
        client.send(json!({"id": 1, "connect": {}}));
        assert!(next(&mut client)["connect"].is_object());
        client.send(json!({"id": 2, "subscribe": {"channel": CHANNEL}}));
        let position = position(&next(&mut client)["subscribe"]);
        self.subscribers.push(Subscriber {
            client,
            position,
            owed: BTreeSet::new(),
            last_number: 0,
        });
    }

    /// Returns the epoch, or the error's code.
    pub(super) fn try_publish(&mut self, node: &Gateway) -> Result<String, u64> {
        self.last_number += 1;
        let answer =
            attempt(node, "publish", json!({"channel": CHANNEL, "data": self.last_number}));
        if let Some(code) = answer["error"]["code"].as_u64() {
            return Err(code);
        }
        let position = position(&answer["result"]);
        self.note(position.clone(), self.last_number);
        for subscriber in &mut self.subscribers {
            subscriber.owed.insert(self.last_number);
        }
        Ok(position.0)
    }

    /// Tries until one is acknowledged, and returns its epoch.
    pub(super) fn publish(&mut self, node: &Gateway) -> String {
        let mut outcome = Err(0);
        eventually(|| {
            outcome = self.try_publish(node);
            outcome.is_ok()
        });
        outcome.unwrap()
    }

    /// Everybody gets all that was acknowledged, without having to subscribe again.
    #[track_caller]
    pub(super) fn expect_delivery(&mut self) {
        for index in 0..self.subscribers.len() {
            while !self.subscribers[index].owed.is_empty() {
                assert!(self.receive(index), "subscriber {index} was unsubscribed");
            }
        }
    }

    /// Everybody is unsubscribed, and then told that the channel could not be recovered.
    #[track_caller]
    pub(super) fn expect_loss(&mut self) {
        for index in 0..self.subscribers.len() {
            while self.receive(index) {}
            let Subscriber { client, position: known, owed, .. } = &mut self.subscribers[index];
            let (epoch, offset) = known.clone();
            let request =
                json!({"channel": CHANNEL, "recover": true, "epoch": epoch, "offset": offset});
            let mut reply = Value::Null;
            eventually(|| {
                client.send(json!({"id": 3, "subscribe": request}));
                reply = next(client);
                reply["error"]["temporary"] != true
            });
            assert_ne!(reply["subscribe"]["recovered"], true, "{reply}");
            *known = position(&reply["subscribe"]);
            owed.clear();
        }
    }

    /// Takes one message. Returns false if it ends the subscription.
    fn receive(&mut self, index: usize) -> bool {
        let subscriber = &mut self.subscribers[index];
        let push = next(&mut subscriber.client)["push"].take();
        if push["unsubscribe"]["code"] == 2500 {
            return false;
        }
        subscriber.position.1 += 1;
        assert_eq!(push["pub"]["offset"], subscriber.position.1, "{push}");
        let number = push["pub"]["data"].as_u64().unwrap();
        assert!(number > subscriber.last_number, "{number} is repeated or late");
        subscriber.last_number = number;
        subscriber.owed.remove(&number);
        let position = subscriber.position.clone();
        self.note(position, number);
        true
    }

    fn note(&mut self, position: Position, number: u64) {
        let first = *self.numbers.entry(position.clone()).or_insert(number);
        assert_eq!(first, number, "{position:?} was used twice");
    }
}
