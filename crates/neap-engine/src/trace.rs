//! Records what happens to one user or one channel, while somebody keeps asking for it.
//!
//! Each node holds a trace's lines until the viewer fetches them. So a slow viewer loses lines, and
//! no connection ever waits for it.

use std::borrow::Cow;
use std::fmt::Display;
use std::mem;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use neap_protocol::Error;
use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use crate::{Result, unix_millis};

/// A trace ends when its lines have not been fetched for this long.
const LIFETIME: Duration = Duration::from_secs(10);
const MAX_TRACES: usize = 16;
/// The most lines that wait for one trace.
const MAX_LINES: usize = 1_000;
/// Each text in a line is cut to this length.
const MAX_TEXT_BYTES: usize = 1_024;

/// Whom a line of a trace or of the log concerns. What is not known is empty.
#[derive(Debug, Clone, Default)]
pub struct About<'a> {
    pub user: Cow<'a, str>,
    pub client: Option<Uuid>,
    pub channel: Cow<'a, str>,
    pub address: Option<IpAddr>,
}

impl About<'_> {
    pub fn into_owned(self) -> About<'static> {
        let Self { user, client, channel, address } = self;
        About {
            user: user.into_owned().into(),
            client,
            channel: channel.into_owned().into(),
            address,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TraceKind {
    Login,
    Command,
    Reply,
    Refusal,
    Delivery,
    Close,
}

impl TraceKind {
    fn name(self) -> &'static str {
        match self {
            Self::Login => "login",
            Self::Command => "command",
            Self::Reply => "reply",
            Self::Refusal => "refusal",
            Self::Delivery => "delivery",
            Self::Close => "close",
        }
    }

    /// A line is dropped once this many are waiting. The frequent kinds stop early, so that they
    /// leave room for the lines that explain a loss.
    fn room(self) -> usize {
        match self {
            Self::Delivery => MAX_LINES / 2,
            Self::Login | Self::Command | Self::Reply => MAX_LINES * 3 / 4,
            Self::Refusal | Self::Close => MAX_LINES,
        }
    }
}

/// Starts or continues a trace. Nodes send it and the next two to each other, so the tags must stay.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct TraceQuery {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, optional, tag = "2")]
    pub user: Option<String>,
    #[prost(string, optional, tag = "3")]
    pub channel: Option<String>,
    #[prost(bool, tag = "4")]
    pub wants_payloads: bool,
}

impl TraceQuery {
    fn matches(&self, About { user, channel, .. }: &About) -> bool {
        self.user.as_deref() == Some(user) || self.channel.as_deref() == Some(channel)
    }
}

/// What one node has recorded since it was last asked.
#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct TraceLines {
    #[prost(string, tag = "1")]
    pub node: String,
    #[prost(message, repeated, tag = "2")]
    pub lines: Vec<TraceLine>,
    #[prost(uint64, tag = "3")]
    pub dropped: u64,
    /// The node did not have this trace, and has started it now.
    #[prost(bool, tag = "4")]
    pub is_new: bool,
}

#[derive(Clone, PartialEq, Eq, prost::Message)]
pub struct TraceLine {
    /// In milliseconds since 1970.
    #[prost(uint64, tag = "1")]
    pub time: u64,
    #[prost(string, tag = "2")]
    pub kind: String,
    #[prost(string, tag = "3")]
    pub user: String,
    #[prost(string, tag = "4")]
    pub client: String,
    #[prost(string, tag = "5")]
    pub channel: String,
    #[prost(string, tag = "6")]
    pub address: String,
    #[prost(string, tag = "7")]
    pub detail: String,
    #[prost(string, optional, tag = "8")]
    pub payload: Option<String>,
}

#[derive(Debug, Clone)]
struct Trace {
    query: TraceQuery,
    end: Instant,
    waiting: Arc<Mutex<TraceLines>>,
}

/// A node's traces. Clones are the same.
#[derive(Debug, Clone, Default)]
pub struct Tracer(Arc<Traces>);

#[derive(Debug, Default)]
struct Traces {
    /// While it is false, nothing else is read.
    is_on: AtomicBool,
    /// The loops read this list without a lock.
    all: ArcSwap<Vec<Trace>>,
    changing: Mutex<()>,
}

impl Tracer {
    /// Whether a line about this would be recorded. Ask before spending time on the line's text.
    #[inline]
    pub fn wants(&self, about: &About) -> bool {
        self.0.is_on.load(Relaxed) && self.has_trace_of(about)
    }

