//! The settings of online status and confirmed delivery.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::values;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct Status {
    pub(crate) enabled: bool,
    /// How long a user stays online after their last connection has ended.
    #[serde(with = "values::duration")]
    pub(crate) offline_after: Duration,
    #[serde(with = "values::duration")]
    pub(crate) confirm_within: Duration,
}

impl Status {
    /// How long connections have to confirm. The rest of `confirm_within` is for telling the backend.
    pub(crate) fn time_to_confirm(&self) -> Duration {
        self.confirm_within - (self.confirm_within / 10).min(Duration::from_millis(500))
    }
}

impl Default for Status {
    fn default() -> Self {
        Self {
            enabled: false,
            offline_after: Duration::from_secs(15),
            confirm_within: Duration::from_secs(10),
        }
    }
}
