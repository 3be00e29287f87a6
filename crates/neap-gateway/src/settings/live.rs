//! The settings as the latest reload has left them.

use std::ops::Deref;
use std::sync::Arc;

use arc_swap::{ArcSwap, Cache};

use super::Settings;

#[derive(Debug, Clone)]
pub(crate) struct LiveSettings(Arc<ArcSwap<Settings>>);

/// One thread's view of the [`LiveSettings`]. Reading it writes to no shared memory.
pub(crate) type SettingsCache = Cache<Arc<ArcSwap<Settings>>, Arc<Settings>>;

impl LiveSettings {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self(ArcSwap::new(settings).into())
    }

    pub(crate) fn load(&self) -> impl Deref<Target = Arc<Settings>> + use<> {
        self.0.load()
    }

    pub(crate) fn cache(&self) -> SettingsCache {
        Cache::new(Arc::clone(&self.0))
    }

    pub(crate) fn replace(&self, settings: Settings) {
        self.0.store(settings.into());
    }
}
