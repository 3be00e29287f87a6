//! Sends one batch to one shard, and gives each operation its result.
//!
//! On a lone Redis a batch is one call of the script. On a Cluster it is a pipeline with one call
//! for each slot. A call that is redirected has done nothing.

use anyhow::{Result, bail};
use redis::{Pipeline, ServerError, Value};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::RedisStore;
use super::client::{Op, Review};
use super::connection::Connection;
use super::keys::Keys;
use super::script::{self, in_words};
use super::shard::Shard;
use super::slots::Slot;
use super::subscriptions::Change;
use super::topology::SETTLING_TIME;

/// An operation that has no result yet.
#[derive(Debug)]
pub(super) struct Pending {
    pub(super) op: Op,
    pub(super) keys: Keys,
    pub(super) answer: oneshot::Sender<Value>,
}

/// One slot's share of a batch. Afterwards it holds what must be sent again.
#[derive(Debug)]
pub(super) struct Call {
    pub(super) slot: Slot,
    pub(super) reviews: Vec<Review>,
    pub(super) ops: Vec<Pending>,
    /// The results of the operations that have run, which their callers have yet to be given.
    pub(super) answers: Vec<(oneshot::Sender<Value>, Value)>,
    /// Whether its reply may be long.
    pub(super) is_large: bool,
    pub(super) outcome: Outcome,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    /// Any operations that are left did not fit into the reply.
    Done,
    /// The slot has another owner.
    Moved,
    /// The slot is migrating, and the call may be made at the shard that imports it.
    Asked,
    /// The slot is migrating, and the call must wait until that is over.
    Migrating,
    /// The slot has just changed owners.
    Settling,
    /// The slot has no owner.
    Unserved,
}

impl Call {
    pub(super) fn new(slot: Slot, outcome: Outcome) -> Self {
        let (reviews, ops, answers) = Default::default();
        Self { slot, reviews, ops, answers, is_large: false, outcome }
    }

    /// Operations wait behind a subscription that has been redirected.
    fn has_script(&self) -> bool {
        !self.ops.is_empty() && self.outcome == Outcome::Done
    }
}

impl RedisStore {
    pub(super) async fn send_batch(
        &self,
        shard: &Shard,
        connection: &Connection,
        mut calls: Vec<Call>,
    ) -> Vec<Call> {
        if let Err(error) = self.try_batch(shard, connection, &mut calls).await {
            connection.fail(error);
            // Nobody knows what has taken effect, so nothing is repeated.
            for call in &mut calls {
                (call.reviews, call.ops, call.outcome) = (Vec::new(), Vec::new(), Outcome::Done);
            }
        }
        calls
    }

    async fn try_batch(
        &self,
        shard: &Shard,
        connection: &Connection,
        calls: &mut [Call],
    ) -> Result<()> {
        self.send_reviews(connection, calls).await?;
        let mut pipeline = Pipeline::new();
        for call in calls.iter().filter(|call| call.has_script()) {
            pipeline.add_command(self.script_call(shard, call));
        }
        if !pipeline.is_empty() {
            let replies = connection.send(&pipeline, pipeline.len()).await?;
            for (call, reply) in calls.iter_mut().filter(|call| call.has_script()).zip(replies) {
                self.take_reply(shard, call, reply)?;
            }
        }
        Ok(())
    }

    async fn send_reviews(&self, connection: &Connection, calls: &mut [Call]) -> Result<()> {
        let (subscribed, unsubscribed) = self.decide_reviews(connection, calls);
        let [wanted, unwanted] = [&subscribed, &unsubscribed].map(|reviews| {
            Vec::from_iter(reviews.iter().flat_map(|(_, review)| self.names.topics(&review.topic)))
        });
        if !self.names.is_cluster() {
            connection.subscribe(&wanted).await?;
            return connection.unsubscribe(&unwanted).await;
        }
        let mut replies = connection.change_sharded(&wanted, &unwanted).await?.into_iter();
        for (index, review) in subscribed {
            for reply in replies.by_ref().take(review.topic.count()).collect::<Vec<_>>() {
                if let Value::ServerError(error) = reply {
                    self.subscription_failed(connection, review, &error, &mut calls[index]);
                    break;
                }
            }
        }
        Ok(())
    }

