//! Who a connection belongs to.

use bytes::Bytes;
use http::HeaderName;
use neap_protocol::ClientInfo;
use uuid::Uuid;

use super::Step;
use crate::backend::Caller;
use crate::model::{EventKind, Subject};
use crate::settings::{JoinLeaveBy, Namespace};

#[derive(Debug)]
pub(super) struct Identity {
    pub(super) client: Uuid,
    /// Empty if anonymous.
    pub(super) user: Box<str>,
    details: Option<Box<Details>>,
}

/// The fields that many connections leave empty. They are boxed to keep an idle session small.
#[derive(Debug, Default)]
struct Details {
    device: Box<str>,
    info: Box<[u8]>,
    meta: Box<[u8]>,
    /// The headers of the `connect` command that are passed to the backend.
    headers: Box<[(String, String)]>,
}

impl Identity {
    pub(super) fn new(client: Uuid) -> Self {
        Self { client, user: Box::default(), details: None }
    }

    pub(super) fn device(&self) -> &str {
        self.details.as_ref().map_or("", |details| &details.device)
    }

    pub(super) fn sign_in(&mut self, user: &str, device: &str) {
        self.user = user.into();
        if !device.is_empty() {
            self.details.get_or_insert_default().device = device.into();
        }
    }

    /// Replaces `info` and `meta`, each unless the new value is empty.
    pub(super) fn describe(&mut self, info: &[u8], meta: &[u8]) {
        if !info.is_empty() {
            self.details.get_or_insert_default().info = info.into();
        }
        if !meta.is_empty() {
            self.details.get_or_insert_default().meta = meta.into();
        }
    }

    pub(super) fn clear_meta(&mut self) {
        if let Some(details) = &mut self.details {
            details.meta = Box::default();
        }
    }

    /// Drops the headers of the `connect` command that are not among `allowed`.
    pub(super) fn retain_headers(&mut self, allowed: &[HeaderName]) {
        if let Some(details) = &mut self.details {
            let mut headers = std::mem::take(&mut details.headers).into_vec();
            headers.retain(|(name, _)| allowed.iter().any(|it| it == name.as_str()));
            details.headers = headers.into();
        }
    }

    pub(super) fn keep_headers(&mut self, headers: Box<[(String, String)]>) {
        if !headers.is_empty() {
            self.details.get_or_insert_default().headers = headers;
        }
    }

    /// The connection's `info`, `meta` and headers.
    pub(super) fn description(&self) -> (&[u8], &[u8], &[(String, String)]) {
        self.details.as_ref().map_or((&[], &[], &[]), |it| (&it.info, &it.meta, &it.headers))
    }

    /// Anonymous clients are no one user, so each of them is announced.
    pub(super) fn is_announced_by_user(&self, options: &Namespace) -> bool {
        options.join_leave_by == JoinLeaveBy::User && !self.user.is_empty()
    }

    /// This client as others see it.
    pub(super) fn info(&self, chan_info: Bytes) -> ClientInfo {
        let conn_info = self.details.as_ref().map(|details| details.info.clone());
        ClientInfo::default()
            .user(self.user.to_string())
            .client(self.client.to_string())
            .conn_info(conn_info.unwrap_or_default())
            .chan_info(chan_info)
    }

    /// This client as the backend sees it.
    pub(super) fn caller(&self) -> Caller {
        let details = self.details.as_deref();
        Caller {
            client: self.client.to_string(),
            user: self.user.to_string(),
            device: self.device().into(),
            headers: details.map(|details| details.headers.to_vec()).unwrap_or_default(),
            meta: details.map(|details| details.meta.clone().into()).unwrap_or_default(),
            ..Caller::default()
        }
    }

    pub(super) fn record(&self, step: &mut Step, kind: EventKind) {
        let mut buffer = Uuid::encode_buffer();
        let client = self.client.hyphenated().encode_lower(&mut buffer);
        step.host
            .record(Subject { client, user: &self.user, device: self.device(), ip: None }, kind);
    }
}
