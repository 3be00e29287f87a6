//! The commands that leave the session as it was: publish, presence, history, rpc and send.

use neap_engine::{HistoryQuery, Marks, Publish, Refusal, member_bytes, publication_bytes};
use neap_protocol::{
    Disconnect, Error, HistoryRequest, HistoryResult, PresenceResult, PresenceStatsResult,
    Publication, PublishRequest, PublishResult, Reply, RpcRequest, RpcResult, SendRequest,
};

use super::in_flight::{CommandError, Outcome, Waiting, named};
use super::permission::Access;
use super::subscriptions::Subscription;
use super::{Answer, Call, Session, Step};
use crate::backend::{self, Approval};
use crate::channel::{self, Channel, Denied};
use crate::model::EventKind;

/// The most publications in one reply to `history`.
const MAX_HISTORY: usize = 300;

impl Session {
    pub(super) fn publish(
        &self,
        step: &Step,
        request: PublishRequest,
    ) -> Result<Outcome, CommandError> {
        let channel = Channel::resolve_for_client(named(&request.channel)?, step.settings)?;
        // Taken as an ordinary publication, a map's entry would reach subscribers without its key.
        if request.r#type != 0 {
            return Err(Error::not_available().into());
        }
        let is_subscribed = self.subscriptions.get(&request.channel).is_some();
        let is_proxied = channel.options.publish_proxy_enabled;
        if is_proxied {
            channel.check_audience(&self.identity.user, is_subscribed)?;
        } else {
            self.permit(&channel, &request.channel, Access::Publish, is_subscribed)?;
        }
        let per_second @ 1.. = channel.options.publish_rate else {
            return self.publish_within_rate(step, request, is_proxied);
        };
        let (whose, namespace) = (self.identity.user.to_string(), channel.namespace.into());
        Ok(Outcome::Wait(
            Waiting::Rate { request, is_proxied },
            Call::TakeRate { whose, namespace, per_second },
        ))
    }

    /// `is_proxied` is from when the permission was checked, since a reload may have come in between.
    pub(super) fn publish_within_rate(
        &self,
        step: &Step,
        request: PublishRequest,
        is_proxied: bool,
    ) -> Result<Outcome, CommandError> {
        if !is_proxied {
            return self.publish_as_approved(step, request, Approval::default());
        }
        let rules = Channel::resolve(&request.channel, step.settings)?;
        rules.check_format(&request.data)?;
        let PublishRequest { channel, data, .. } = request.clone();
        let publication = Publication::default().data(data.clone());
        channel::check_publication(&publication, step.settings)?;
        rules.check_size(&publication)?;
        let question = backend::PublishRequest { caller: self.identity.caller(), channel, data };
        Ok(Outcome::Wait(Waiting::Approval(request), Call::Approve(question)))
    }

    pub(super) fn publish_as_approved(
        &self,
        step: &Step,
        PublishRequest { channel, data, .. }: PublishRequest,
        approval: Approval,
    ) -> Result<Outcome, CommandError> {
        let Approval { skip_history, tags, idempotency_key, version, version_epoch, .. } = approval;
        let chan_info = self.subscriptions.get(&channel).map(Subscription::info);
        let publication = Publication::default()
            .data(if approval.data.is_empty() { data } else { approval.data })
            .info(self.identity.info(chan_info.unwrap_or_default()))
            .tags(tags);
        channel::check_publication(&publication, step.settings)?;
        let rules = Channel::resolve(&channel, step.settings)?;
        rules.check_format(&publication.data)?;
        rules.check_size(&publication)?;
        let history = rules.retention().filter(|_| !skip_history);
        let excluded = (!rules.options.echo).then_some(self.identity.client);
        let publish = Publish {
            publication,
            history,
            idempotency_key,
            version,
            version_epoch,
            consumed: None,
            marks: Marks { excluded, ..Marks::default() },
        };
        let store_in = rules.options.publish_queue.clone();
        let store_in = store_in.map(|topic| Box::new((topic, self.identity.device().into())));
        Ok(Outcome::Wait(
            Waiting::Result,
            Call::Publish { channel: channel.into(), publish, store_in },
        ))
    }

    pub(super) fn presence(&self, step: &Step, name: &str) -> Result<Outcome, CommandError> {
        self.permit_presence(step, name)?;
        let max_bytes = step.settings.clients.max_queue.0;
        let limit = step.settings.channels.of(name).presence_limit;
        Ok(Outcome::Wait(
            Waiting::Result,
            Call::Presence { channel: name.into(), limit, max_bytes },
        ))
    }

    pub(super) fn presence_stats(&self, step: &Step, name: &str) -> Result<Outcome, CommandError> {
        self.permit_presence(step, name)?;
        Ok(Outcome::Wait(Waiting::Result, Call::PresenceStats { channel: name.into() }))
    }

    fn permit_presence(&self, step: &Step, name: &str) -> Result<(), CommandError> {
        let channel = Channel::resolve_for_client(named(name)?, step.settings)?;
        if !channel.options.presence {
            let cause = "a namespace keeps no presence";
            return Err(Denied::by("presence", cause, Error::not_available()).into());
        }
        Ok(self.permit(&channel, name, Access::Presence, self.subscriptions.get(name).is_some())?)
    }

    pub(super) fn history(
        &self,
        step: &Step,
        request: HistoryRequest,
    ) -> Result<Outcome, CommandError> {
        let HistoryRequest { channel: name, limit, since, reverse, .. } = request;
        let channel = Channel::resolve_for_client(named(&name)?, step.settings)?;
        let retention = channel.retention().ok_or_else(|| {
            Denied::by("history_size", "a namespace keeps no history", Error::not_available())
        })?;
        self.permit(&channel, &name, Access::History, self.subscriptions.get(&name).is_some())?;
        let limit = usize::try_from(limit).map_or(MAX_HISTORY, |limit| limit.min(MAX_HISTORY));
        let query = HistoryQuery {
            since,
            limit,
            reverse,
            max_bytes: step.settings.clients.max_queue.0,
            user: Some(self.identity.user.to_string()),
        };
        Ok(Outcome::Wait(Waiting::Result, Call::History { channel: name.into(), retention, query }))
    }

    pub(super) fn rpc(&self, step: &Step, request: RpcRequest) -> Result<Outcome, CommandError> {
        if !step.host.backend_has(backend::Call::Rpc) {
            let cause = "nothing answers a client's rpc";
            return Err(Denied::by("backend.rpc", cause, Error::method_not_found()).into());
        }
        let RpcRequest { method, data, .. } = request;
        let question = backend::RpcRequest { caller: self.identity.caller(), method, data };
        Ok(Outcome::Wait(Waiting::Result, Call::Rpc(question)))
    }

    /// The `send` command.
    pub(super) fn record_message(
        &self,
        step: &mut Step,
        request: SendRequest,
    ) -> Result<Outcome, CommandError> {
        if !step.host.backend_has(backend::Call::Events) {
            self.refuse(step, Refusal::new("nothing takes a client's send", "backend.events"));
            return Err(Disconnect::not_available().into());
        }
        if !step.host.has_room_for_message(&self.identity.user, request.data.len()) {
            let cause = "a user sends messages faster than the backend takes them";
            self.refuse(step, Refusal::new(cause, "backend.events"));
            return Err(Disconnect::too_many_requests().into());
        }
        self.identity.record(step, EventKind::Message { data: request.data });
        Ok(Outcome::NoReply)
    }
}