    fn has_trace_of(&self, about: &About) -> bool {
        let now = Instant::now();
        if self.0.all.load().iter().any(|trace| trace.end <= now) {
            self.change(|_| ());
        }
        self.0.all.load().iter().any(|trace| trace.query.matches(about))
    }

    /// `detail` must hold no credentials, and is formatted only if the line has room. `payload` is
    /// empty if there is none.
    pub fn record(&self, about: &About, kind: TraceKind, detail: &dyn Display, payload: &[u8]) {
        let cut = |text: &str| text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned();
        let payload = &payload[..payload.len().min(MAX_TEXT_BYTES)];
        for Trace { query, waiting, .. } in
            self.0.all.load().iter().filter(|it| it.query.matches(about))
        {
            let mut waiting = waiting.lock();
            if waiting.lines.len() >= kind.room() {
                waiting.dropped += 1;
                continue;
            }
            let shows_payload = query.wants_payloads && !payload.is_empty();
            waiting.lines.push(TraceLine {
                time: unix_millis(),
                kind: kind.name().into(),
                user: cut(&about.user),
                client: about.client.map(|it| it.to_string()).unwrap_or_default(),
                channel: cut(&about.channel),
                address: about.address.map(|it| it.to_string()).unwrap_or_default(),
                detail: cut(&detail.to_string()),
                payload: shows_payload.then(|| String::from_utf8_lossy(payload).into()),
            });
        }
    }

    /// Takes the trace's lines, and starts it or lets it go on.
    pub(crate) fn fetch(&self, query: TraceQuery, node: &str) -> Result<TraceLines> {
        self.change(|all| {
            let known = all.extract_if(.., |trace| trace.query.id == query.id).next();
            if all.len() >= MAX_TRACES {
                return Err(Error::too_many_requests());
            }
            let is_new = known.is_none();
            let waiting = known.map(|trace| trace.waiting).unwrap_or_default();
            let taken = mem::take(&mut *waiting.lock());
            all.push(Trace { query, end: Instant::now() + LIFETIME, waiting });
            Ok(TraceLines { node: node.into(), is_new, ..taken })
        })
    }

    /// Changes the list, after removing the traces that have ended.
    fn change<T>(&self, change: impl FnOnce(&mut Vec<Trace>) -> T) -> T {
        let (_changing, now) = (self.0.changing.lock(), Instant::now());
        let mut all: Vec<_> =
            self.0.all.load().iter().filter(|trace| trace.end > now).cloned().collect();
        let output = change(&mut all);
        self.0.is_on.store(!all.is_empty(), Relaxed);
        self.0.all.store(all.into());
        output
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_ann(id: usize) -> TraceQuery {
        TraceQuery { id: id.to_string(), user: Some("ann".into()), ..TraceQuery::default() }
    }

    fn ann() -> About<'static> {
        About { user: "ann".into(), ..About::default() }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_viewer_loses_deliveries_first_and_is_told_how_many() {
        let tracer = Tracer::default();
        tracer.fetch(of_ann(0), "").unwrap();
        for kind in [TraceKind::Delivery, TraceKind::Command] {
            (0..MAX_LINES).for_each(|_| tracer.record(&ann(), kind, &"", b"secret"));
        }
        tracer.record(&ann(), TraceKind::Refusal, &"slow", b"");
        let TraceLines { lines, dropped, .. } = tracer.fetch(of_ann(0), "").unwrap();
        assert_eq!((lines.len(), dropped, &*lines[750].detail), (751, 1_250, "slow"));
        assert!(lines.iter().all(|line| line.payload.is_none()));
        assert_eq!(tracer.fetch(of_ann(0), "").unwrap(), TraceLines::default());
    }

    #[tokio::test(start_paused = true)]
    async fn traces_are_limited_and_end_when_nobody_asks() {
        let tracer = Tracer::default();
        (0..MAX_TRACES).for_each(|id| drop(tracer.fetch(of_ann(id), "").unwrap()));
        tracer.fetch(of_ann(MAX_TRACES), "").unwrap_err();
        assert!(!tracer.fetch(of_ann(0), "").unwrap().is_new);
        assert!(tracer.wants(&ann()) && !tracer.wants(&About::default()));
        tokio::time::advance(LIFETIME).await;
        assert!(!tracer.wants(&ann()) && !tracer.0.is_on.load(Relaxed));
        assert!(tracer.fetch(of_ann(0), "").unwrap().is_new);
    }
}
