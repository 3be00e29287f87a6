//! Starting, stopping and handing over the Redis engine.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use async_trait::async_trait;
use futures::FutureExt;
use neap_protocol::Error;
use redis::Value;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::client::{Op, op};
use super::script::in_words;
use super::subscriptions::Topic;
use super::{Phase, RedisStore};
use crate::hand_over::Lifecycle;
use crate::{
    ENGINE_TIMEOUT, FinalState, InitialState, Login, Member, Position, Result, default_deadline,
};

/// How long a node that is stopping waits for Redis to take its last leaves.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// How long a flush waits for the messages that Redis has sent.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

/// How long both processes of an upgrade put off tidying up, so that it does not add to the pause.
const TIDYING_DELAY: Duration = Duration::from_secs(1);

impl RedisStore {
    /// Fails as a start would if Redis cannot be used, but does not join the other nodes.
    pub async fn probe(&self) -> anyhow::Result<()> {
        self.discover().await?;
        self.spawn_connection_tasks();
        self.demand(op!("begin_writing")).await
    }
}

#[async_trait]
impl Lifecycle for RedisStore {
    /// A successor subscribes and tries whether Redis lets it do its work, but changes no data.
    async fn connect(&self) -> anyhow::Result<()> {
        let initial_state = self.initial_state.lock().take();
        if initial_state.is_some() {
            self.inbox.accept_only_after_cut();
        }
        self.discover().await?;
        self.spawn_connection_tasks();
        if self.names.is_cluster() {
            self.await_survey(ENGINE_TIMEOUT).await;
            self.share_sightings().await;
        }
        // Ahead of the lease, since other nodes wait for the answers of every node that has one.
        self.client.review(Topic::Node, None);
        let Some(initial_state) = initial_state else { return self.enter_node().await };
        self.demand(op!("begin_writing")).await?;
        self.prepare_takeover(initial_state).await;
        Ok(())
    }

    async fn run(&self) {
        let mut connection_tasks = std::mem::take(&mut *self.connection_tasks.lock());
        let as_the_node = async {
            tokio::join!(
                self.deliver().boxed(),
                self.read_gaps().boxed(),
                self.carry_out_commands().boxed(),
                self.beat().boxed(),
                self.mend().boxed(),
                self.keep_ticking().boxed(),
                self.mend_holds().boxed(),
                self.clean_up_cluster().boxed(),
                self.extend_leases().boxed(),
                self.tidy_up_after_takeover().boxed(),
            )
        };
        let in_turn = async {
            self.reached(Phase::Serving).await;
            tokio::select! {
                biased;
                () = self.reached(Phase::Superseded) => {}
                _ = as_the_node => {}
            }
            sleep(TIDYING_DELAY).await;
            self.drop_unused_subscriptions().await;
        };
        let rethrow_panic = async {
            if let Some(Err(error)) = connection_tasks.join_next().await {
                std::panic::resume_unwind(error.into_panic());
            }
        };
        // A predecessor still answers for the commands that it has carried out.
        tokio::join!(in_turn, self.answer_peers(), rethrow_panic);
    }

    async fn start(&self) {
        if self.is_successor {
            self.complete_takeover().await;
        }
        self.commands.catch_up();
        self.phase.send_replace(Phase::Serving);
    }

    async fn flush(&self) {
        if *self.phase.borrow() == Phase::Superseded {
            return;
        }
        let arrived_and_passed_on = async {
            self.round_trip_to_all().await;
            self.await_earlier_publications().await;
        };
        _ = timeout(FLUSH_TIMEOUT, arrived_and_passed_on).await;
    }

    async fn stop(&self) -> Result<()> {
        if *self.phase.borrow() == Phase::Superseded {
            return Ok(());
        }
        timeout(STOP_TIMEOUT, self.retire()).await.map_err(|_| Error::internal())?
    }

    async fn initial_state(&self) -> anyhow::Result<InitialState> {
        Ok(InitialState { redis: self.begin_hand_over(), ..InitialState::default() })
    }

    async fn before_pause(&self) {
        self.leave_commands_to_successor().await;
    }

    async fn final_state(&self) -> anyhow::Result<FinalState> {
        let redis = self.end_hand_over().await;
        Ok(FinalState { members: self.roster.lock().members(), redis, ..FinalState::default() })
    }

    fn cancel_hand_over(&self) {
        self.call_off_hand_over();
    }

    fn commit_hand_over(&self) {
        self.phase.send_replace(Phase::Superseded);
        self.inbox.accept_nothing();
        // Other nodes count the subscribers of these topics, so this one must be gone at once.
        self.subscriptions.lock().remove_node_topics();
        self.client.review(Topic::Node, None);
    }

    fn restore(&self, state: FinalState) -> anyhow::Result<()> {
        self.take_final_state(state.redis);
        Ok(())
    }

    fn resume_channel(&self, channel: &Arc<str>, position: Option<Position>) -> Option<Position> {
        let mut subscriptions = self.subscriptions.lock();
        let progress = subscriptions.add(channel, self.slot_of_channel(channel));
        position.into_iter().for_each(|position| progress.go_back_to(position));
        None
    }

    fn resume_clients(&self, logins: Vec<Login>, members: Vec<Member>) {
        let mut roster = self.roster.lock();
        logins.into_iter().for_each(|login| roster.add_login(login));
        members.into_iter().for_each(|member| _ = roster.add_member(member));
        // If the predecessor had another engine, Redis has yet to hear of its members and devices.
        self.out_of_step.notify_one();
    }
}

impl RedisStore {
    /// They run from `connect` on, and end when `run` is dropped.
    fn spawn_connection_tasks(&self) {
        let (jobs, new_shards) = self.receivers.lock().take().expect("it connects only once");
        let [a, b, c, d] = [(); 4].map(|()| self.this.upgrade().expect("it is in an Arc"));
        let mut tasks = JoinSet::new();
        tasks.spawn(async move { a.dispatch(jobs).await });
        tasks.spawn(async move { b.keep_shards(new_shards).await });
        tasks.spawn(async move { c.keep_subscribed().await });
        if self.names.is_cluster() {
            tasks.spawn(async move { d.watch_topology().await });
        }
        *self.connection_tasks.lock() = tasks;
    }

    /// Runs an operation whose failure must be explained to the operator.
    pub(super) fn demand(&self, op: Op) -> impl Future<Output = anyhow::Result<()>> + use<> {
        let reply = self.client.reply_to(op, default_deadline());
        async move {
            match reply.await.context("Redis does not answer")? {
                Value::ServerError(error) => bail!("{}", in_words(&error)),
                _ => Ok(()),
            }
        }
    }

    async fn tidy_up_after_takeover(&self) {
        if self.is_successor {
            sleep(TIDYING_DELAY).await;
            self.drop_unused_subscriptions().await;
        }
    }
}
