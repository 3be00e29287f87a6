//! A handler's futures that can be cancelled.

use futures::future::AbortHandle;

/// Cancels a future of [`Context::wait_cancellable`](crate::Context::wait_cancellable) or
/// [`Context::spawn_cancellable`](crate::Context::spawn_cancellable). Dropping this does not.
#[derive(Debug, Clone)]
pub struct Canceller(pub(crate) AbortHandle);

impl Canceller {
    /// Has the future dropped. Its output is not delivered, even if it has just finished.
    pub fn cancel(&self) {
        self.0.abort();
    }
}

/// Those of one connection whose end has not been delivered yet. A future's id is its index.
#[derive(Debug, Default)]
pub(crate) struct Cancellables(Vec<Option<Cancellable>>);

#[derive(Debug)]
pub(crate) struct Cancellable {
    pub(crate) abort: AbortHandle,
    /// Whether reading pauses for it.
    pub(crate) waited: bool,
}

impl Cancellables {
    pub(crate) fn insert(&mut self, future: Cancellable) -> u32 {
        let id = self.0.iter().position(Option::is_none).unwrap_or(self.0.len());
        self.0.resize_with(self.0.len().max(id + 1), || None);
        self.0[id] = Some(future);
        id as u32
    }

    pub(crate) fn remove(&mut self, id: u32) -> Option<Cancellable> {
        self.0.get_mut(id as usize)?.take()
    }

    pub(crate) fn is_any_running(&self) -> bool {
        self.running().next().is_some()
    }

    /// Cancels them all, and says whether reading had paused for one.
    pub(crate) fn cancel_all(&self) -> bool {
        self.running().fold(false, |was_waited, future| {
            future.abort.abort();
            was_waited | future.waited
        })
    }

    fn running(&self) -> impl Iterator<Item = &Cancellable> {
        self.0.iter().flatten().filter(|future| !future.abort.is_aborted())
    }
}