/// Turns the answer to a publish, rpc, history or presence call into its reply.
pub(super) fn reply(step: &Step, answer: Answer) -> Result<Outcome, CommandError> {
    let mut reply = Reply::default();
    match answer {
        Answer::Publish => reply.publish = Some(PublishResult::default()),
        Answer::Rpc(data) => reply.rpc = Some(RpcResult::default().data(data)),
        Answer::History(publications, top) => {
            ensure_room(step, publications.iter().map(publication_bytes).sum())?;
            let (epoch, offset) = (top.epoch.to_string(), top.offset);
            reply.history = Some(
                HistoryResult::default().publications(publications).epoch(epoch).offset(offset),
            );
        }
        Answer::Presence(members) => {
            ensure_room(step, members.iter().map(member_bytes).sum())?;
            let presence = members.into_iter().map(|it| (it.client.clone(), it)).collect();
            reply.presence = Some(PresenceResult::default().presence(presence));
        }
        Answer::PresenceStats(stats) => {
            let [num_clients, num_users] =
                [stats.clients, stats.users].map(|count| count.try_into().unwrap_or(u32::MAX));
            reply.presence_stats =
                Some(PresenceStatsResult::default().num_clients(num_clients).num_users(num_users));
        }
        _ => unreachable!("the host answered another call than the one in flight"),
    }
    Ok(Outcome::Reply(reply))
}

/// Refuses a reply that would overflow the client's queue. The error is temporary if the reply
/// would fit into an empty queue.
pub(super) fn ensure_room(step: &Step, bytes: usize) -> Result<(), Denied> {
    let max_queue = step.settings.clients.max_queue.0;
    let error = if bytes > max_queue {
        Error::limit_exceeded()
    } else if bytes + step.queued > max_queue {
        Error::too_many_requests()
    } else {
        return Ok(());
    };
    Err(Denied::by("clients.max_queue", "a reply does not fit into a client's queue", error))
}
