//! `neap-gateway upgrade`.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, bail};

use super::remote;
use crate::api::UpgradeAnswer;
use crate::settings::Settings;

/// Longer than the node waits for a successor.
const UPGRADE_TIMEOUT: Duration = Duration::from_secs(200);

pub(super) fn upgrade(settings: &Settings) -> anyhow::Result<()> {
    let answer = remote::post_slow(settings, "/admin/upgrade", UPGRADE_TIMEOUT)?;
    match answer.json().context("the API's answer is not an upgrade's outcome")? {
        UpgradeAnswer::Upgraded { process, connections } => Ok(writeln!(
            io::stdout(),
            "process {process} has taken over {connections} connections"
        )?),
        UpgradeAnswer::Failed { reason } => bail!("the upgrade failed: {reason}"),
    }
}
