//! Publications with `confirm`, to clients that answer the ping and to clients that are silent.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tungstenite::Message;

use crate::drills::backend::{Event, Events};
use crate::drills::check::Check;
use crate::drills::node::Node;
use crate::gateway::Client;

const OUTCOMES: [&str; 2] = ["delivered", "undelivered"];

/// A client that reads and writes nothing until it is told to. Unless it is healthy, its packets are lost.
pub(super) struct Recipient {
    user: String,
    client: Client,
    is_healthy: bool,
}

/// A publication that awaits its event.
pub(super) struct Pending {
    user: String,
    is_healthy: bool,
    /// The result of the publish.
    position: Value,
    answered: Instant,
    /// It is kept so that a silent client's socket stays open.
    client: Client,
}

impl Recipient {
    /// Logs in a healthy and a silent one on `node`. Their names begin with `prefix`.
    pub(super) fn pair(node: &Node, prefix: &str, is_swapped: bool) -> Result<[Self; 2]> {
        let log_in = |kind, is_healthy| -> Result<Self> {
            let user = format!("{prefix}-{kind}");
            let client = node.log_in(&user)?;
            if is_healthy == is_swapped {
                client.drop_packets()?;
            }
            Ok(Self { user, client, is_healthy })
        };
        Ok([log_in("healthy", true)?, log_in("silent", false)?])
    }

    pub(super) fn publish_through(self, node: &Node) -> Result<Pending> {
        let Self { user, client, is_healthy } = self;
        let request = json!({ "channel": format!("#{user}"), "data": "hello", "confirm": true });
        let position = node.call("publish", request)?;
        Ok(Pending { user, is_healthy, position, answered: Instant::now(), client })
    }
}

impl Pending {
    /// A healthy client reads the publication and answers the ping after it. With `is_swapped`, a
    /// silent one does.
    pub(super) fn answer(&mut self, is_swapped: bool) -> Result<()> {
        let mut has_publication = false;
        while self.is_healthy != is_swapped {
            let message = self.client.read().context("no publication and ping came")?;
            for line in message.to_text()?.lines() {
                has_publication |= line.contains("\"hello\"");
                if line == "{}" {
                    self.client.send(Message::text("{}"))?;
                    if has_publication {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn has_event(&self, events: &Events) -> bool {
        OUTCOMES.iter().any(|kind| !self.events(events, kind).is_empty())
    }

    fn events<'a>(&self, events: &'a Events, kind: &str) -> &'a [Event] {
        events.of(kind, &format!("#{}", self.user))
    }

    /// How long its event took, if it has got one, of the right type and with its position.
    fn delay(&self, events: &Events) -> Option<Duration> {
        let [delivered, undelivered] = OUTCOMES.map(|kind| self.events(events, kind));
        let (right, wrong) =
            if self.is_healthy { (delivered, undelivered) } else { (undelivered, delivered) };
        let ([event], []) = (right, wrong) else { return None };
        let is_own = event.user == self.user
            && json!({ "offset": event.offset, "epoch": event.epoch }) == self.position;
        is_own.then(|| event.arrived.saturating_duration_since(self.answered))
    }
}

/// One check for the healthy clients and one for the silent ones. No event may take over `limit`.
pub(super) fn checks(pending: &[Pending], events: &Events, limit: Duration) -> [Check; 2] {
    [("healthy", true, "delivered"), ("silent", false, "undelivered")].map(|(name, is_healthy, kind)| {
        let own: Vec<_> = pending.iter().filter(|it| it.is_healthy == is_healthy).collect();
        let delays: Vec<_> = own.iter().filter_map(|it| it.delay(events)).collect();
        let slowest = delays.iter().copied().max().unwrap_or_default();
        Check {
            name,
            passed: delays.len() == own.len() && slowest <= limit,
            finding: format!(
                "{} of {} got one `{kind}` and nothing else; the slowest took {slowest:.2?} of {limit:?}",
                delays.len(),
                own.len()
            ),
        }
    })
}
