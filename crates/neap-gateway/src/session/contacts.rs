//! Tells a client the statuses of the users whom it watches, and then each change.
//!
//! The changes are routed to the session before the statuses are read, and held back meanwhile. So
//! none is lost, and none that the statuses include is repeated.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use neap_engine::Refusal;
use neap_protocol::{Disconnect, Message, Push};

use super::{Session, StatusesRead, Step};
use crate::model::{Contact, MAX_CONTACTS, StatusPush};

const TOO_MANY: Refusal =
    Refusal::new("a client watches over 5,000 users, and the rest are left out", "status.enabled");

#[derive(Debug, Default)]
pub(super) struct Contacts {
    /// They are sorted.
    pub(super) watched: Box<[Contact]>,
    /// It counts the lists, so that the statuses of an earlier one are not taken for this one's.
    generation: u32,
    /// The changes that wait until the client has been told the statuses.
    held: Option<Vec<Arc<StatusPush>>>,
    /// The client knows every change up to this offset.
    as_of: u64,
    /// When to close the connection, after changes have been missed.
    pub(super) close_at: Option<Instant>,
}

impl Contacts {
    /// For a client that knows the statuses already.
    pub(super) fn imported(mut watched: Box<[Contact]>, close_at: Option<Instant>) -> Self {
        watched.sort_unstable();
        Self { watched, close_at, ..Self::default() }
    }

    pub(super) fn is_reading(&self) -> bool {
        self.held.is_some()
    }
}

impl Session {
    pub(super) fn contacts(&self) -> Option<&Contacts> {
        self.extras.get()?.contacts.as_ref()
    }

    fn contacts_mut(&mut self) -> Option<&mut Contacts> {
        self.extras.get_mut()?.contacts.as_mut()
    }

    /// Replaces the list of watched users, unless it is the same.
    pub(super) fn watch(&mut self, step: &mut Step, mut users: Vec<String>) {
        if !step.settings.status.enabled {
            return;
        }
        users.sort_unstable();
        users.dedup();
        if users.len() > MAX_CONTACTS {
            self.refuse(step, TOO_MANY);
            users.truncate(MAX_CONTACTS);
        }
        let mut watched: Box<[_]> = users.iter().map(|user| step.host.contact(user)).collect();
        watched.sort_unstable();
        if self.contacts().is_some_and(|it| it.watched == watched) {
            return;
        }
        let former = self.extras.get_or_insert().contacts.get_or_insert_default();
        let generation = former.generation.wrapping_add(1);
        step.host.unwatch(&former.watched);
        step.host.watch(&watched);
        step.host.read_statuses(generation, users);
        *former = Contacts { watched, generation, held: Some(Vec::new()), ..Contacts::default() };
    }

    pub(super) fn stop_watching(&mut self, step: &mut Step) {
        if let Some(contacts) = self.extras.get_mut().and_then(|it| it.contacts.take()) {
            step.host.unwatch(&contacts.watched);
        }
    }

    pub(crate) fn statuses_read(
        &mut self,
        step: &mut Step,
        StatusesRead { generation, result }: StatusesRead,
    ) {
        let Some(contacts) = self.contacts_mut().filter(|it| it.generation == generation) else {
            return;
        };
        // A push cannot carry an error, and the SDK gets the statuses when it connects again.
        let Some((as_of, data)) = result else { return self.close(step, Disconnect::internal()) };
        contacts.as_of = as_of;
        let held = contacts.held.take().unwrap_or_default();
        self.push_message(step, data);
        held.into_iter().for_each(|change| self.status_changed(step, change));
    }

    pub(crate) fn status_changed(&mut self, step: &mut Step, change: Arc<StatusPush>) {
        let is_watched = |it: &&mut Contacts| it.watched.binary_search(&change.contact).is_ok();
        let Some(contacts) = self.contacts_mut().filter(is_watched) else { return };
        match &mut contacts.held {
            Some(held) if held.len() < 2 * MAX_CONTACTS => held.push(change),
            Some(_) => self.close(step, Disconnect::too_many_requests()),
            None if change.offset > contacts.as_of => self.push_message(step, change.data.clone()),
            None => {}
        }
    }

    /// The session does not know its contacts' ids, so only a new connection can read their statuses.
    pub(super) fn note_status_gap(&mut self, step: &mut Step) {
        if let Some(contacts) = self.contacts_mut().filter(|it| !it.watched.is_empty()) {
            contacts.close_at.get_or_insert_with(|| step.host.next_close_time());
        }
    }

    fn push_message(&mut self, step: &mut Step, data: Bytes) {
        self.push(step, Push::default().message(Message::default().data(data)));
    }
}
