//! The keys that each operation declares on a Cluster. A new operation needs a line here.
//!
//! While a slot migrates, its keys are on two masters, and its subscribers stay with the old one.
//! So an operation that has several keys, or publishes, must not run before the move is over. It
//! declares a key that never exists, for which the old master answers TRYAGAIN or ASK.

use sha1_smol::Sha1;

use super::client::Op;
use super::names::{Names, SHARED_TAG, cluster_tag};
use super::slots::{Slot, slot_of, tag_in};

/// On a lone Redis it is empty, since one call there has the keys of many channels.
#[derive(Debug, Default)]
pub(super) struct Keys {
    pub(super) slot: Slot,
    /// The key that never exists.
    pub(super) guard: Option<Vec<u8>>,
    pub(super) used: Vec<Vec<u8>>,
}

impl Keys {
    pub(super) fn may_follow_ask(&self) -> bool {
        self.guard.is_none()
    }

    fn single(key: Vec<u8>) -> Self {
        Self { slot: slot_of(&key), guard: None, used: vec![key] }
    }
}

impl Names {
    pub(super) fn keys_of(&self, Op { name, arguments }: &Op) -> Keys {
        if !self.is_cluster() {
            return Keys::default();
        }
        let arg = |index: usize| &arguments[index][..];
        let channel =
            |tag, kinds: &[&str]| self.guarded(tag, kinds.iter().map(|it| (*it, &[][..])));
        let presence = |tag, identity| {
            let keys =
                ["claims", "members", "users", "listed", "by-user"].map(|kind| (kind, &[][..]));
            self.guarded(tag, keys.into_iter().chain([("parked", identity)]))
        };
        let status = |node: &[u8]| {
            let kinds = ["status", "changes", "records", "due", "holders", "has-denials"];
            self.guarded(
                SHARED_TAG,
                kinds.map(|kind| (kind, &[][..])).into_iter().chain([("holds", node)]),
            )
        };
        match *name {
            "nothing" => channel(arg(0), &[]),
            "publish" => {
                let mut keys = channel(arg(0), &["top", "log", "sizes"]);
                if !arg(7).is_empty() {
                    let hash = Sha1::from(arg(7)).digest().to_string();
                    keys.used.push(self.key("receipt", arg(0), hash.as_bytes()));
                }
                keys.used.extend(arguments.get(9).cloned());
                keys
            }
            "forget" => {
                let mut keys = channel(arg(0), &["top", "log", "sizes"]);
                keys.used.extend(arguments.get(1).cloned());
                keys
            }
            "read" | "forget_blank" | "distrust" => channel(arg(0), &["top", "log", "sizes"]),
            "members" | "count" | "members_of_users" => {
                channel(arg(0), &["members", "users", "listed"])
            }
            "scan" => Keys::single(self.key(&String::from_utf8_lossy(arg(0)), arg(1), &[])),
            "join" | "put_member" | "change_member" => presence(arg(1), arg(5)),
            "remove_claim" | "unpark" => presence(arg(0), arg(1)),
            "take_device" | "free_device" | "is_blocked" => {
                self.guarded(arg(0), [("block", &[][..]), ("block", arg(1)), ("device", arg(1))])
            }
            "block" => Keys::single(self.key("block", arg(0), arg(1))),
            "roster" => Keys::single(self.key("roster", self.uid.to_string().as_bytes(), &[])),
            "add_entry" | "remove_entries" | "sample_roster" => {
                Keys::single(self.key("roster", arg(0), &[]))
            }
            "swap_sightings" => Keys::single(self.key("sightings", arg(0), &[])),
            "merge_first_sightings" => Keys::single(self.key("first-sightings", SHARED_TAG, &[])),
            "take_notice_permits" => channel(SHARED_TAG, &["pace"]),
            "record" => Keys::single(arg(0).into()),
            "notify" | "begin_writing" | "evict" => channel(SHARED_TAG, &[]),
            "beat" | "forget_name" | "end_lease" | "forget_node" | "ask_nodes" => {
                channel(SHARED_TAG, &["nodes"])
            }
            "advertise" => self.guarded(SHARED_TAG, [("nodes", &[][..]), ("feature", arg(0))]),
            "command_nodes" | "newest_command" | "commands_after" => {
                channel(SHARED_TAG, &["nodes", "commands", "command-log"])
            }
            "overdue" | "note_parked" | "forget_parked" => {
                channel(SHARED_TAG, &["nodes", "parked"])
            }
            "block_user" | "unblock_user" | "standing" => {
                channel(arg(0), &["blocked", "revoked-before"])
            }
            "revoke" => channel(arg(1), &["revoked", "revoked-before"]),
            "is_revoked" => channel(arg(0), &["revoked"]),
            "note_denial" | "unlist_blocked_user" => {
                channel(SHARED_TAG, &["has-denials", "blocked-users"])
            }
            "take_rate" => self.guarded(arg(0), [("rate", arg(1))]),
            "bury_holds" => status(arg(0)),
            "hold" | "end_hold" | "admit" | "own_holds" | "statuses" | "expect" | "confirm"
            | "unconfirmed" | "tick" | "changes_after" | "take_report" | "finish_report" => {
                status(self.uid.to_string().as_bytes())
            }
            _ => unreachable!("the operation {name} declares no keys"),
        }
    }

    /// The key with a partition's progress in the slot of the channel `tag`. There is one for each
    /// slot and not for each channel, so that it need never expire.
    pub(super) fn progress_key(&self, tag: &[u8], partition: &str) -> Vec<u8> {
        let shared = if self.is_cluster() { tag_in(self.slot_of_tag(tag)) } else { 0 };
        self.key("consumed", shared.to_string().as_bytes(), partition.as_bytes())
    }

    /// Each of `keys` is a kind, and the text after the tag.
    fn guarded<'a>(&self, tag: &[u8], keys: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Keys {
        let used = keys.into_iter().map(|(kind, suffix)| self.key(kind, tag, suffix)).collect();
        Keys { slot: self.slot_of_tag(tag), guard: Some(self.key("trial", tag, &[])), used }
    }

    fn key(&self, kind: &str, tag: &[u8], suffix: &[u8]) -> Vec<u8> {
        [self.key_prefix.as_bytes(), kind.as_bytes(), b":{", cluster_tag(tag), b"}", suffix]
            .concat()
    }
}
