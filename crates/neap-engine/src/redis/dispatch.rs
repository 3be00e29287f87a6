//! Queues the jobs by slot, and gives each shard one batch after another.
//!
//! A slot has at most one call under way, and what was redirected goes back to the front of its
//! queue. So a slot's operations keep their order wherever the slot moves, and no other slot waits.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use redis::Value;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::RedisStore;
use super::batch::{Call, Outcome, Pending};
use super::client::{Job, Review};
use super::connection::Connection;
use super::shard::Shard;
use super::slots::Slot;
use super::topology::{SETTLING_TIME, Topology};

/// A batch takes no further operation once it has this many, or this many bytes. Redis does nothing
/// else while it runs one.
const BATCH_OPS: usize = 256;
const BATCH_BYTES: usize = 1 << 20;

/// How many calls of a batch may have a long reply. That bounds the memory which a batch takes.
const LARGE_CALLS: usize = 3;

/// The pause before a slot that is migrating is tried again.
const RETRY_PAUSE: Duration = Duration::from_millis(5);

/// A slot that has a queue is in one lane, or in one of the tasks.
#[derive(Default)]
struct Queue {
    reviews: Vec<Review>,
    ops: VecDeque<Pending>,
    /// The first operation's reply did not fit into a small call.
    needs_large_call: bool,
}

/// The slots that wait for one shard.
struct Lane {
    shard: Arc<Shard>,
    slots: VecDeque<Slot>,
    is_busy: bool,
}

/// What is left of some calls, and the shard whose batch they were.
type Finished = (Vec<Call>, Option<Arc<Shard>>);

struct Dispatcher<'a> {
    store: &'a RedisStore,
    topology: Arc<Topology>,
    queues: HashMap<Slot, Queue>,
    lanes: Vec<Lane>,
    tasks: FuturesUnordered<BoxFuture<'a, Finished>>,
}

impl RedisStore {
    pub(super) async fn dispatch(&self, mut jobs: mpsc::UnboundedReceiver<Job>) {
        let (topology, queues, lanes, tasks) = Default::default();
        let mut dispatcher = Dispatcher { store: self, topology, queues, lanes, tasks };
        loop {
            let (finished, job) = tokio::select! {
                biased;
                Some(finished) = dispatcher.tasks.next() => (Some(finished), None),
                job = jobs.recv() => (None, job),
            };
            dispatcher.topology = self.topology();
            finished.into_iter().for_each(|finished| dispatcher.finish(finished));
            // Only those that are there already, so that busy callers cannot keep it here.
            let waiting = (0..jobs.len()).map_while(|_| jobs.try_recv().ok());
            job.into_iter().chain(waiting).for_each(|job| dispatcher.add(job));
            dispatcher.start_batches();
        }
    }
}

impl<'a> Dispatcher<'a> {
    fn add(&mut self, job: Job) {
        match job {
            Job::Run(op, answer) => {
                let keys = self.store.names.keys_of(&op);
                self.queue(keys.slot).ops.push_back(Pending { op, keys, answer });
            }
            Job::Review(review) => {
                self.queue(self.store.names.slot_of_topic(&review.topic)).reviews.push(review);
            }
        }
    }

    fn queue(&mut self, slot: Slot) -> &mut Queue {
        if !self.queues.contains_key(&slot) {
            self.schedule(slot);
        }
        self.queues.entry(slot).or_default()
    }

    fn schedule(&mut self, slot: Slot) {
        let Some(shard) = self.topology.owner(slot) else {
            let call = Call::new(slot, Outcome::Unserved);
            return self.tasks.push(async { (vec![call], None) }.boxed());
        };
        match self.lanes.iter_mut().find(|lane| Arc::ptr_eq(&lane.shard, shard)) {
            Some(lane) => lane.slots.push_back(slot),
            None => {
                let (shard, slots) = (Arc::clone(shard), [slot].into());
                self.lanes.push(Lane { shard, slots, is_busy: false });
            }
        }
    }

    fn start_batches(&mut self) {
        while let Some(index) = self.lanes.iter().position(|lane| !lane.is_busy) {
            let mut lane = self.lanes.swap_remove(index);
            let connection = lane.shard.connection();
            let calls = self.take_batch(&mut lane, connection.as_ref());
            if let Some(connection) = connection.filter(|_| !calls.is_empty()) {
                let (store, shard) = (self.store, Arc::clone(&lane.shard));
                let send = async move {
                    (store.send_batch(&shard, &connection, calls).await, Some(shard))
                };
                self.tasks.push(send.boxed());
                self.lanes.push(Lane { is_busy: true, ..lane });
            }
        }
    }

