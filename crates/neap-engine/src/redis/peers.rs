//! What the API needs from all nodes: each is asked, and answers for its own connections.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::{StreamExt, stream};
use neap_protocol::Error;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use uuid::Uuid;

use super::client::{Op, op};
use super::heartbeat::parse_node;
use super::wire::{Answer, Command, Counts, Question, Subject};
use super::{RedisStore, names};
use crate::command::UNCONFIRMED;
use crate::{
    Action, ConnectionInfo, ENGINE_TIMEOUT, Gathered, MAX_BUSIEST, NodeId, NodeInfo, Result,
    Target, TraceQuery, default_deadline,
};

/// How long a node gives its connections to carry a command out. Its answer must still be in time.
const COMMAND_TIMEOUT: Duration = ENGINE_TIMEOUT.saturating_sub(Duration::from_millis(500));

/// A larger answer is error 106. Redis closes the asker's connection when 32 MB wait for it.
const MAX_ANSWER_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub(super) struct Peers {
    next_number: AtomicU64,
    /// Where the answers to this node's questions go, by number.
    askers: Mutex<HashMap<u64, mpsc::UnboundedSender<Answer>>>,
    /// The questions that this node has yet to answer. Each has a caller that waits for it.
    requests: mpsc::UnboundedSender<Request>,
    unanswered: Mutex<mpsc::UnboundedReceiver<Request>>,
}

#[derive(Debug)]
struct Request {
    sender: String,
    number: u64,
    work: Work,
}

/// What it takes to answer a question.
#[derive(Debug)]
pub(super) enum Work {
    /// The second is held until the command has been carried out.
    AwaitCommand(oneshot::Receiver<Infallible>, watch::Receiver<()>),
    Channels(String),
    Counts,
    Connections(String),
    Trace(TraceQuery),
    Busiest,
    Refuse,
}

impl Peers {
    pub(super) fn new() -> Self {
        let (requests, unanswered) = mpsc::unbounded_channel();
        // It is random, so that a late answer to a predecessor fits none of this process's questions.
        let next_number = Uuid::new_v4().as_u64_pair().1.into();
        Self { next_number, askers: Mutex::default(), requests, unanswered: unanswered.into() }
    }

    pub(super) fn take_answer(&self, answer: Answer) {
        if let Some(asker) = self.askers.lock().get(&answer.number) {
            _ = asker.send(answer);
        }
    }

    pub(super) fn answer_later(&self, sender: String, number: u64, work: Work) {
        self.requests.send(Request { sender, number, work }).expect("the store has both ends");
    }

    fn open_question(&self) -> OpenQuestion<'_> {
        let (number, (sender, answers)) =
            (self.next_number.fetch_add(1, Relaxed), mpsc::unbounded_channel());
        self.askers.lock().insert(number, sender);
        OpenQuestion { peers: self, number, answers }
    }
}

/// Receives the answers to one question until it is dropped.
struct OpenQuestion<'a> {
    peers: &'a Peers,
    number: u64,
    answers: mpsc::UnboundedReceiver<Answer>,
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        self.peers.askers.lock().remove(&self.number);
    }
}

/// The nodes that have not answered a question yet.
#[derive(Debug, Default)]
struct Awaited {
    /// Those that were subscribed when it was sent.
    connected: Vec<NodeId>,
    /// Those that were not, although they count as alive.
    cut_off: Vec<NodeId>,
    /// How many answers have come from older nodes, which do not say who they are.
    unsigned: usize,
}

impl Awaited {
    fn note(&mut self, answer: &Answer) {
        let signature = answer.counts.as_ref().map_or(&answer.uid, |counts| &counts.uid);
        let Ok(uid) = signature.parse::<Uuid>() else {
            self.unsigned += 1;
            return;
        };
        self.connected.retain(|node| node.uid != uid);
        self.cut_off.retain(|node| node.uid != uid);
    }

    fn has_all_connected(&self) -> bool {
        self.unsigned >= self.connected.len()
    }

    /// If only some of the older nodes have answered, it names them all.
    fn missing(mut self) -> Vec<NodeId> {
        if !self.has_all_connected() {
            self.cut_off.append(&mut self.connected);
        }
        self.cut_off.sort_by(|a, b| a.name.cmp(&b.name));
        self.cut_off
    }
}

