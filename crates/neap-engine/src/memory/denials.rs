//! The users and tokens that are kept out, in memory.

use std::sync::Arc;

use neap_protocol::Error;
use tokio::time::Instant;

use super::after;
use super::expiring::Expiring;
use crate::digest::Digest;
use crate::{
    BlockedUser, Denial, Page, PageQuery, Result, Standing, TokenFacts, time_until, unix_millis,
};

const MAX_USERS: usize = 1_000_000;

/// Each takes about 110 bytes.
const MAX_TOKENS: usize = 10_000_000;

#[derive(Debug, Clone)]
pub(super) struct Denials {
    /// Each blocked user's `expire_at`, as it was given.
    pub(super) users: Expiring<Option<u64>, Arc<str>>,
    /// The time before which tokens are revoked, by a token's id or by [`key_of`] a user.
    pub(super) tokens: Expiring<u64>,
}

impl Default for Denials {
    fn default() -> Self {
        Self { users: Expiring::new(MAX_USERS), tokens: Expiring::new(MAX_TOKENS) }
    }
}

fn key_of(user: &str) -> Digest {
    Digest::of("tokens of", user)
}

/// One change. Each `Option` is an `expire_at`.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Record {
    Block(Arc<str>, Option<u64>),
    Unblock(Arc<str>),
    /// With the time before which the tokens are revoked.
    Revoke(Digest, u64, Option<u64>),
}

impl Record {
    pub(super) fn new(denial: Denial, expire_at: Option<u64>) -> Self {
        match denial {
            Denial::User(user) => Self::Block(user, expire_at),
            Denial::Token(id) => Self::Revoke(Digest(id.0), u64::MAX, expire_at),
            Denial::TokensOf(user, issued_before) => {
                Self::Revoke(key_of(&user), issued_before, expire_at)
            }
        }
    }
}

impl Denials {
    pub(super) fn is_empty(&self) -> bool {
        self.users.is_empty() && self.tokens.is_empty()
    }

    pub(super) fn apply(&mut self, record: Record) -> Result<()> {
        let now = Instant::now();
        let end = |expire_at| after(now, time_until(expire_at));
        match record {
            Record::Block(user, expire_at) if self.users.make_room(&user, now) => {
                self.users.insert(user, expire_at, end(expire_at))
            }
            Record::Block(..) => return Err(full(MAX_USERS, "users are blocked")),
            Record::Unblock(user) => _ = self.users.remove(&user),
            Record::Revoke(key, issued_before, expire_at) if self.tokens.make_room(&key, now) => {
                let earlier = self.tokens.entry(&key).filter(|&(_, end)| now < end);
                let (earlier_time, earlier_end) = earlier.unwrap_or((0, now));
                self.tokens.insert(
                    key,
                    issued_before.max(earlier_time),
                    end(expire_at).max(earlier_end),
                );
            }
            Record::Revoke(..) => return Err(full(MAX_TOKENS, "revocations are in force")),
        }
        Ok(())
    }

    /// The records that would bring about all that is in force.
    pub(super) fn records(&self) -> impl Iterator<Item = Record> {
        let (now, unix_time) = (Instant::now(), unix_millis().div_ceil(1000));
        let blocks =
            self.users.after(None, now).map(|(user, end)| Record::Block(Arc::clone(user), end));
        let tokens = self.tokens.iter().filter(move |&(_, _, end)| now < end);
        blocks.chain(tokens.map(move |(key, before, end)| {
            Record::Revoke(key, before, Some(unix_time + (end - now).as_secs() + 1))
        }))
    }

    pub(super) fn standing(&self, user: &str, token: Option<TokenFacts>) -> Standing {
        let now = Instant::now();
        let is_revoked = |TokenFacts { id, issued_at }| {
            id.is_some_and(|id| self.tokens.get(&Digest(id.0), now).is_some())
                || self.tokens.get(&key_of(user), now).is_some_and(|time| issued_at < time)
        };
        if self.users.get(&user.into(), now).is_some() {
            Standing::Blocked
        } else if token.is_some_and(is_revoked) {
            Standing::Revoked
        } else {
            Standing::Good
        }
    }

    pub(super) fn blocked_users(&self, query: &PageQuery) -> Result<Page<BlockedUser>> {
        let rest = self.users.after(query.last_key()?.map(Arc::from), Instant::now());
        let rest = rest.map(|(user, expire_at)| {
            (&**user, user.len(), BlockedUser { user: Arc::clone(user), expire_at })
        });
        Ok(Page::take(rest, query.limit))
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.users.next_expiry().into_iter().chain(self.tokens.next_expiry()).min()
    }

    pub(super) fn expire_one(&mut self, now: Instant) -> bool {
        self.users.expire_one(now) || self.tokens.expire_one(now)
    }
}

fn full(capacity: usize, what: &str) -> Error {
    Error::limit_exceeded().message(format!("{capacity} {what} already"))
}
