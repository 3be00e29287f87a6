//! The way from the loops and the API to the engine.

use std::sync::Arc;
use std::time::Duration;

use neap_protocol::{ClientInfo, Error, Publication};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::Instant;
use uuid::Uuid;

use super::request::{Caller, Notice, Pause, Question, Request};
use super::{
    Action, ConnectionInfo, Feed, FinalState, HistoryQuery, InitialState, LeaveReason, Login,
    LoginResult, MemberUpdate, NodeInfo, Position, PresenceStats, Publish, Recovery, Requests,
    Result, Retention, Subscribed, Target, Visibility,
};
use crate::metrics::EngineMetrics;

/// Questions that may wait for the engine to take them up.
const CAPACITY: usize = 1024;

/// A question that has not been answered this long after it was asked is refused. SDKs wait 5 s
/// for a reply.
pub(crate) const ENGINE_TIMEOUT: Duration = Duration::from_secs(3);

/// The way to the engine from any thread. Its futures run on any executor, and wait while the queue
/// is full. Its other methods need no room, so they neither wait nor fail; each undoes a call that
/// did need room, which bounds them. All reach the engine in the order in which they were queued.
#[derive(Debug, Clone)]
pub(crate) struct Link {
    requests: mpsc::UnboundedSender<Request>,
    room: Arc<Semaphore>,
    metrics: Arc<EngineMetrics>,
}

impl Link {
    pub(crate) fn new() -> (Self, Requests) {
        let (requests, receiver) = mpsc::unbounded_channel();
        let room = Arc::new(Semaphore::new(CAPACITY));
        let link = Self { requests, room: Arc::clone(&room), metrics: Arc::default() };
        (link, Requests { receiver, room })
    }

    pub(crate) fn metrics(&self) -> &EngineMetrics {
        &self.metrics
    }

    /// Gives the publication its place in the channel, and delivers it to all loops or none. A
    /// repeated key returns the first position, and an old version the top; neither is delivered.
    pub(crate) async fn publish(
        &self,
        channel: Arc<str>,
        publish: Publish,
    ) -> Result<Option<Position>> {
        let answer = self.ask(|caller| Question::Publish(channel, Box::new(publish), caller)).await;
        answer.inspect(|_| self.metrics.publications.inc())
    }

    /// Returns what was asked for, and the top.
    pub(crate) async fn history(
        &self,
        channel: Arc<str>,
        retention: Retention,
        query: HistoryQuery,
    ) -> Result<(Vec<Publication>, Position)> {
        self.ask(|caller| Question::History(channel, retention, query, caller)).await
    }

    /// The publications go, and the position stays.
    pub(crate) async fn history_remove(&self, channel: Arc<str>) -> Result<()> {
        self.ask(|caller| Question::HistoryRemove(channel, caller)).await
    }

    /// More than about `max_bytes` is error 106.
    pub(crate) async fn presence(
        &self,
        channel: Arc<str>,
        max_bytes: usize,
    ) -> Result<Vec<ClientInfo>> {
        self.ask(|caller| Question::Presence(channel, max_bytes, caller)).await
    }

    pub(crate) async fn presence_stats(&self, channel: Arc<str>) -> Result<PresenceStats> {
        self.ask(|caller| Question::PresenceStats(channel, caller)).await
    }

    /// A refused join leaves no trace. The future must not be polled after its `leave`.
    pub(crate) async fn join(
        &self,
        channel: Arc<str>,
        info: ClientInfo,
        visibility: Visibility,
    ) -> Result<()> {
        self.ask(|caller| Question::Join(channel, info, visibility, caller)).await
    }

    /// Changes a member whose `join` has been answered. The rate limit on refreshes bounds these.
    pub(crate) fn update_member(&self, update: MemberUpdate) {
        self.tell(Notice::UpdateMember(Box::new(update)));
    }