    /// Returns the reviews that subscribe and those that unsubscribe, each with its call's index.
    fn decide_reviews(&self, connection: &Connection, calls: &mut [Call]) -> (Indexed, Indexed) {
        let (mut subscribed, mut unsubscribed, mut gaps) = (Vec::new(), Vec::new(), Vec::new());
        // One lock for all, so that no topic is in both lists: they are not sent in the reviews' order.
        let mut subscriptions = self.subscriptions.lock();
        for (index, call) in calls.iter_mut().enumerate() {
            for review in call.reviews.drain(..) {
                match subscriptions.review(&review.topic, connection.id) {
                    Change::None => {}
                    Change::Unsubscribe => unsubscribed.push((index, review)),
                    Change::Subscribe => subscribed.push((index, review)),
                    Change::Resubscribe => {
                        gaps.push(review.topic.clone());
                        subscribed.push((index, review));
                    }
                }
            }
        }
        drop(subscriptions);
        // Ahead of the subscriptions' first messages, which must wait for those that were missed.
        self.report_gaps(gaps);
        (subscribed, unsubscribed)
    }

    fn subscription_failed(
        &self,
        connection: &Connection,
        review: Review,
        error: &ServerError,
        call: &mut Call,
    ) {
        self.subscriptions.lock().lose(&review.topic, connection.id);
        if error.code() == "MOVED" {
            call.outcome = Outcome::Moved;
            call.reviews.push(review);
        } else {
            self.log_refusal(error);
            self.subscriptions_changed.notify_one();
        }
    }

    /// Makes a call that was answered with ASK at the shard that imports its slot.
    pub(super) async fn send_asking(&self, importer: &Shard, call: &mut Call) {
        let Some(connection) = importer.connection() else { return call.ops.clear() };
        let mut pipeline = Pipeline::new();
        pipeline.cmd("ASKING").add_command(self.script_call(importer, call));
        let reply = connection.send(&pipeline, 2).await.map(|mut replies| replies.remove(1));
        if let Err(error) = reply.and_then(|reply| self.take_reply(importer, call, reply)) {
            connection.fail(error);
            call.ops.clear();
        }
        if call.outcome != Outcome::Asked {
            // The importer is not ready for it, or is no longer the importer.
            self.await_survey(SETTLING_TIME).await;
        }
    }

    fn take_reply(&self, shard: &Shard, call: &mut Call, reply: Value) -> Result<()> {
        let results = match reply {
            Value::ServerError(error) => match error.code() {
                code if code == "NOSCRIPT" || !self.names.is_cluster() => {
                    bail!("{}", in_words(&error))
                }
                code @ ("MOVED" | "ASK" | "TRYAGAIN") => {
                    call.outcome = match code {
                        "MOVED" => Outcome::Moved,
                        "ASK" if call.ops.iter().all(|it| it.keys.may_follow_ask()) => {
                            Outcome::Asked
                        }
                        _ => Outcome::Migrating,
                    };
                    return Ok(());
                }
                _ => vec![Value::ServerError(error); call.ops.len()],
            },
            reply => self.read_script_reply(shard, reply)?,
        };
        let (now, done) = (Instant::now(), results.len().min(call.ops.len()));
        for (Pending { mut op, answer, .. }, result) in call.ops.drain(..done).zip(results) {
            match &result {
                Value::ServerError(error) => self.log_refusal(error),
                _ if script::is_stored_publication(&op, &result) => {
                    shard.master.lock().acknowledged.insert(op.arguments.swap_remove(0), now);
                }
                _ => {}
            }
            call.answers.push((answer, result));
        }
        Ok(())
    }

    fn log_refusal(&self, error: &ServerError) {
        if self.refusal_log.admit((), Instant::now().into_std()).is_some() {
            // Quoted, since it may repeat a channel's name.
            tracing::warn!(cause = ?in_words(error), "Redis refused an operation");
        }
    }
}

type Indexed = Vec<(usize, Review)>;
