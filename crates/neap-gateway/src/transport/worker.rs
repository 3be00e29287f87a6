//! The state that connections share: that of their loop, and the node's services.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use neap::ServerHandle;
use neap::executor::spawn_local;
use neap_engine::{About, Engine, Example};
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::addresses::AddressCounts;
use super::admission::Admission;
use super::permits::Permits;
use crate::auth::Auth;
use crate::backend::{BackendClient, Writers};
use crate::events::Events;
use crate::hub::Hub;
use crate::metrics::ClientMetrics;
use crate::model::ContactKey;
use crate::settings::{LiveSettings, Settings, SettingsCache};

/// How many posts may be on their way to other nodes. Further ones are refused.
pub(crate) const MAX_FORWARDS: usize = 1024;

/// What the clients of all loops share.
#[derive(Debug)]
pub(crate) struct Shared {
    /// The node's id, which an upgrade keeps.
    pub(crate) uid: Uuid,
    pub(crate) contact_key: ContactKey,
    /// The settings at the start. A reload changes only `live`.
    pub(crate) settings: Arc<Settings>,
    pub(crate) live: LiveSettings,
    pub(crate) auth: Auth,
    pub(crate) engine: Engine,
    pub(crate) backend: BackendClient,
    pub(crate) events: Events,
    pub(crate) writers: Writers,
    pub(crate) admission: Arc<Admission>,
    pub(crate) addresses: AddressCounts,
    pub(crate) server: ServerHandle,
    pub(crate) metrics: ClientMetrics,
    /// A permit for each post that may be on its way to another node.
    pub(crate) forwards: Semaphore,
    /// Whether publications from before the drain may still be on their way from Redis.
    pub(crate) awaits_flush: AtomicBool,
}

impl Shared {
    pub(super) fn example(&self, about: About) -> Example {
        Example { about: about.into_owned(), tracer: self.engine.tracer().clone() }
    }

    /// The example for a connection of which only the address is known.
    pub(super) fn example_at(&self, peer: Option<SocketAddr>) -> Example {
        self.example(About { address: peer.map(|it| it.ip().to_canonical()), ..About::default() })
    }
}

/// What the clients of one loop share.
#[derive(Debug)]
pub(super) struct Worker {
    pub(super) shared: Arc<Shared>,
    pub(super) hub: Rc<Hub>,
    pub(super) permits: Permits,
    pub(super) settings: RefCell<SettingsCache>,
}

thread_local! {
    /// A loop serves one gateway. The hub's task keeps its worker alive.
    static WORKER: RefCell<Weak<Worker>> = const { RefCell::new(Weak::new()) };
}

impl Worker {
    /// This loop's worker, which is made on first use.
    pub(super) fn local(shared: &Arc<Shared>) -> Rc<Self> {
        WORKER.with_borrow(Weak::upgrade).unwrap_or_else(|| {
            let (worker, task) = Self::new(shared);
            WORKER.set(Rc::downgrade(&worker));
            spawn_local(task);
            worker
        })
    }

    /// Returns the worker and its hub's delivery task, which the caller must run.
    pub(super) fn new(shared: &Arc<Shared>) -> (Rc<Self>, impl Future<Output = ()> + use<>) {
        let (hub, task) = Hub::new(
            &shared.engine,
            &shared.settings,
            &shared.metrics.deliveries,
            shared.contact_key,
        );
        let settings = shared.live.cache().into();
        let worker = Rc::new(Self {
            shared: Arc::clone(shared),
            hub,
            permits: Permits::default(),
            settings,
        });
        (Rc::clone(&worker), async move {
            let _alive = worker;
            task.await;
        })
    }
}
