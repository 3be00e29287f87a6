//! What a session remembers of a token, so that a revocation can find it.

use neap_engine::{Denial, TokenFacts, TokenId};

/// It has only a part of the token's id, and so matches another token once in four billion times.
/// That client then presents its token again, and the engine finds it good.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct TokenStamp {
    /// It is zero if the token has no id.
    id: u32,
    issued_at: u32,
}

fn short_id(TokenId([a, b, c, d, ..]): TokenId) -> u32 {
    u32::from_le_bytes([a, b, c, d]).max(1)
}

impl TokenStamp {
    /// For a connection without a token, which no revocation concerns.
    pub(super) const NONE: Self = Self { id: 0, issued_at: u32::MAX };

    pub(super) fn new(token: Option<TokenFacts>) -> Self {
        token.map_or(Self::NONE, |TokenFacts { id, issued_at }| Self {
            id: id.map_or(0, short_id),
            issued_at: issued_at.try_into().unwrap_or(u32::MAX),
        })
    }

    /// A denial of a user's tokens is sent only to that user's connections.
    pub(super) fn is_revoked_by(self, denial: &Denial) -> bool {
        match denial {
            Denial::User(_) => false,
            Denial::Token(id) => self.id == short_id(*id),
            Denial::TokensOf(_, issued_before) => u64::from(self.issued_at) < *issued_before,
        }
    }

    /// The form in which a successor gets it. Zero is a token with neither an id nor a time.
    pub(super) fn to_bits(self) -> u64 {
        u64::from(self.id) << 32 | u64::from(self.issued_at)
    }

    pub(super) fn from_bits(bits: u64) -> Self {
        Self { id: (bits >> 32) as u32, issued_at: bits as u32 }
    }
}
