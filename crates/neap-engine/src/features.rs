//! What a node tells the others about itself, so that old and new ones can run together.

use neap_protocol::Error;

use crate::{Engine, Result};

/// Something that works only if every live node takes part.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    /// Passing a client's posted commands on to its node.
    Forward,
    /// Denials, confirmations, occupied channels, members' states and a publication's marks. A node
    /// with these also takes part in traces, and knows its busiest channels.
    Chat,
    /// Online status. A node has it only if its settings turn it on.
    Status,
    /// Having the same [`Profile::settings_digest`] as this node.
    SameSettings,
}

/// The part of a node's settings that concerns the other nodes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Profile {
    pub has_status: bool,
    /// Stands for the settings that all nodes should share.
    pub settings_digest: String,
}

impl Engine {
    /// Call it before `connect`, and again when the settings change.
    pub fn set_profile(&self, profile: Profile) {
        self.0.stores.cluster.set_profile(profile);
    }

    /// Gives a temporary error that names a live node which lacks `feature`, if there is one.
    pub fn require(&self, feature: Feature) -> Result<()> {
        let Some(node) = self.0.stores.cluster.node_lacking(feature) else { return Ok(()) };
        let cause = match feature {
            Feature::Status => "is too old for this, or lacks status.enabled",
            _ => "is too old for this",
        };
        Err(Error::internal().message(format!("the node {:?} {cause}", node.name)))
    }
}
