//! Passes each request for a connection on to the module of its system.

use anyhow::{Result, bail};

use crate::{Kind, Settings, Sink, Source, Subscription};

macro_rules! by_kind {
    ($function:ident($settings:ident, $what:ident)) => {
        match $settings.kind {
            #[cfg(feature = "rocketmq")]
            Kind::Rocketmq => crate::rocketmq::$function($settings, $what).await,
            #[cfg(feature = "kafka")]
            Kind::Kafka => crate::kafka::$function($settings, $what).await,
            #[cfg(feature = "postgres")]
            Kind::Postgres => crate::postgres::$function($settings, $what).await,
            Kind::Redis => crate::redis::$function($settings, $what).await,
            #[allow(unreachable_patterns, reason = "a build may have every feature")]
            kind => bail!("this build lacks the cargo feature `{}`", kind.name()),
        }
    };
}

/// Connects, and fails with the cause if the topic cannot be written to.
pub async fn open_sink(settings: &Settings, topic: &str) -> Result<Box<dyn Sink>> {
    by_kind!(sink(settings, topic))
}

/// Joins the group. A new group begins at the oldest message.
pub async fn open_source(settings: &Settings, what: &Subscription) -> Result<Box<dyn Source>> {
    by_kind!(source(settings, what))
}

/// Fails with the cause if a source could not be opened. It joins no group and changes nothing.
pub async fn check_source(settings: &Settings, what: &Subscription) -> Result<()> {
    by_kind!(check_source(settings, what))
}
