//! A node whose parts run only when they are told to.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use futures::FutureExt;
use futures::future::LocalBoxFuture;
use neap::{MemoryChannel, Raw, Server};
use neap_engine::memory::MemoryStore;
use neap_engine::{Item, Publish, Queue};
use neap_protocol::Publication;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use super::model::{Model, number};
use super::{SETTINGS, all_channels};
use crate::auth::Auth;
use crate::backend::{
    Approval, Backend, BackendClient, Call, ConnectRequest, Credentials, Failure, Grant,
    PublishRequest, RpcRequest, SubscribeRequest,
};
use crate::channel::Channel;
use crate::events::Events;
use crate::model::ContactKey;
use crate::settings::{LiveSettings, Settings};
use crate::transport::Admission;
use crate::transport::handshake::{PendingClient, TcpHandshake};
use crate::transport::worker::{Shared, Worker};

pub(super) const LOOPS: usize = 2;

pub(super) type Socket = MemoryChannel<(Raw, TcpHandshake)>;

type Task = LocalBoxFuture<'static, ()>;

pub(super) struct SimulatedNode {
    shared: Arc<Shared>,
    pub(super) backend: Arc<FlakyBackend>,
    loops: [(Rc<Worker>, Task); LOOPS],
    /// Receives every channel's items straight from the engine.
    observer: Queue,
    publishers: Vec<Task>,
    runtime: &'static Runtime,
}

thread_local! {
    /// The runtime stays entered, so that the engine and its callers read its paused clock.
    static RUNTIME: &'static Runtime = {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let runtime: &Runtime = Box::leak(Box::new(runtime));
        std::mem::forget(runtime.enter());
        runtime
    };
}

/// Polls `task` once, and returns whether it has finished.
fn poll(task: &mut Task) -> bool {
    task.poll_unpin(&mut Context::from_waker(Waker::noop())).is_ready()
}

impl SimulatedNode {
    pub(super) fn new(seed: u64) -> Self {
        let (runtime, settings) = (RUNTIME.with(|runtime| *runtime), Settings::for_test(SETTINGS));
        let backend = Arc::new(FlakyBackend {
            rng: Mutex::new(Rng::with_seed(seed)),
            is_down: AtomicBool::new(false),
            executed: Mutex::default(),
        });
        let backends = [Arc::clone(&backend) as _];
        let backend_client =
            BackendClient::new(backends, settings.backend.timeout, 2, runtime.handle().clone());
        let store = MemoryStore::new(
            Default::default(),
            1 << 30,
            Default::default(),
            runtime.handle().clone(),
        );
        let engine = store.engine();
        engine.start(None).now_or_never().unwrap().unwrap();
        let shared = Arc::new(Shared {
            writers: Default::default(),
            uid: Default::default(),
            auth: Auth::new(&settings.auth, runtime.handle().clone()).unwrap(),
            engine,
            events: Events::start(
                Default::default(),
                backend_client.event_sink(settings.events_timeout()),
                runtime.handle(),
            ),
            backend: backend_client,
            admission: Admission::new(&settings),
            server: Server::builder().handle(),
            metrics: Default::default(),
            forwards: tokio::sync::Semaphore::new(1),
            awaits_flush: false.into(),
            contact_key: ContactKey::random(),
            addresses: Default::default(),
            live: LiveSettings::new(settings.clone().into()),
            settings: settings.into(),
        });

        let (feed, observer) = shared.engine.add_feed();
        for channel in all_channels() {
            shared.engine.subscribe(&channel.into(), &feed, None).now_or_never().unwrap().unwrap();
        }
        let loops = [(); LOOPS]
            .map(|()| Worker::new(&shared))
            .map(|(worker, task)| (worker, task.boxed_local()));
        Self { shared, backend, loops, observer, publishers: Vec::new(), runtime }
    }

    pub(super) fn accept(&self, index: usize) -> Socket {
        MemoryChannel::new((
            Raw,
            TcpHandshake(PendingClient::new(Rc::clone(&self.loops[index].0), 0)),
        ))
    }

    pub(super) fn worker(&self, index: usize) -> Rc<Worker> {
        Rc::clone(&self.loops[index].0)
    }

    /// Queues a publication as the API would make it.
    pub(super) fn publish(&mut self, channel: &str, data: Bytes) {
        let history = Channel::resolve(channel, &self.shared.settings).unwrap().retention();
        let publication = Publication::default().data(data);
        let publish = Publish { publication, history, ..Publish::default() };
        let (engine, channel) = (self.shared.engine.clone(), channel.into());
        self.publishers.push(Box::pin(async move { drop(engine.publish(channel, publish).await) }));
    }

    /// Makes the engine hold calls back, as in a hand-over's pause, or lets them through again.
    pub(super) fn stall_engine(&self, is_stalled: bool) {
        if is_stalled {
            self.shared.engine.pause().now_or_never();
        } else {
            self.shared.engine.cancel_hand_over();
        }
    }

    pub(super) fn run_publishers(&mut self) {
        self.publishers.retain_mut(|publisher| !poll(publisher));
    }

    /// Tells the model of all that has been published.
    pub(super) fn observe(&mut self, model: &mut Model) {
        while let Some(item) = self.observer.try_next() {
            if let Item::Publication(channel, epoch, publication, _) = item {
                model.published(&channel, &epoch.unwrap().to_string(), &publication);
            }
        }
    }

    pub(super) fn run_loop(&mut self, index: usize) {
        poll(&mut self.loops[index].1);
    }

    /// Advances the clock. Only the backend runs meanwhile.
    pub(super) fn advance(&self, time: Duration) {
        self.runtime.block_on(tokio::time::sleep(time));
    }
}

/// A backend that answers after a random delay, and fails or hangs in an outage.
pub(super) struct FlakyBackend {
    rng: Mutex<Rng>,
    is_down: AtomicBool,
    executed: Mutex<BTreeSet<u32>>,
}

impl FlakyBackend {
    pub(super) fn set_outage(&self, is_down: bool) {
        self.is_down.store(is_down, Relaxed);
    }

    /// The numbers of the RPCs that reached it.
    pub(super) fn executed(&self) -> BTreeSet<u32> {
        self.executed.lock().clone()
    }

    async fn answer<T>(&self, result: T) -> Result<T, Failure> {
        let delay = self.rng.lock().u64(..30);
        tokio::time::sleep(Duration::from_millis(delay)).await;
        match self.is_down.load(Relaxed) {
            true if delay < 5 => std::future::pending().await,
            true => Err("it is down".into()),
            false => Ok(result),
        }
    }
}

impl Backend for FlakyBackend {
    fn calls(&self) -> Vec<Call> {
        vec![Call::Connect, Call::Subscribe, Call::Publish, Call::Rpc]
    }

    async fn connect(&self, request: ConnectRequest) -> Result<Option<Credentials>, Failure> {
        self.answer(Some(Credentials::new(request.name))).await
    }

    async fn subscribe(&self, _: SubscribeRequest) -> Result<Grant, Failure> {
        self.answer(Grant::default()).await
    }

    async fn publish(&self, _: PublishRequest) -> Result<Approval, Failure> {
        self.answer(Approval::default()).await
    }

    async fn rpc(&self, request: RpcRequest) -> Result<Bytes, Failure> {
        assert!(self.executed.lock().insert(number(&request.data)), "an RPC ran twice");
        self.answer(request.data).await
    }
}
