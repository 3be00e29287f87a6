//! What a client is told when the backend answers with an HTTP status other than 200.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct OnStatus {
    pub(crate) status: u16,
    /// The names of the calls that it is for. Without any, it is for all.
    #[serde(default)]
    pub(crate) calls: Vec<String>,
    pub(crate) error: Option<ErrorCode>,
    pub(crate) disconnect: Option<DisconnectCode>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct ErrorCode {
    pub(crate) code: u32,
    #[serde(default)]
    pub(crate) message: String,
    #[serde(default)]
    pub(crate) temporary: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct DisconnectCode {
    pub(crate) code: u32,
    #[serde(default)]
    pub(crate) reason: String,
}

impl OnStatus {
    pub(crate) fn applies(&self, call: &str, status: u16) -> bool {
        self.status == status && (self.calls.is_empty() || self.calls.iter().any(|it| it == call))
    }

    /// What is wrong with it, if anything.
    pub(super) fn problem(&self) -> Option<&'static str> {
        let names = ["connect", "refresh", "subscribe", "sub_refresh", "publish", "rpc"];
        Some(match (&self.error, &self.disconnect) {
            _ if !(201..=599).contains(&self.status) => "`status` must be from 201 to 599",
            _ if self.calls.iter().any(|call| !names.contains(&&**call)) => {
                "`calls` may name connect, refresh, subscribe, sub_refresh, publish and rpc"
            }
            (Some(error), None) if !(100..=1999).contains(&error.code) => {
                "an error's code must be from 100 to 1999"
            }
            (None, Some(it)) if !(3000..=4999).contains(&it.code) => {
                "a disconnect's code must be from 3000 to 4999"
            }
            (Some(_), None) | (None, Some(_)) => return None,
            _ => "needs either `error` or `disconnect`",
        })
    }
}
