//! What the API needs from all nodes: each is asked, and answers for its own connections.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::atomic::AtomicCell;
use futures::{StreamExt, stream};
use neap_protocol::Error;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::client::op;
use super::wire::{Answer, Command, Counts, Question, Subject};
use super::{RedisStore, names};
use crate::default_deadline;
use crate::{Action, ConnectionInfo, Item, NodeInfo, Result, Target, UserCommand};

#[derive(Debug)]
pub(super) struct Peers {
    last_number: AtomicCell<u64>,
    /// This node's questions, by number.
    open: Mutex<HashMap<u64, mpsc::UnboundedSender<Answer>>>,
    /// Other nodes' questions. Each has a caller there that waits for it.
    duties: mpsc::UnboundedSender<Duty>,
    undone: Mutex<mpsc::UnboundedReceiver<Duty>>,
}

#[derive(Debug)]
struct Duty {
    sender: String,
    number: u64,
    work: Work,
}

#[derive(Debug)]
enum Work {
    AwaitCommand(oneshot::Receiver<Infallible>),
    Channels(String),
    Counts,
    Connections(String),
    Refuse,
}

impl Peers {
    pub(super) fn new() -> Self {
        let (duties, undone) = mpsc::unbounded_channel();
        Self {
            last_number: AtomicCell::new(0),
            open: Mutex::default(),
            duties,
            undone: undone.into(),
        }
    }

    pub(super) fn take_answer(&self, answer: Answer) {
        if let Some(asker) = self.open.lock().get(&answer.number) {
            let _ = asker.send(answer);
        }
    }
}

/// Asking.
impl RedisStore {
    pub(super) async fn command_all(
        &self,
        target: Target,
        action: Action,
        deadline: Instant,
    ) -> Result<()> {
        self.ask(Subject::Command(Command::new(target, action).into()), deadline).await.map(drop)
    }

    pub(super) async fn channels_of_all(
        &self,
        pattern: &str,
        deadline: Instant,
    ) -> Result<Vec<(Arc<str>, usize)>> {
        let answers = self.ask(Subject::Channels(pattern.into()), deadline).await?;
        let mut sums = BTreeMap::<Arc<str>, usize>::new();
        for (channel, subscribers) in answers.into_iter().flat_map(|answer| answer.channels) {
            *sums.entry(channel.into()).or_default() += subscribers as usize;
        }
        Ok(sums.into_iter().collect())
    }

    pub(super) async fn connections_on_all(
        &self,
        user: &str,
        deadline: Instant,
    ) -> Result<Vec<ConnectionInfo>> {
        let answers = self.ask(Subject::Connections(user.into()), deadline).await?;
        Ok(answers.into_iter().flat_map(|answer| answer.connections).collect())
    }

    pub(super) async fn describe_all(&self, deadline: Instant) -> Result<Vec<NodeInfo>> {
        let answers = self.ask(Subject::Counts(()), deadline).await?.into_iter();
        let nodes = answers.filter_map(|answer| answer.counts).map(|counts| NodeInfo {
            uid: counts.uid.parse().unwrap_or_default(),
            name: counts.name,
            version: counts.version,
            uptime: Duration::from_secs(counts.uptime_seconds),
            clients: counts.clients as usize,
            users: counts.users as usize,
            channels: counts.channels as usize,
            subscriptions: counts.subscriptions as usize,
        });
        let mut nodes: Vec<_> = nodes.collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(nodes)
    }

    /// A node that has not answered by the deadline is left out.
    async fn ask(&self, subject: Subject, deadline: Instant) -> Result<Vec<Answer>> {
        let number = self.peers.last_number.fetch_add(1);
        let question =
            Question { sender: self.names.uid.to_string(), number, subject: Some(subject) };
        let (sender, mut receiver) = mpsc::unbounded_channel();
        self.peers.open.lock().insert(number, sender);
        let op = op!("ask_nodes", names::EVERY_NODE, question.to_bytes());
        let listeners: Result<usize> = self.client.run(op, deadline).await;
        let mut answers = Vec::new();
        while listeners.as_ref().is_ok_and(|&listeners| answers.len() < listeners)
            && let Ok(Some(answer)) =
                self.fanout.timer().timeout_at(deadline, receiver.recv()).await
        {
            answers.push(answer);
        }
        self.peers.open.lock().remove(&number);
        listeners?;
        match answers.iter().any(|answer| answer.is_refusal) {
            true => Err(Error::too_many_requests()),
            false => Ok(answers),
        }
    }
}

/// Answering.
impl RedisStore {
    /// An order goes to the loops at once, to keep its place among the publications.
    pub(super) fn take_question(&self, Question { sender, number, subject }: Question) {
        let work = match subject {
            Some(Subject::Command(order)) => {
                self.pass_on_command(*order).map_or(Work::Refuse, Work::AwaitCommand)
            }
            Some(Subject::Channels(pattern)) => Work::Channels(pattern),
            Some(Subject::Counts(())) => Work::Counts,
            Some(Subject::Connections(user)) => Work::Connections(user),
            None => Work::Refuse,
        };
        self.peers.duties.send(Duty { sender, number, work }).expect("both ends are the engine's");
    }

    fn pass_on_command(&self, order: Command) -> Option<oneshot::Receiver<Infallible>> {
        let (target, action) = order.open()?;
        let (control, carried_out) = UserCommand::new(target, action);
        self.fanout.offer_to_all(Item::UserCommand(Arc::new(control))).ok().map(|()| carried_out)
    }

    pub(super) async fn answer_peers(&self) {
        let duties = stream::poll_fn(|cx| self.peers.undone.lock().poll_recv(cx));
        let answer = |Duty { sender, number, work }| async move {
            let refusal = |_| Answer { is_refusal: true, ..Answer::default() };
            let answer = Answer { number, ..self.work(work).await.unwrap_or_else(refusal) };
            let op = op!("notify", names::node(sender), answer.to_bytes());
            // If it is lost, the asker stops waiting at its deadline.
            let _ = self.client.run::<()>(op, default_deadline()).await;
        };
        duties.for_each_concurrent(None, answer).await;
    }

    async fn work(&self, work: Work) -> Result<Answer> {
        let mut answer = Answer::default();
        match work {
            Work::AwaitCommand(carried_out) => {
                drop(timeout_at(default_deadline(), carried_out).await)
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
                });
            }
            Work::Connections(user) => {
                answer.connections = self.fanout.connections(&user).await?;
            }
            Work::Refuse => return Err(Error::too_many_requests()),
        }
        Ok(answer)
    }
}
