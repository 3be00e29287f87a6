//! Takes a session's calls to the keys, the backend and the engine.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use neap_engine::{
    Engine, Feature, HistoryQuery, Member, PageQuery, Position, Recovery, Refusal, Subscribed,
    member_bytes, publication_bytes,
};
use neap_protocol::{ClientInfo, Error, Publication, StreamPosition};

use super::login::{self, Attempt, check_token};
use super::worker::{Shared, Worker};
use crate::backend::{BackendClient, RefreshRequest, Rejection, SubRefreshRequest};
use crate::model::statuses_json;
use crate::session::{Activation, Answer, Call, Renewal, Renewed, StatusesRead};

const TOO_FAST: Refusal = Refusal::new("a user publishes too fast", "publish_rate");

const TOO_MANY_MEMBERS: Refusal = Refusal::new(
    "a presence reply would not fit into a client's queue",
    "clients.max_queue, presence_limit",
);

/// Makes a session's call. `accepted` is when its socket was accepted, which decides between two
/// connections of one device.
pub(super) async fn answer(worker: Rc<Worker>, accepted: SystemTime, call: Call) -> Answer {
    attempt(&worker, accepted, call).await.unwrap_or_else(Answer::Rejected)
}

async fn attempt(worker: &Worker, accepted: SystemTime, call: Call) -> Result<Answer, Rejection> {
    let Shared { auth, backend, engine, writers, .. } = &*worker.shared;
    let answer = match call {
        Call::ConnectionToken(token) => {
            worker.permits.token().await;
            Ok(Answer::ConnectionToken(auth.connection(&token).await))
        }
        Call::RefreshToken(token, delay) => {
            if !delay.is_zero() {
                neap::executor::sleep(delay).await;
            }
            worker.permits.handshake().await;
            let checked = async {
                let credentials = auth.connection(&token).await?;
                check_token(engine, &credentials.user, credentials.token)
                    .await
                    .map(|()| credentials)
            };
            Ok(Answer::ConnectionToken(checked.await))
        }
        Call::SubscriptionToken(token) => {
            let checked = async {
                let token = auth.subscription(&token).await?;
                check_token(engine, &token.user, Some(token.facts)).await.map(|()| token)
            };
            Ok(Answer::SubscriptionToken(checked.await))
        }
        Call::Connect(request) => Ok(Answer::Connect(backend.connect(request).await?)),
        Call::Authorize(request) => Ok(Answer::Authorize(backend.subscribe(request).await?)),
        Call::Approve(request) => Ok(Answer::Approve(backend.publish(request).await?)),
        Call::Rpc(request) => Ok(Answer::Rpc(backend.rpc(request).await?)),

        Call::Login { user, device, client, token, counted } => {
            let attempt = Attempt { user, device, client, accepted, token, counted };
            Ok(Answer::Login(login::log_in(worker, attempt).await?))
        }
        Call::TakeRate { whose, namespace, per_second } => {
            let is_taken =
                engine.call(|it| it.users.take_rate(&whose, &namespace, per_second)).await;
            if is_taken.map_err(Rejection::Error)? {
                Ok(Answer::TakeRate)
            } else {
                TOO_FAST.log(Instant::now());
                Err(Error::too_many_requests())
            }
        }
        Call::Activate(activations) => activate(worker, activations).await.map(Answer::Activate),
        Call::Publish { channel, publish, store_in } => {
            if let Some((topic, device)) = store_in.as_deref() {
                writers.store(topic, &channel, device, &publish).await.map_err(Rejection::Error)?;
            }
            engine.publish(channel, publish).await.map(|_| Answer::Publish)
        }
        Call::History { channel, retention, query } => {
            let history = engine.call(|it| it.channels.history(channel, retention, query)).await;
            history.map(|(publications, top)| Answer::History(publications, top))
        }
        Call::Presence { channel, limit: limit @ 1.., max_bytes } => {
            first_members(engine, &channel, limit, max_bytes).await.map(Answer::Presence)
        }
        Call::Presence { channel, max_bytes, .. } => {
            let members = engine.call(|it| it.channels.presence(&channel, max_bytes)).await;
            if members.as_ref().is_err_and(|error| error.code == Error::limit_exceeded().code) {
                TOO_MANY_MEMBERS.log(Instant::now());
            }
            members.map(Answer::Presence)
        }
        Call::PresenceStats { channel } => {
            engine.call(|it| it.channels.presence_stats(&channel)).await.map(Answer::PresenceStats)
        }
    };
    answer.map_err(Rejection::Error)
}

