//! `busiest_channels`.

use neap_engine::{Busiest, ChannelRate, Feature, Gathered, MAX_BUSIEST};
use neap_protocol::Error;
use serde::{Deserialize, Serialize};

use super::common::{Context, bad_request};
use super::nodes::{MissingNode, missing_nodes};

const DEFAULT_LIMIT: usize = 10;

#[derive(Debug, Deserialize)]
pub(super) struct BusiestRequest {
    limit: Option<usize>,
}

#[derive(Debug, Serialize)]
pub(super) struct BusiestOfAll {
    #[serde(flatten)]
    channels: BusiestChannels,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    missing_nodes: Vec<MissingNode>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct BusiestChannels {
    pub(crate) publications: Vec<Rate>,
    pub(crate) deliveries: Vec<Rate>,
    pub(crate) bytes: Vec<Rate>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Rate {
    pub(crate) channel: String,
    pub(crate) per_second: f64,
}

impl From<Busiest> for BusiestChannels {
    fn from(Busiest { publications, deliveries, bytes }: Busiest) -> Self {
        let rate = |ChannelRate { channel, per_second }| Rate {
            channel,
            per_second: (per_second * 100.0).round() / 100.0,
        };
        let [publications, deliveries, bytes] =
            [publications, deliveries, bytes].map(|list| list.into_iter().map(rate).collect());
        Self { publications, deliveries, bytes }
    }
}

pub(super) async fn busiest_channels(
    context: &Context,
    request: BusiestRequest,
) -> Result<BusiestOfAll, Error> {
    let limit = request.limit.unwrap_or(DEFAULT_LIMIT);
    if !(1..=MAX_BUSIEST).contains(&limit) {
        return Err(bad_request(&format!("`limit` must be from 1 to {MAX_BUSIEST}")));
    }
    context.engine.require(Feature::Chat)?;
    let Gathered { found, missing } = context.engine.call(|it| it.cluster.busiest()).await?;
    Ok(BusiestOfAll {
        channels: Busiest::sum(&found, limit).into(),
        missing_nodes: missing_nodes(missing),
    })
}