    /// Undoes a `join`, however far that got.
    pub(crate) fn leave(&self, channel: Arc<str>, client: Uuid, leave_reason: LeaveReason) {
        self.tell(Notice::Leave(channel, client, leave_reason));
    }

    /// The future must not be polled after its `logout`.
    pub(crate) async fn login(&self, login: Login) -> Result<LoginResult> {
        self.ask(|caller| Question::Login(login, caller)).await
    }

    /// Undoes a `login`, however far that got.
    pub(crate) fn logout(&self, user: &str, device: &str, client: Uuid) {
        if !device.is_empty() {
            self.tell(Notice::Logout { user: user.into(), device: device.into(), client });
        }
    }

    /// Sends an order to all loops or none, behind every publication acknowledged so far. It returns
    /// when this node's connections have carried it out, or have had [`ENGINE_TIMEOUT`] to.
    pub(crate) async fn control(&self, target: Target, action: Action) -> Result<()> {
        self.ask(|caller| Question::UserCommand(Box::new((target, action)), caller)).await
    }

    /// Refuses the logins of one device, or of all if `device` is empty. It closes no connection.
    /// It replaces an earlier block of the same user and device.
    pub(crate) async fn block(
        &self,
        user: String,
        device: String,
        duration: Duration,
    ) -> Result<()> {
        self.ask(|caller| Question::Block { user, device, duration, caller }).await
    }

    /// The channels that have subscribers, sorted, each with their number. In `pattern`, `*` is any
    /// text and `?` any character. An empty one matches all.
    pub(crate) async fn channels(&self, pattern: String) -> Result<Vec<(Arc<str>, usize)>> {
        let pattern = if pattern.is_empty() { "*".into() } else { pattern };
        self.ask(|caller| Question::Channels(pattern, caller)).await
    }

    /// The connections of `user` on all nodes. Each node reports a limited number.
    pub(crate) async fn connections(&self, user: String) -> Result<Vec<ConnectionInfo>> {
        self.ask(|caller| Question::Connections(user, caller)).await
    }

    pub(crate) async fn nodes(&self) -> Result<Vec<NodeInfo>> {
        self.ask(Question::Nodes).await
    }

    /// Lets the engine finish all that it has been told.
    pub(crate) async fn stop(&self) -> Result<()> {
        self.ask(Question::Stop).await
    }

    pub(crate) async fn copy(&self) -> Result<InitialState> {
        self.ask(Question::Copy).await
    }

    pub(crate) fn forget_copy(&self) {
        self.tell(Notice::ForgetCopy);
    }

    /// Lets the engine finish all that it has been told, and the loops hand on what it has sent them.
    /// Later requests wait: they fail if `verdict` is sent the word, and go on if it is dropped.
    pub(crate) async fn pause(&self, verdict: oneshot::Receiver<()>) -> Option<FinalState> {
        let (answer, answered) = oneshot::channel();
        self.requests.send(Request::Pause(Pause { answer, verdict })).ok()?;
        answered.await.ok()
    }

    /// Makes a loop known, once and before it subscribes.
    pub(crate) fn register(&self, feed: &Feed) {
        self.tell(Notice::Register(feed.clone()));
    }

    /// Routes `channel` to `feed`, unless it is no longer `wanted` once the queue has room: its
    /// release may have gone ahead, and the engine's last word from a loop must be true.
    pub(crate) async fn subscribe(
        &self,
        channel: &Arc<str>,
        feed: &Feed,
        recovery: Option<Recovery>,
        wanted: impl FnOnce() -> bool,
    ) -> Result<Subscribed> {
        let question = |caller| Question::Subscribe(Arc::clone(channel), feed.id, recovery, caller);
        self.ask_if(wanted, question).await
    }

    /// Ends that route.
    pub(crate) fn release(&self, channel: Arc<str>, feed: &Feed) {
        self.tell(Notice::Release(channel, feed.id));
    }

