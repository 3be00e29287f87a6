//! What a new subscriber is given from history: what it missed, the newest publication, or the last few.

use std::sync::Arc;

use neap_engine::Subscribed;
use neap_protocol::{Encoding, Publication, StreamPosition, SubscribeRequest, SubscribeResult};

use crate::model::View;
use crate::settings::{Namespace, RecoveryMode};

/// How far back a filtered subscriber's newest publication is looked for.
const CACHE_SEARCH: usize = 300;

#[derive(Debug)]
pub(super) enum Backfill {
    Nothing,
    /// Everything since the client's position.
    Missed(StreamPosition),
    /// The newest publication, unless the client's position shows that it has that.
    Cache(StreamPosition),
    /// This many of the last publications.
    Rewind(usize),
}

impl Backfill {
    pub(super) fn choose(
        request: &SubscribeRequest,
        options: &Namespace,
        is_recoverable: bool,
    ) -> Self {
        let since = StreamPosition::default().offset(request.offset).epoch(request.epoch.clone());
        match options.force_recovery_mode {
            RecoveryMode::Cache
                if is_recoverable && (request.recover || options.auto_cache_recover) =>
            {
                Self::Cache(since)
            }
            _ if is_recoverable && request.recover => Self::Missed(since),
            // Without recovery, every reconnect would look like a first subscribe.
            _ if is_recoverable && options.rewind > 0 => Self::Rewind(options.rewind),
            _ => Self::Nothing,
        }
    }

    /// The position that the engine is to recover from.
    pub(super) fn since(&self) -> Option<StreamPosition> {
        if let Self::Missed(since) = self { Some(since.clone()) } else { None }
    }

    /// How many of the newest publications the engine is to read.
    pub(super) fn newest(&self, view: Option<&View>) -> usize {
        match (self, view) {
            (Self::Nothing | Self::Missed(_), _) => 0,
            (Self::Cache(_), Some(View::Filter(_))) => CACHE_SEARCH,
            (Self::Cache(_), _) => 1,
            (Self::Rewind(count), _) => *count,
        }
    }

    /// Adds the engine's answer to a result.
    pub(super) fn complete(
        &self,
        result: &mut SubscribeResult,
        Subscribed { top, recovered }: Subscribed,
        view: Option<&mut View>,
        encoding: Encoding,
    ) {
        let Some(top) = top else { return result.offset = 0 };
        (result.positioned, result.epoch) = (true, top.epoch.to_string());
        let is_complete = recovered.is_some();
        let mut found = recovered.unwrap_or_default();
        if let Some(View::Filter(filter)) = view.as_deref() {
            found.retain(|it| filter.matches(&it.tags));
        }
        result.recovered = match self {
            Self::Nothing | Self::Rewind(_) => false,
            Self::Missed(_) => is_complete,
            Self::Cache(since) => {
                let seen = if since.epoch == result.epoch && since.offset <= top.offset {
                    since.offset
                } else {
                    0
                };
                let newest = found.pop();
                let is_current = newest.is_some() || (seen > 0 && seen == top.offset);
                found = newest.filter(|it| it.offset > seen).into_iter().collect();
                is_current
            }
        };
        // After a recovery the offset stays the client's own: its SDK counts up with each publication.
        if !result.recovered {
            result.offset = top.offset;
        }
        result.publications = match view {
            Some(view @ View::Deltas { .. }) => {
                let found: Vec<Arc<Publication>> = found.into_iter().map(Arc::new).collect();
                let shown = view.apply(&found, encoding);
                view.advance(&found);
                shown
            }
            _ => found,
        };
    }
}
