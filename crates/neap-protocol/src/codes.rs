//! The numbered ways in which a command fails and a connection ends.

use serde::{Deserialize, Serialize};

use crate::json::is_default;

/// Why a command failed.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct Error {
    /// 100 to 112 are the protocol's; 400 to 1999 are free for applications.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(uint32, tag = 1)]
    pub code: u32,
    /// The code in words.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(string, tag = 2)]
    pub message: String,
    /// Whether to try again. Without it, SDKs give up a connect or subscribe unless the code is 109.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(bool, tag = 3)]
    pub temporary: bool,
}

/// Why a connection ends. Over WebSocket, this is the close frame's code and reason.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, prost::Message)]
#[serde(default)]
#[non_exhaustive]
pub struct Disconnect {
    /// Decides whether the client comes back: see [`Disconnect::is_terminal`].
    #[serde(skip_serializing_if = "is_default")]
    #[prost(uint32, tag = 1)]
    pub code: u32,
    /// The code in words. Some SDKs fail on a reason that is empty or is JSON.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(string, tag = 2)]
    pub reason: String,
    /// Advice that SDKs ignore in favour of the code.
    #[serde(skip_serializing_if = "is_default")]
    #[prost(bool, tag = 3)]
    pub reconnect: bool,
}

macro_rules! constructors {
    ($($code:literal $name:ident $text:literal,)*) => {$(
        #[doc = concat!("Code ", $code, ", \"", $text, "\".")]
        pub fn $name() -> Self {
            Self::new($code, $text)
        }
    )*};
}

impl Error {
    /// An error that is temporary if the protocol defines its code so.
    pub fn new(code: u32, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), temporary: matches!(code, 100 | 111) }
    }

    constructors! {
        100 internal "internal server error",
        101 unauthorized "unauthorized",
        102 unknown_channel "unknown channel",
        103 permission_denied "permission denied",
        104 method_not_found "method not found",
        105 already_subscribed "already subscribed",
        106 limit_exceeded "limit exceeded",
        107 bad_request "bad request",
        108 not_available "not available",
        109 token_expired "token expired",
        110 expired "expired",
        111 too_many_requests "too many requests",
        112 unrecoverable_position "unrecoverable position",
    }
}

impl Disconnect {
    /// A disconnect whose `reconnect` agrees with its code.
    pub fn new(code: u32, reason: impl Into<String>) -> Self {
        let mut disconnect = Self { code, reason: reason.into(), reconnect: false };
        disconnect.reconnect = !disconnect.is_terminal();
        disconnect
    }

    /// Whether an SDK that gets this code stops for good.
    pub fn is_terminal(&self) -> bool {
        matches!(self.code, 1009 | 3500..=3999 | 4500..=4999)
    }

    constructors! {
        3001 shutdown "shutdown",
        3004 internal "internal server error",
        3005 connection_expired "connection expired",
        3006 subscription_expired "subscription expired",
        3008 slow "slow",
        3009 write_error "write error",
        3010 insufficient_state "insufficient state",
        3011 force_reconnect "force reconnect",
        3012 no_pong "no pong",
        3013 too_many_requests "too many requests",
        3014 state_invalidated "state invalidated",
        3500 invalid_token "invalid token",
        3501 bad_request "bad request",
        3502 stale "stale",
        3503 force_disconnect "force disconnect",
        3504 connection_limit "connection limit",
        3505 channel_limit "channel limit",
        3506 inappropriate_protocol "inappropriate protocol",
        3507 permission_denied "permission denied",
        3508 not_available "not available",
        3509 too_many_errors "too many errors",
    }
}
