//! What a session tells the log and a trace. No line may hold a token.

use std::fmt::Display;

use neap_engine::{About, Refusal, TraceKind};
use neap_protocol::{Command, Publication, SubscribeResult};

use super::Step;
use super::identity::Identity;
use crate::model::{Batch, Variant};

impl Identity {
    /// `channel` is empty for what concerns the whole connection.
    pub(super) fn about<'a>(&'a self, channel: &'a str) -> About<'a> {
        About {
            user: (&*self.user).into(),
            client: Some(self.client),
            channel: channel.into(),
            address: None,
        }
    }

    pub(super) fn refuse(&self, step: &mut Step, refusal: Refusal, channel: &str) {
        step.host.refused(refusal, self.about(channel));
    }

    /// `detail` is formatted only if somebody traces the user or the channel.
    pub(super) fn trace(
        &self,
        step: &mut Step,
        kind: TraceKind,
        channel: &str,
        detail: impl Display,
    ) {
        self.trace_with(step, kind, channel, detail, b"");
    }

    fn trace_with(
        &self,
        step: &mut Step,
        kind: TraceKind,
        channel: &str,
        detail: impl Display,
        payload: &[u8],
    ) {
        let about = self.about(channel);
        if step.host.is_traced(&about) {
            step.host.trace(about, kind, &detail, payload);
        }
    }

    pub(super) fn trace_command(&self, step: &mut Step, command: &Command) {
        let (name, channel) = name_and_channel(command);
        let payload = command.publish.as_ref().map_or(&[][..], |request| &request.data);
        self.trace_with(step, TraceKind::Command, channel, name, payload);
    }

    pub(super) fn trace_subscription(
        &self,
        step: &mut Step,
        channel: &str,
        result: &SubscribeResult,
    ) {
        if !step.host.is_traced(&self.about(channel)) {
            return;
        }
        let SubscribeResult { was_recovering, recovered, offset, publications, .. } = result;
        let detail = match (was_recovering, recovered) {
            (true, true) => format!(
                "subscribed, and recovered {} publications after offset {offset}",
                publications.len()
            ),
            (true, false) => {
                format!("subscribed at offset {offset}, but could not recover what it had missed")
            }
            (false, _) => format!("subscribed at offset {offset}"),
        };
        self.trace(step, TraceKind::Reply, channel, detail);
    }

    /// Traces the publications of `batch` that a subscriber with this `variant` gets.
    #[cold]
    pub(super) fn trace_deliveries(&self, step: &mut Step, batch: &Batch, variant: Variant<'_>) {
        let (channel, mut left_out) = (&*batch.channel, batch.publications().len() - variant.known);
        for publication in batch.publications_for(variant).iter() {
            if variant.view.is_some_and(|view| !view.keeps(publication)) {
                continue;
            }
            left_out -= 1;
            let Publication { offset, data, .. } = &**publication;
            let detail = format_args!("offset {offset}, {} bytes", data.len());
            self.trace_with(step, TraceKind::Delivery, channel, detail, data);
        }
        if left_out > 0 {
            let detail =
                format_args!("{left_out} left out, by its tag filter or by `exclude_client`");
            self.trace(step, TraceKind::Delivery, channel, detail);
        }
    }
}

/// The arms are in the order in which `execute` picks one request of a command.
pub(super) fn name_and_channel(command: &Command) -> (&'static str, &str) {
    match command {
        Command { send: Some(_), .. } => ("send", ""),
        Command { unsubscribe: Some(it), .. } => ("unsubscribe", &it.channel),
        Command { refresh: Some(_), .. } => ("refresh", ""),
        Command { subscribe: Some(it), .. } => ("subscribe", &it.channel),
        Command { publish: Some(it), .. } => ("publish", &it.channel),
        Command { presence: Some(it), .. } => ("presence", &it.channel),
        Command { presence_stats: Some(it), .. } => ("presence_stats", &it.channel),
        Command { history: Some(it), .. } => ("history", &it.channel),
        Command { rpc: Some(_), .. } => ("rpc", ""),
        Command { sub_refresh: Some(it), .. } => ("sub_refresh", &it.channel),
        _ => ("unknown", ""),
    }
}
