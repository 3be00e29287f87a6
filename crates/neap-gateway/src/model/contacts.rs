//! The users whose statuses a client watches, and the messages that it gets about them.

use std::fmt;

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use neap_engine::{Change, ChangeKind, UserStatus};
use serde::Serialize;
use uuid::Uuid;

/// The most users that one connection watches, or one API call asks about.
pub(crate) const MAX_CONTACTS: usize = 5000;

/// A hash of a watched user's id, which takes less memory than the id would.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Contact(pub(crate) u64);

/// A node's secret, without which nobody can choose an id that has another user's [`Contact`].
/// An upgrade keeps it.
#[derive(Clone, Copy)]
pub(crate) struct ContactKey(pub(crate) [u8; 16]);

impl ContactKey {
    pub(crate) fn random() -> Self {
        Self(Uuid::new_v4().into_bytes())
    }

    pub(crate) fn contact(&self, user: &str) -> Contact {
        let mut hash = Context::new(&SHA256);
        hash.update(&self.0);
        hash.update(user.as_bytes());
        Contact(u64::from_le_bytes(
            *hash.finish().as_ref().first_chunk().expect("SHA-256 has 32 bytes"),
        ))
    }
}

impl fmt::Debug for ContactKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContactKey").finish_non_exhaustive()
    }
}

/// One user's change of status, for all who watch that user.
#[derive(Debug)]
pub(crate) struct StatusPush {
    pub(crate) contact: Contact,
    /// The offset of the change's id.
    pub(crate) offset: u64,
    pub(crate) data: Bytes,
}

impl StatusPush {
    pub(crate) fn new(contact: Contact, change: &Change) -> Self {
        let status = match change.kind {
            ChangeKind::Offline(last_seen) => UserStatus { last_seen, ..UserStatus::default() },
            _ => UserStatus { is_online: true, last_seen: change.time, ..UserStatus::default() },
        };
        Self {
            contact,
            offset: change.id.offset,
            data: statuses_json(false, [(&*change.name, &status)]),
        }
    }
}

/// The data of a message push. It is `full` if it has every user whom the client watches.
pub(crate) fn statuses_json<'a>(
    full: bool,
    statuses: impl IntoIterator<Item = (&'a str, &'a UserStatus)>,
) -> Bytes {
    #[derive(Serialize)]
    #[serde(tag = "type", rename = "status")]
    struct Message<'a> {
        full: bool,
        statuses: Vec<Entry<'a>>,
    }

    #[derive(Serialize)]
    struct Entry<'a> {
        user: &'a str,
        online: bool,
        last_seen: u64,
    }

    let entries = statuses.into_iter().map(|(user, it)| Entry {
        user,
        online: it.is_online,
        last_seen: it.last_seen / 1000,
    });
    serde_json::to_vec(&Message { full, statuses: entries.collect() })
        .expect("statuses fit JSON")
        .into()
}
