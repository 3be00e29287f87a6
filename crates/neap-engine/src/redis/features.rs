//! Tells the other nodes what this one can do, and learns which of them cannot.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::RedisStore;
use super::client::op;
use crate::{Feature, NodeId, Profile, default_deadline};

#[derive(Debug, Default)]
pub(super) struct Features {
    pub(super) profile: Profile,
    /// The live nodes that lack each of this node's features.
    pub(super) lacking: BTreeMap<Feature, Vec<NodeId>>,
}

impl Features {
    /// Each feature that this node has, with the name under which Redis lists it.
    fn own(&self) -> Vec<(Feature, String)> {
        let Profile { has_status, settings_digest } = &self.profile;
        let mut own = vec![(Feature::Forward, "forward".into()), (Feature::Chat, "chat".into())];
        own.extend(has_status.then(|| (Feature::Status, "status".into())));
        own.push((Feature::SameSettings, format!("settings:{settings_digest}")));
        own
    }

    fn note(&mut self, feature: Feature, mut nodes: Vec<NodeId>) {
        if feature == Feature::SameSettings {
            // An older node has no digest.
            nodes.retain(|node| {
                !self.lacking.get(&Feature::Chat).is_some_and(|old| old.contains(node))
            });
        }
        let before = self.lacking.insert(feature, nodes.clone()).unwrap_or_default();
        for NodeId { name: node, .. } in nodes.iter().filter(|node| !before.contains(node)) {
            match feature {
                Feature::Forward => {
                    tracing::info!(?node, "HTTP streams are refused while an older node runs")
                }
                Feature::Chat => {}
                Feature::Status => tracing::warn!(
                    ?node,
                    "nobody goes offline while a node runs without status.enabled"
                ),
                Feature::SameSettings => {
                    tracing::warn!(?node, "another node's shared settings differ from this one's")
                }
            }
        }
    }
}

impl RedisStore {
    /// It is queued at once, so that a beat which follows never shows the node without a feature.
    pub(super) fn advertise(&self) -> impl Future<Output = ()> {
        let advertise = |(feature, name): (Feature, String)| {
            let lacking =
                self.client.run::<Vec<String>>(op!("advertise", name), default_deadline());
            async move { Some((feature, lacking.await.ok()?)) }
        };
        let answers: Vec<_> = self.features.lock().own().into_iter().map(advertise).collect();
        async {
            for (feature, entries) in join_all(answers).await.into_iter().flatten() {
                let nodes = entries.iter().filter_map(|entry| super::heartbeat::parse_node(entry));
                let others = nodes.filter(|node| node.uid != self.names.uid);
                self.features.lock().note(feature, others.collect());
            }
        }
    }
}