/// Asking.
impl RedisStore {
    pub(super) async fn command_all(&self, target: Target, action: Action) -> Result<()> {
        self.note_if_disconnect(&target, &action);
        let Gathered { missing, .. } =
            self.ask(Subject::Command(Command::new(target, action).into())).await?;
        if missing.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = missing.iter().map(|node| &node.name).collect();
        Err(Error::internal().message(format!("the nodes {names:?} {UNCONFIRMED}")))
    }

    pub(super) async fn channels_of_all(
        &self,
        pattern: &str,
    ) -> Result<Gathered<(Arc<str>, usize)>> {
        let Gathered { found, missing } = self.ask(Subject::Channels(pattern.into())).await?;
        let mut sums = BTreeMap::<Arc<str>, usize>::new();
        for (channel, subscribers) in found.into_iter().flat_map(|answer| answer.channels) {
            *sums.entry(channel.into()).or_default() += subscribers as usize;
        }
        Ok(Gathered { found: sums.into_iter().collect(), missing })
    }

    pub(super) async fn connections_on_all(&self, user: &str) -> Result<Gathered<ConnectionInfo>> {
        let Gathered { found, missing } = self.ask(Subject::Connections(user.into())).await?;
        Ok(Gathered {
            found: found.into_iter().flat_map(|answer| answer.connections).collect(),
            missing,
        })
    }

    pub(super) async fn describe_all(&self) -> Result<Gathered<NodeInfo>> {
        let Gathered { found, missing } = self.ask(Subject::Counts(())).await?;
        let nodes = found.into_iter().filter_map(|answer| answer.counts).map(|counts| NodeInfo {
            uid: counts.uid.parse().unwrap_or_default(),
            name: counts.name,
            version: counts.version,
            uptime: Duration::from_secs(counts.uptime_seconds),
            clients: counts.clients as usize,
            users: counts.users as usize,
            channels: counts.channels as usize,
            subscriptions: counts.subscriptions as usize,
            settings_digest: counts.settings_digest,
        });
        let mut found: Vec<_> = nodes.collect();
        found.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Gathered { found, missing })
    }

    /// Asks every node, and keeps one part of each answer.
    pub(super) async fn gather<T>(
        &self,
        subject: Subject,
        part: fn(Answer) -> Option<T>,
    ) -> Result<Gathered<T>> {
        let Gathered { found, missing } = self.ask(subject).await?;
        Ok(Gathered { found: found.into_iter().filter_map(part).collect(), missing })
    }

    /// Only a command waits for the nodes that are cut off, since only a command reaches them later.
    async fn ask(&self, subject: Subject) -> Result<Gathered<Answer>> {
        let (mut open, deadline) = (self.peers.open_question(), default_deadline());
        let is_command = matches!(subject, Subject::Command(_));
        let (sender, subject) = (self.names.uid.to_string(), Some(subject));
        let question = Question { sender, number: open.number, subject, ..Question::default() };
        let ask = op!("ask_nodes", names::EVERY_NODE, question.to_bytes());
        let op = if is_command { Op { name: "command_nodes", ..ask } } else { ask };
        let (nodes, least): (Vec<(String, bool)>, usize) = self.client.run(op, deadline).await?;

        let (mut awaited, mut found) = (Awaited::default(), Vec::new());
        for (entry, is_connected) in nodes {
            let nodes = if is_connected { &mut awaited.connected } else { &mut awaited.cut_off };
            nodes.extend(parse_node(&entry));
        }
        while (found.len() < least
            || !awaited.has_all_connected()
            || is_command && !awaited.cut_off.is_empty())
            && let Ok(Some(answer)) =
                self.fanout.timer().timeout_at(deadline, open.answers.recv()).await
        {
            awaited.note(&answer);
            found.push(answer);
        }
        match found.iter().find(|answer| answer.is_refusal) {
            Some(refusal) if refusal.is_too_large => Err(Error::limit_exceeded()),
            Some(_) => Err(Error::too_many_requests()),
            None => Ok(Gathered { found, missing: awaited.missing() }),
        }
    }
}

