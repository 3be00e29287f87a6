//! This system cannot be used yet.

use anyhow::{Result, bail};

use crate::{Settings, Sink, Source, Subscription};

pub(crate) async fn sink(_: &Settings, _: &str) -> Result<Box<dyn Sink>> {
    bail!("kafka is not supported yet")
}

pub(crate) async fn source(_: &Settings, _: &Subscription) -> Result<Box<dyn Source>> {
    bail!("kafka is not supported yet")
}

pub(crate) async fn check_source(_: &Settings, _: &Subscription) -> Result<()> {
    bail!("kafka is not supported yet")
}