    /// Returns no call only if it has emptied the lane.
    fn take_batch(&mut self, lane: &mut Lane, connection: Option<&Connection>) -> Vec<Call> {
        let (mut calls, mut ops, mut bytes, mut large_calls) = (Vec::new(), 0, 0, 0);
        while ops < BATCH_OPS
            && bytes < BATCH_BYTES
            && let Some(slot) = lane.slots.pop_front()
        {
            if !self.topology.owner(slot).is_some_and(|owner| Arc::ptr_eq(owner, &lane.shard)) {
                self.schedule(slot);
                continue;
            }
            let Entry::Occupied(mut entry) = self.queues.entry(slot) else { continue };
            let (queue, is_settling) = (entry.get_mut(), self.topology.is_settling(slot));
            if is_settling && (queue.reviews.is_empty() || connection.is_none()) {
                self.retry(Call::new(slot, Outcome::Settling));
                continue;
            }
            if connection.is_none() {
                // Their callers fail at once. The next connection subscribes afresh.
                entry.remove();
                continue;
            }
            let mut call = Call::new(slot, Outcome::Done);
            call.is_large = calls.is_empty() || queue.needs_large_call;
            if call.is_large && large_calls == LARGE_CALLS {
                lane.slots.push_front(slot);
                break;
            }
            large_calls += usize::from(call.is_large);
            call.reviews = std::mem::take(&mut queue.reviews);
            while !is_settling
                && ops < BATCH_OPS
                && bytes < BATCH_BYTES
                && let Some(pending) = queue.ops.pop_front()
            {
                if !pending.answer.is_closed() {
                    ops += 1;
                    bytes += pending.op.arguments.iter().map(Vec::len).sum::<usize>();
                    call.ops.push(pending);
                }
            }
            calls.push(call);
        }
        calls
    }

    fn finish(&mut self, (mut calls, shard): Finished) {
        let answers = calls.iter_mut().flat_map(|call| std::mem::take(&mut call.answers));
        tokio::spawn(answer_callers(answers.collect()));
        let is_its =
            |lane: &&mut Lane| shard.as_ref().is_some_and(|it| Arc::ptr_eq(it, &lane.shard));
        self.lanes.iter_mut().filter(is_its).for_each(|lane| lane.is_busy = false);
        for call in calls {
            match call.outcome {
                Outcome::Done => self.requeue(call),
                Outcome::Unserved => _ = self.queues.remove(&call.slot),
                _ => self.retry(call),
            }
        }
    }

    fn requeue(&mut self, Call { slot, reviews, ops, .. }: Call) {
        let Some(queue) = self.queues.get_mut(&slot) else { return };
        queue.needs_large_call = !ops.is_empty();
        queue.reviews.extend(reviews);
        ops.into_iter().rev().for_each(|pending| queue.ops.push_front(pending));
        if queue.ops.is_empty() && queue.reviews.is_empty() {
            self.queues.remove(&slot);
        } else {
            self.schedule(slot);
        }
    }

    /// The slot's later jobs wait meanwhile. An operation is retried until its caller gives up.
    fn retry(&mut self, mut call: Call) {
        let (store, importer) = (self.store, self.topology.importer(call.slot).cloned());
        let wait = async move {
            match (call.outcome, importer) {
                (Outcome::Asked, Some(importer)) => store.send_asking(&importer, &mut call).await,
                (Outcome::Migrating, Some(_)) => sleep(RETRY_PAUSE).await,
                (Outcome::Settling, _) => sleep(RETRY_PAUSE).await,
                _ => store.await_survey(SETTLING_TIME).await,
            }
            (vec![Call { outcome: Outcome::Done, ..call }], None)
        };
        self.tasks.push(wait.boxed());
    }
}

/// Lets the next batch leave first. A caller that is woken may take this thread's core, and Redis
/// would be idle meanwhile.
async fn answer_callers(answers: Vec<(oneshot::Sender<Value>, Value)>) {
    tokio::task::yield_now().await;
    for (caller, result) in answers {
        // It fails only if the caller has stopped waiting.
        _ = caller.send(result);
    }
}
