//! The users and tokens that are kept out, in Redis.

use std::fmt::Write;

use futures::future::OptionFuture;

use super::client::op;
use super::names::tag;
use super::{RedisStore, millis};
use crate::{
    BlockedUser, Denial, Page, PageQuery, Result, Standing, TokenFacts, TokenId, default_deadline,
    time_until,
};

/// Lua's numbers are exact up to this one.
const MAX_NUMBER: u64 = 1 << 53;

fn token_tag(TokenId(id): TokenId) -> String {
    id.iter().fold(String::new(), |mut text, byte| {
        _ = write!(text, "{byte:02x}");
        text
    })
}

impl RedisStore {
    pub(super) async fn store_denial(&self, denial: Denial, expire_at: Option<u64>) -> Result<()> {
        self.has_denials.store(Some(true));
        let (ttl, mut note) = (millis(time_until(expire_at)), op!("note_denial"));
        let store = match denial {
            Denial::User(user) => {
                note = op!("note_denial", &*user, expire_at.unwrap_or(0));
                op!("block_user", tag(&user), ttl)
            }
            Denial::Token(id) => op!("revoke", "revoked", token_tag(id), MAX_NUMBER, ttl),
            Denial::TokensOf(user, issued_before) => {
                op!("revoke", "revoked-before", tag(&user), issued_before.min(MAX_NUMBER), ttl)
            }
        };
        self.client.run::<()>(store, default_deadline()).await?;
        self.client.run(note, default_deadline()).await
    }

    pub(super) async fn remove_block(&self, user: &str) -> Result<()> {
        self.client.run::<()>(op!("unblock_user", tag(user)), default_deadline()).await?;
        self.client.run(op!("unlist_blocked_user", user), default_deadline()).await
    }

    pub(super) async fn page_of_blocked_users(
        &self,
        query: PageQuery,
    ) -> Result<Page<BlockedUser>> {
        let mut page = self.scan("blocked-users", "all", query).await?.map(|(user, expire_at)| {
            let expire_at = String::from_utf8_lossy(&expire_at).parse().ok().filter(|&it| it > 0);
            BlockedUser { user: String::from_utf8_lossy(&user).into(), expire_at }
        });
        page.items.retain(|it| !time_until(it.expire_at).is_zero());
        Ok(page)
    }

    pub(super) async fn read_standing(
        &self,
        user: &str,
        token: Option<TokenFacts>,
    ) -> Result<Standing> {
        let of_user = self.client.run(op!("standing", tag(user)), default_deadline());
        let of_token = token.and_then(|it| it.id).map(|id| {
            self.client.run::<bool>(op!("is_revoked", token_tag(id)), default_deadline())
        });
        let (is_blocked, issued_before): (bool, u64) = of_user.await?;
        let is_revoked = OptionFuture::from(of_token).await.transpose()? == Some(true)
            || token.is_some_and(|it| it.issued_at < issued_before);
        Ok(match (is_blocked, is_revoked) {
            (true, _) => Standing::Blocked,
            (_, true) => Standing::Revoked,
            _ => Standing::Good,
        })
    }

    /// A `false` may be older than a command that has arrived since, so it never undoes a `true`.
    pub(super) fn note_denials(&self, exist: bool) {
        if exist {
            self.has_denials.store(Some(true));
        } else {
            _ = self.has_denials.compare_exchange(None, Some(false));
        }
    }
}