/// Answering.
impl RedisStore {
    pub(super) fn take_question(&self, question: Question) {
        let work = match question.subject {
            Some(Subject::Command(_)) => return self.commands.push(question),
            Some(Subject::Channels(pattern)) => Work::Channels(pattern),
            Some(Subject::Counts(())) => Work::Counts,
            Some(Subject::Connections(user)) => Work::Connections(user),
            Some(Subject::Trace(query)) => Work::Trace(query),
            Some(Subject::Busiest(())) => Work::Busiest,
            None => Work::Refuse,
        };
        self.peers.answer_later(question.sender, question.number, work);
    }

    pub(super) async fn answer_peers(&self) {
        let requests = stream::poll_fn(|cx| self.peers.unanswered.lock().poll_recv(cx));
        let answer = |Request { sender, number, work }| async move {
            let answer = match self.work(work).await {
                Ok(answer) if answer.encoded_len() <= MAX_ANSWER_BYTES => answer,
                other => {
                    Answer { is_refusal: true, is_too_large: other.is_ok(), ..Answer::default() }
                }
            };
            let answer = Answer { number, uid: self.names.uid.to_string(), ..answer };
            let op = op!("notify", names::node(sender), answer.to_bytes());
            // If it is lost, the asker counts this node as missing.
            _ = self.client.run::<()>(op, default_deadline()).await;
        };
        requests.for_each_concurrent(None, answer).await;
    }

    async fn work(&self, work: Work) -> Result<Answer> {
        let mut answer = Answer::default();
        match work {
            // Being late is no failure: the connections have the command.
            Work::AwaitCommand(carried_out, _held) => {
                _ = timeout(COMMAND_TIMEOUT, carried_out).await
            }
            Work::Channels(pattern) => {
                let channels = self.fanout.node_stats(Some(&pattern)).await?.channels;
                answer.channels.extend(channels.iter().map(|(it, n)| (it.to_string(), *n as u64)));
            }
            Work::Counts => {
                let stats = self.fanout.node_stats(None).await?;
                answer.counts = Some(Counts {
                    uid: self.names.uid.to_string(),
                    name: self.name.clone(),
                    version: env!("CARGO_PKG_VERSION").into(),
                    uptime_seconds: self.started.elapsed().as_secs(),
                    clients: stats.clients as u64,
                    users: stats.users.len() as u64,
                    channels: self.fanout.channels() as u64,
                    subscriptions: stats.subscriptions as u64,
                    settings_digest: self.features.lock().profile.settings_digest.clone(),
                });
            }
            Work::Connections(user) => answer.connections = self.fanout.connections(&user).await?,
            Work::Trace(query) => answer.trace = Some(self.fanout.tracer.fetch(query, &self.name)?),
            Work::Busiest => answer.busiest = Some(self.fanout.traffic.busiest(MAX_BUSIEST)),
            Work::Refuse => return Err(Error::too_many_requests()),
        }
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_of_older_nodes_count_for_the_connected_nodes_that_have_not_signed_one() {
        let [new, old, older, away] = ["new", "old", "older", "away"]
            .map(|name| NodeId { uid: Uuid::new_v4(), name: name.into() });
        let missing = |answers: &[&Answer]| {
            let connected = vec![new.clone(), old.clone(), older.clone()];
            let mut awaited = Awaited { connected, cut_off: vec![away.clone()], unsigned: 0 };
            answers.iter().for_each(|answer| awaited.note(answer));
            awaited.missing().into_iter().map(|node| node.name).collect::<Vec<_>>()
        };
        let unsigned = Answer::default();
        let signed = Answer { uid: new.uid.to_string(), ..Answer::default() };
        let counts = Some(Counts { uid: old.uid.to_string(), ..Counts::default() });
        let described = Answer { counts, ..Answer::default() };
        assert_eq!(missing(&[&unsigned, &signed, &unsigned]), ["away"]);
        assert_eq!(missing(&[&unsigned, &signed]), ["away", "old", "older"]);
        assert_eq!(missing(&[&described, &signed]), ["away", "older"]);
    }
}
