//! The drill's users, their rooms and contacts, and what their clients have seen.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Instant;

pub(super) const NODES: usize = 3;

/// Each eight users have two rooms of one, a room of two and a room of four.
const ROOMS: [Range<usize>; 4] = [0..1, 1..2, 2..4, 4..8];
const GROUP: usize = 8;

const WATCHER_SPACING: usize = 5;
const CONTACTS: usize = 10;

pub(super) struct Population {
    pub(super) users: Vec<User>,
    /// The nodes that a load balancer would send a client to.
    pub(super) is_up: [bool; NODES],
    /// The rooms that have had no subscriber for a moment.
    pub(super) emptied: BTreeSet<String>,
    /// The users of whom a watcher was told that they are offline.
    pub(super) shown_offline: BTreeSet<String>,
    /// How many pushes of a change have changed nothing.
    pub(super) empty_changes: usize,
    pub(super) close_causes: BTreeMap<String, usize>,
}

#[derive(Default)]
pub(super) struct User {
    /// The node on which they are subscribed to their room.
    pub(super) node: Option<usize>,
    /// Their client does not connect again when its connection ends.
    pub(super) stays_away: bool,
    /// Since when the drill expects them to be gone.
    pub(super) left: Option<Instant>,
    /// Whether each contact is online, by the pushes on the present connection.
    pub(super) view: BTreeMap<String, bool>,
}

pub(super) fn user_name(user: usize) -> String {
    format!("user-{user}")
}

/// A room is named after its first member.
pub(super) fn room_name(members: &Range<usize>) -> String {
    format!("room:{}", members.start)
}

/// A room of two starts on one node, and a room of four on two.
pub(super) fn first_node(user: usize) -> usize {
    user / 2 % NODES
}

impl Population {
    pub(super) fn new(users: usize) -> Self {
        Self {
            users: (0..users).map(|_| User::default()).collect(),
            is_up: [true; NODES],
            emptied: BTreeSet::new(),
            shown_offline: BTreeSet::new(),
            empty_changes: 0,
            close_causes: BTreeMap::new(),
        }
    }

    /// The members of the user's room.
    pub(super) fn room_of(&self, user: usize) -> Range<usize> {
        let (first, place) = (user - user % GROUP, user % GROUP);
        let room = ROOMS.iter().find(|it| it.contains(&place)).expect("the rooms cover a group");
        first + room.start..self.users.len().min(first + room.end)
    }

    pub(super) fn rooms(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.users.len())
            .filter_map(|user| Some(self.room_of(user)).filter(|it| it.start == user))
    }

    /// Every user is among the contacts of two watchers.
    pub(super) fn contacts_of(&self, user: usize) -> impl Iterator<Item = usize> {
        let count = if user.is_multiple_of(WATCHER_SPACING) { CONTACTS } else { 0 };
        (user + 1..).take(count).map(|contact| contact % self.users.len())
    }

    /// The users who have not left.
    pub(super) fn present(&self) -> impl Iterator<Item = usize> {
        (0..self.users.len()).filter(|&user| self.users[user].left.is_none())
    }

    pub(super) fn on_node(&self, node: usize) -> Vec<usize> {
        self.present().filter(|&user| self.users[user].node == Some(node)).collect()
    }

    /// Since when the room has had nobody who is expected to be there.
    pub(super) fn vacant_since(&self, room: &Range<usize>) -> Option<Instant> {
        let times: Option<Vec<_>> = self.users[room.clone()].iter().map(|it| it.left).collect();
        times?.into_iter().max()
    }

    /// Whether the user's client shows each contact as the drill expects.
    pub(super) fn has_right_view(&self, user: usize) -> bool {
        let expected =
            self.contacts_of(user).map(|it| (user_name(it), self.users[it].left.is_none()));
        self.users[user].view == expected.collect()
    }

    pub(super) fn note_close(&mut self, user: usize, cause: String) {
        *self.close_causes.entry(cause).or_default() += 1;
        self.users[user].view.clear();
        let room = self.room_of(user);
        if self.users[user].node.take().is_some()
            && self.users[room.clone()].iter().all(|it| it.node.is_none())
        {
            self.emptied.insert(room_name(&room));
        }
    }
}
