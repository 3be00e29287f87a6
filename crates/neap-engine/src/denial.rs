//! Users and tokens that are kept out.

use std::sync::Arc;

use crate::digest::Digest;

/// What is kept out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Denial {
    User(Arc<str>),
    Token(TokenId),
    /// The user's tokens that were issued before this time, in seconds since 1970.
    TokensOf(Arc<str>, u64),
}

/// Stands for a token's `jti`. Stores keep these, so how one is made is part of their formats.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TokenId(pub [u8; 16]);

impl TokenId {
    pub fn of(jti: &str) -> Self {
        Self(Digest::of("token", jti).0)
    }
}

/// What a [`Denial`] can know a token by.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TokenFacts {
    pub id: Option<TokenId>,
    /// In seconds since 1970. It is zero if the token does not say.
    pub issued_at: u64,
}

/// Whether a user may come in with a token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Good,
    Blocked,
    Revoked,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockedUser {
    pub user: Arc<str>,
    /// In seconds since 1970. It is `None` for a block without an end.
    pub expire_at: Option<u64>,
}
