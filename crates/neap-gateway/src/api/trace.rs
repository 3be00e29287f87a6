//! `/admin/trace`, which gives what has happened to a user or a channel since the last call.

use neap_engine::{Feature, Gathered, TraceLine, TraceLines, TraceQuery};
use neap_protocol::Error;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::admin::parse_strictly;
use super::context::Api;
use super::reply::{Reply, Whole};
use super::request::ApiRequest;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TraceRequest {
    pub(crate) user: Option<String>,
    pub(crate) channel: Option<String>,
    pub(crate) payloads: bool,
    /// It comes from the last answer. Without it, a new trace starts.
    pub(crate) id: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct TraceAnswer {
    pub(crate) id: String,
    pub(crate) lines: Vec<Line>,
    /// How many lines found no room since the last call.
    pub(crate) dropped: u64,
    /// Whether some node did not have the trace since the last call, and so has missed lines.
    pub(crate) interrupted: bool,
    /// The names of the nodes that have not answered.
    pub(crate) missing_nodes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Line {
    /// In milliseconds since 1970, by the node's clock.
    pub(crate) time: u64,
    pub(crate) node: String,
    pub(crate) kind: String,
    pub(crate) user: String,
    pub(crate) client: String,
    pub(crate) channel: String,
    pub(crate) address: String,
    pub(crate) detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) payload: Option<String>,
}

pub(super) async fn trace(api: &Api, request: &ApiRequest) -> Reply {
    let whole = match parse(&request.body) {
        Err(problem) => Whole::bad_body(problem),
        Ok((query, is_continued)) => match fetch(api, query, is_continued).await {
            Ok(answer) => Whole::json(200, &answer),
            Err(error) if error.code == Error::too_many_requests().code => {
                Whole::text(503, "cannot trace: too many traces are running already\n")
            }
            Err(error) => Whole::text(503, format!("cannot trace: {}\n", error.message)),
        },
    };
    whole.into()
}

/// Also tells whether the request continues a trace.
fn parse(body: &[u8]) -> Result<(TraceQuery, bool), String> {
    let TraceRequest { user, channel, payloads, id } =
        parse_strictly(body, "`user`, `channel`, `payloads` or `id`")?;
    // An empty name would match every line that lacks one.
    if user.as_ref().xor(channel.as_ref()).is_none_or(String::is_empty) {
        return Err("give either `user` or `channel`, and not an empty one".into());
    }
    let is_continued = id.is_some();
    let id = id
        .map_or_else(|| Ok(Uuid::new_v4()), |id| id.parse())
        .map_err(|_| "`id` is not a trace's id")?;
    Ok((TraceQuery { id: id.to_string(), user, channel, wants_payloads: payloads }, is_continued))
}

async fn fetch(api: &Api, query: TraceQuery, is_continued: bool) -> Result<TraceAnswer, Error> {
    let (engine, id) = (&api.methods.engine, query.id.clone());
    engine.require(Feature::Chat)?;
    let Gathered { found, missing } = engine.call(|it| it.cluster.trace(query)).await?;
    let interrupted = is_continued && found.iter().any(|node| node.is_new);
    let (mut all, mut all_dropped) = (Vec::new(), 0);
    for TraceLines { node, lines, dropped, .. } in found {
        all_dropped += dropped;
        for TraceLine { time, kind, user, client, channel, address, detail, payload } in lines {
            let node = node.clone();
            all.push(Line { time, node, kind, user, client, channel, address, detail, payload });
        }
    }
    all.sort_by_key(|line| line.time);
    let missing_nodes = missing.into_iter().map(|node| node.name).collect();
    Ok(TraceAnswer { id, lines: all, dropped: all_dropped, interrupted, missing_nodes })
}
