//! Reads the files that the settings name: for `check`, and again for a node that runs.

use neap_engine::{Notice, redis};

use super::Node;
use super::certificates::Certificates;
use crate::auth::configured_keys;
use crate::settings::{LogLevel, Settings, Source};

/// Fails if a node could not use a certificate or a key that `settings` names.
pub(crate) fn check(settings: &Settings) -> anyhow::Result<()> {
    Certificates::load(settings)?;
    redis::Server::new(&settings.engine.server())?;
    settings.auth.tables().try_for_each(|(table, auth)| configured_keys(table, auth).map(drop))?;
    Ok(())
}

/// Everything is loaded before anything is replaced.
pub(crate) fn reload(
    node: &Node,
    source: &Source,
    set_log_level: impl FnOnce(LogLevel),
) -> anyhow::Result<()> {
    let fresh = source.load()?;

    let use_certificates = node.certificates.renew(&fresh)?;
    let use_keys = node.shared.auth.prepare(&fresh.auth)?;
    use_certificates();
    use_keys();
    node.settings.adopt_secrets(&fresh);
    // A change that has to wait for a restart must not hold up the renewal of a certificate.
    let reloaded = node.settings.reloaded(&fresh).unwrap_or_else(|error| {
        tracing::warn!(
            "the channels, the limits for users and the log level stay as they are: {error}"
        );
        Settings::clone(&node.shared.live.load())
    });
    let pending = reloaded.needing_restart(&fresh);
    set_log_level(reloaded.log_level);
    node.shared.engine.set_profile(reloaded.profile());
    node.shared.live.replace(reloaded);
    node.shared.engine.send_notice(Notice::SettingsChanged);

    for warning in fresh.warnings() {
        tracing::warn!("{warning}");
    }

    if !pending.is_empty() {
        tracing::warn!(
            "these changed settings need a restart or an upgrade: {}",
            pending.join(", ")
        );
    }
    tracing::info!(
        "reloaded certificates, keys and secrets, the channels, the limits for users and the log level"
    );
    Ok(())
}
