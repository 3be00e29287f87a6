//! Starting, stopping and handing over the Redis engine.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Buf;
use tokio::time::Instant;

use super::RedisStore;
use super::client::op;
use crate::hand_over::Lifecycle;
use crate::{FinalState, InitialState, Login, Member, Position, Result};

/// How long a node that is stopping waits for Redis to take its last leaves.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

#[async_trait]
impl Lifecycle for RedisStore {
    /// A successor only tries whether Redis lets it do its work, and changes nothing there.
    async fn connect(&self) -> anyhow::Result<()> {
        if self.is_successor {
            return self.try_writing(self.open(|_| Ok::<_, ()>(())).await?).await;
        }
        let connection = self.dial().await?;
        self.first_connection.lock().replace(connection);
        Ok(())
    }

    async fn run(&self) {
        self.has_started.notified().await;
        let jobs = self.jobs.lock().take().expect("it is run only once");
        let first = self.first_connection.lock().take();
        let tasks = async {
            tokio::join!(
                self.deliver(),
                self.answer_peers(),
                self.carry_out_commands(),
                self.beat(),
                self.mend(),
                self.extend_leases()
            )
        };
        let until_superseded = async {
            tokio::select! {
                _ = tasks => {}
                () = self.superseded() => {}
            }
        };
        tokio::join!(self.stay_connected(first, jobs), until_superseded);
    }

    async fn start(&self) {
        if self.is_successor {
            match self.dial().await {
                Ok(connection) => *self.first_connection.lock() = Some(connection),
                Err(error) => tracing::warn!("cannot use Redis: {error:#}"),
            }
        }
        self.has_started.notify_one();
    }

    async fn stop(&self) -> Result<()> {
        if *self.is_superseded.borrow() {
            return Ok(());
        }
        self.roster.lock().is_retired = true;
        self.client.run(op!("retire", &self.name), Instant::now() + STOP_TIMEOUT).await
    }

    async fn initial_state(&self) -> anyhow::Result<InitialState> {
        Ok(InitialState::default())
    }

    async fn final_state(&self) -> anyhow::Result<FinalState> {
        // The successor carries out the commands after this one.
        let redis = self.commands.last_id.lock().iter().flat_map(|id| id.to_be_bytes()).collect();
        Ok(FinalState { members: self.roster.lock().members(), redis, ..FinalState::default() })
    }

    fn commit_hand_over(&self) {
        self.is_superseded.send_replace(true);
    }

    fn restore(&self, mut state: FinalState) -> anyhow::Result<()> {
        *self.commands.last_id.lock() = state.redis.try_get_u64().ok();
        Ok(())
    }

    /// The first connection fetches what has been published since.
    fn resume_channel(&self, channel: &Arc<str>, position: Option<Position>) -> Option<Position> {
        let mut followed = self.followed.lock();
        followed.add(channel);
        position.into_iter().for_each(|position| followed.go_back_to(channel, position));
        None
    }

    fn resume_clients(&self, logins: Vec<Login>, members: Vec<Member>) {
        let mut roster = self.roster.lock();
        logins.into_iter().for_each(|login| _ = roster.add_login(login));
        members.into_iter().for_each(|member| _ = roster.add_member(member));
        // If the predecessor had another engine, Redis has yet to hear of its members and devices.
        self.out_of_step.notify_one();
    }
}