    fn tell(&self, notice: Notice) {
        // It fails only if the engine has stopped.
        let _ = self.requests.send(Request::Notice(notice));
    }

    fn ask<T>(
        &self,
        question: impl FnOnce(Caller<T>) -> Question,
    ) -> impl Future<Output = Result<T>> {
        self.ask_if(|| true, question)
    }

    async fn ask_if<T>(
        &self,
        wanted: impl FnOnce() -> bool,
        question: impl FnOnce(Caller<T>) -> Question,
    ) -> Result<T> {
        let (asked, _pending) = (Instant::now(), Arc::clone(&self.metrics.pending));
        let deadline = asked + ENGINE_TIMEOUT;
        let room = self.room.acquire().await.map_err(|_| Error::internal())?;
        if !wanted() {
            return Err(Error::internal());
        }
        // The engine gives it back.
        room.forget();
        let (answer, answered) = oneshot::channel();
        let request = Request::Question(question(Caller { deadline, answer }));
        self.requests.send(request).map_err(|_| Error::internal())?;
        let answer = answered.await.unwrap_or_else(|_| Err(Error::internal()));
        self.metrics.duration.observe(asked.elapsed().as_secs_f64());
        answer.inspect_err(|error| self.metrics.failures.inc_by(error.temporary.into()))
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use futures::future::{join, join_all};
    use tokio::time::sleep;

    use super::*;
    use crate::engine::{Fanout, MemoryEngine, feed};

    /// Runs `callers` against an engine that begins to serve after `stall`.
    async fn run(stall: Duration, callers: impl AsyncFnOnce(&Link)) {
        let ((link, requests), fanout) = (Link::new(), Rc::<Fanout>::default());
        let engine = async {
            sleep(stall).await;
            requests.serve(&MemoryEngine::new(Rc::clone(&fanout), "node", 1 << 20), &fanout).await;
        };
        join(engine, async move { callers(&link).await }).await;
    }

    async fn publish(link: &Link, channel: &str) -> Result<(), Error> {
        link.publish(channel.into(), Publish::default()).await.map(drop)
    }

    #[tokio::test(start_paused = true)]
    async fn a_stuck_loop_delays_only_its_own_channels_and_only_for_the_patience() {
        let ((stuck, _stuck_queue), (idle, mut idle_queue)) = (Feed::new(), Feed::new());
        run(Duration::ZERO, async |link| {
            link.register(&stuck);
            link.register(&idle);
            link.subscribe(&"slow".into(), &stuck, None, || true).await.unwrap();
            let start = Instant::now();
            let flood = join_all((0..5 * CAPACITY).map(|_| publish(link, "slow")));
            let others = async {
                sleep(ENGINE_TIMEOUT / 3).await;
                link.subscribe(&"fast".into(), &idle, None, || true).await.unwrap();
                publish(link, "fast").await.unwrap();
                assert!(start.elapsed() < ENGINE_TIMEOUT / 2);
            };
            let (results, ()) = join(flood, others).await;
            assert_eq!(results.iter().flatten().count(), feed::CAPACITY);
            assert!(start.elapsed() < ENGINE_TIMEOUT * 3 / 2);
        })
        .await;
        assert!(idle_queue.try_next().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn requests_that_reach_the_engine_too_late_are_refused() {
        let ((feed, _queue), channel) = (Feed::new(), "c".into());
        run(2 * ENGINE_TIMEOUT, async |link| {
            link.register(&feed);
            // Half of them wait for room in the link.
            let flood = join_all((0..2 * CAPACITY).map(|_| publish(link, "c")));
            let (subscribed, published) =
                join(link.subscribe(&channel, &feed, None, || true), flood).await;
            assert!(subscribed.unwrap_err().temporary);
            assert!(published.into_iter().all(|result| result.unwrap_err().temporary));
            publish(link, "c").await.unwrap();
        })
        .await;
        assert_eq!(feed.pushed(), 0);
    }
}
