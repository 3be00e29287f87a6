//! The way to the stores from any thread.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::time::Instant;

use crate::call_stats::Counters;
use crate::gate::Gate;
use crate::hand_over::Lifecycle;
use crate::{
    CallStats, ChannelStore, ClusterBus, ENGINE_TIMEOUT, Fanout, Feed, Item, Notice, Position,
    Publish, Queue, Recovery, Result, StatusStore, Stores, Subscribed, Tracer, Traffic, UserStore,
};

/// Calls the stores on the caller's own thread, and counts the calls.
///
/// It holds calls back until it is [started](Self::start) and during a hand-over's pause, and
/// refuses them once it has stopped or handed over.
#[derive(Debug, Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) stores: Stores,
    pub(crate) lifecycle: Arc<dyn Lifecycle>,
    pub(crate) fanout: Arc<Fanout>,
    pub(crate) gate: Gate,
    counters: Counters,
}

impl Engine {
    pub(crate) fn new<S>(store: Arc<S>, fanout: Arc<Fanout>) -> Self
    where
        S: ChannelStore + UserStore + StatusStore + ClusterBus + Lifecycle + 'static,
    {
        let stores = Stores {
            channels: store.clone(),
            users: store.clone(),
            status: store.clone(),
            cluster: store.clone(),
        };
        let (gate, counters) = Default::default();
        Self(Arc::new(Shared { stores, lifecycle: store, fanout, gate, counters }))
    }

    /// Makes one call to a store, as in `engine.call(|it| it.channels.presence_stats("news"))`.
    pub async fn call<'a, T>(
        &'a self,
        call: impl FnOnce(&'a Stores) -> BoxFuture<'a, Result<T>>,
    ) -> Result<T> {
        let Shared { stores, gate, counters, .. } = &*self.0;
        let began = Instant::now();
        let result = match gate.enter(began + ENGINE_TIMEOUT).await {
            Ok(_in_flight) => call(stores).await,
            Err(error) => Err(error),
        };
        counters.count_call(began.elapsed(), result.as_ref().is_err_and(|it| it.temporary));
        result
    }

    /// Makes a call that has no result, such as a `leave`. It neither waits nor fails.
    pub fn notify(&self, call: impl FnOnce(&Stores) + Send + 'static) {
        self.0.gate.run_or_defer(&self.0.stores, call);
    }

    /// Calls [`ChannelStore::publish`], and counts the publication.
    pub async fn publish(&self, channel: Arc<str>, publish: Publish) -> Result<Option<Position>> {
        let position = self.call(|it| it.channels.publish(Arc::clone(&channel), publish)).await?;
        self.0.counters.count_publication();
        self.traffic().add(&channel, [1, 0, 0]);
        Ok(position)
    }

    /// Makes the queue through which one loop gets what concerns its connections.
    pub fn add_feed(&self) -> (Feed, Queue) {
        self.0.fanout.add_feed()
    }

    /// Routes `channel` to `feed`, and calls [`ChannelStore::subscribe`].
    ///
    /// The future must not be polled after the [`unsubscribe`](Self::unsubscribe) that undoes it.
    pub async fn subscribe(
        &self,
        channel: &Arc<str>,
        feed: &Feed,
        recovery: Option<Recovery>,
    ) -> Result<Subscribed> {
        let route = || self.0.fanout.add(Arc::clone(channel), feed.id);
        self.call(|it| it.channels.subscribe(route(), recovery)).await
    }

    /// Removes the route from `channel` to `feed`. Call it once the loop has no subscriber of the
    /// channel left.
    pub fn unsubscribe(&self, channel: Arc<str>, feed: &Feed) {
        let (fanout, feed) = (Arc::clone(&self.0.fanout), feed.id);
        self.notify(move |stores| {
            if fanout.remove(&channel, feed) {
                stores.channels.unsubscribe(&channel);
            }
        });
    }

    #[inline]
    pub fn tracer(&self) -> &Tracer {
        &self.0.fanout.tracer
    }

    pub fn traffic(&self) -> &Traffic {
        &self.0.fanout.traffic
    }

    pub fn is_reachable(&self) -> bool {
        self.0.stores.cluster.is_reachable()
    }

    /// See [`StatusStore::report_ready`].
    pub async fn report_ready(&self) {
        self.0.stores.status.report_ready().await;
    }

    /// Tells every connection of this node that has logged in.
    pub fn send_notice(&self, notice: Notice) {
        self.0.fanout.push_to_all(Item::Notice(notice));
    }

    /// While it is false, a login need not ask for its user's standing. An engine that has not started
    /// may have yet to learn of its predecessor's denials.
    pub fn may_have_denials(&self) -> bool {
        !self.0.gate.is_open() || self.0.stores.users.may_have_denials()
    }

    pub fn stats(&self) -> CallStats {
        CallStats { pending: self.0.gate.in_flight(), ..self.0.counters.sum() }
    }
}
