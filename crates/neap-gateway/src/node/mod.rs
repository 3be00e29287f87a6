//! Start-up, reload, drain and upgrade. It is the only module that knows every part of a gateway.

mod bind;
mod certificates;
mod data_dir;
mod listeners;
mod pace;
mod probe;
mod queues;
mod reload;
mod reporter;
mod runtime;
mod scrape;
mod snapshot_file;
mod start;
mod stop;
mod storage;
pub(crate) mod systemd;
pub(crate) mod upgrade;

use std::sync::Arc;

use uuid::Uuid;

use certificates::Certificates;
pub(crate) use probe::probe;
pub(crate) use reload::{check, reload};
use reporter::Reporter;
pub(crate) use start::{Parts, Upgrades, client_addresses, start};
pub(crate) use stop::wait;
use upgrade::UpgradeState;

use crate::api::{Api, NodeControl, QueueStatus};
use crate::consumers::Consumer;
use crate::settings::Settings;
use crate::transport::Shared;

/// A gateway that runs.
#[derive(Debug)]
pub(crate) struct Node {
    settings: Arc<Settings>,
    /// It is new with every start, and stays through an upgrade in place.
    uid: Uuid,
    shared: Arc<Shared>,
    pub(crate) api: Arc<Api>,
    consumers: Vec<Consumer>,
    reporter: Reporter,
    certificates: Certificates,
    upgrades: UpgradeState,
}

impl NodeControl for Node {
    fn metrics(&self) -> anyhow::Result<String> {
        Ok(scrape::scrape(&self.shared, &self.consumers)?)
    }

    fn queues(&self) -> Vec<QueueStatus> {
        queues::status(&self.shared.writers, &self.consumers)
    }

    fn upgrade(&self) -> anyhow::Result<u32> {
        upgrade::upgrade(self)
    }
}
