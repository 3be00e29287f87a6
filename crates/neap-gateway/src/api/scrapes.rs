//! Makes the `/metrics` page once for all the requests that wait for it.

use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::runtime::Handle;

/// Gives the page, or the text of an error.
type Scrape = Shared<BoxFuture<'static, Result<Bytes, String>>>;

/// Anybody may ask for the page. However many do, one scrape runs and at most one waits.
#[derive(Debug, Default)]
pub(crate) struct Scrapes {
    /// The scrape that has not begun. Only it is shared, so no page is older than its request.
    next: Arc<Mutex<Option<Scrape>>>,
}

impl Scrapes {
    /// Runs `make` on `runtime`, where it delays no client, unless a scrape is waiting there already.
    pub(super) fn page(
        &self,
        runtime: &Handle,
        make: impl FnOnce() -> anyhow::Result<String> + Send + 'static,
    ) -> Scrape {
        let start = || {
            let next = Arc::clone(&self.next);
            let task = runtime.spawn(async move {
                // This lets the runtime serve its sockets and timers between two scrapes.
                tokio::task::yield_now().await;
                next.lock().take();
                make()
            });
            let page = task.map(|page| page.unwrap_or_else(|panic| Err(panic.into())));
            page.map(|page| page.map(Bytes::from).map_err(|it| it.to_string())).boxed().shared()
        };
        self.next.lock().get_or_insert_with(start).clone()
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[test]
    fn waiting_requests_share_a_scrape_but_not_one_that_has_begun() {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let (scrapes, (sender, late)) = (Arc::new(Scrapes::default()), std::sync::mpsc::channel());
        let (same, handle) = (Arc::clone(&scrapes), runtime.handle().clone());
        // Nobody waits for this request, as when its connection has gone.
        drop(scrapes.page(runtime.handle(), move || {
            sender.send(same.page(&handle, || Ok("second".into()))).unwrap();
            Ok("first".into())
        }));
        let waiting = (0..1000).map(|_| scrapes.page(runtime.handle(), || Ok("another".into())));
        for page in runtime.block_on(join_all(waiting)) {
            assert_eq!(page.unwrap(), "first");
        }
        assert_eq!(runtime.block_on(late.recv().unwrap()).unwrap(), "second");
    }
}