/// Subscribes to one channel after the other, so that all recoveries together stay within
/// `max_bytes`.
async fn activate(worker: &Worker, activations: Vec<Activation>) -> Result<Vec<Subscribed>, Error> {
    let reads = |it: &Activation| {
        it.newest > 0 || it.recovery.as_ref().is_some_and(|it| it.since.is_some())
    };
    let recovers = activations.iter().any(reads);
    let _permit = if recovers { Some(worker.permits.recovery().await?) } else { None };
    let (mut starts, mut spent) = (Vec::new(), 0);
    for Activation { channel, mut recovery, newest, member } in activations {
        if let Some(recovery) = &mut recovery {
            recovery.max_bytes = recovery.max_bytes.saturating_sub(spent);
        }
        let wanted = recovery.clone().filter(|_| newest > 0);
        let mut start = worker.hub.subscribe(&channel, recovery).await?;
        if let (Some(wanted), Some(top)) = (wanted, start.top) {
            start.recovered = read_newest(worker, &channel, wanted, top, newest).await?;
        }
        spent += start.recovered.iter().flatten().map(publication_bytes).sum::<usize>();
        starts.push(start);
        if let Some((info, mut visibility)) = member {
            let engine = &worker.shared.engine;
            // An older node that cleared up after this one would not count the user's leave.
            visibility.by_user = visibility.by_user && engine.require(Feature::Chat).is_ok();
            engine.call(|it| it.channels.join(Member::new(channel, info, visibility))).await?;
        }
    }
    Ok(starts)
}

/// The last `limit` publications up to `top`, oldest first. If they take too many bytes it reads half
/// as many, and so on. It is `None` if not even one fits, or the epoch has changed since.
async fn read_newest(
    worker: &Worker,
    channel: &Arc<str>,
    Recovery { retention, max_bytes, user, .. }: Recovery,
    top: Position,
    mut limit: usize,
) -> Result<Option<Vec<Publication>>, Error> {
    if top.offset == 0 {
        return Ok(Some(Vec::new()));
    }
    let since = StreamPosition::default().offset(top.offset + 1).epoch(top.epoch.to_string());
    let engine = &worker.shared.engine;
    while limit > 0 {
        let (since, user) = (Some(since.clone()), Some(user.clone()));
        let query = HistoryQuery { since, limit, reverse: true, max_bytes, user };
        match engine.call(|it| it.channels.history(Arc::clone(channel), retention, query)).await {
            Ok((newest_first, _)) => return Ok(Some(newest_first.into_iter().rev().collect())),
            Err(error) if error.temporary => return Err(error),
            Err(error) if error.code == Error::limit_exceeded().code => limit /= 2,
            Err(_) => break,
        }
    }
    Ok(None)
}

/// The first page of a channel's members, as far as it fits into `room` bytes.
async fn first_members(
    engine: &Engine,
    channel: &str,
    limit: usize,
    mut room: usize,
) -> Result<Vec<ClientInfo>, Error> {
    let page =
        engine.call(|it| it.channels.members(channel, PageQuery { limit, cursor: None })).await?;
    let fits = |member: &ClientInfo| {
        room.checked_sub(member_bytes(member)).map(|left| room = left).is_some()
    };
    Ok(page.items.into_iter().take_while(fits).collect())
}

pub(super) async fn read_statuses(
    worker: Rc<Worker>,
    generation: u32,
    users: Vec<String>,
) -> StatusesRead {
    let read = async {
        let _permit = worker.permits.recovery().await?;
        worker.shared.engine.call(|it| it.status.statuses(&users)).await
    };
    let result = read
        .await
        .ok()
        .map(|it| (it.as_of, statuses_json(true, users.iter().map(String::as_str).zip(&it.found))));
    StatusesRead { generation, result }
}

pub(super) async fn renew(backend: BackendClient, Renewal { caller, channel }: Renewal) -> Renewed {
    let result = match channel.as_ref().map(Arc::to_string) {
        None => backend.refresh(RefreshRequest { caller }).await,
        Some(channel) => backend.sub_refresh(SubRefreshRequest { caller, channel }).await,
    };
    Renewed { channel, result }
}
