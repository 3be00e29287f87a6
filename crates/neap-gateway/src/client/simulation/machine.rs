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
use neap_protocol::Publication;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use super::model::{Model, number};
use super::{SETTINGS, all_channels};
use crate::auth::Auth;
use crate::backend::{
    Approval, Backend, BackendLink, Call, ConnectRequest, Credentials, Failure, Grant,
    PublishRequest, RpcRequest, SubscribeRequest,
};
use crate::channel::Channel;
use crate::client::front_door::{TcpDoor, Visitor};
use crate::client::hub::Hub;
use crate::client::{Admission, Certificates};
use crate::engine::{Fanout, Feed, Item, Link, MemoryEngine, Publish, Queue};
use crate::events::Events;
use crate::node::Node;
use crate::settings::Settings;

pub(super) const LOOPS: usize = 2;

pub(super) type Socket = MemoryChannel<(Raw, TcpDoor)>;

type Task = LocalBoxFuture<'static, ()>;

pub(super) struct Machine {
    node: Arc<Node>,
    pub(super) backend: Arc<FlakyBackend>,
    engine: Task,
    loops: [(Rc<Hub>, Task); LOOPS],
    /// Hears every channel, straight from the engine.
    witness: Queue,
    publishers: Vec<Task>,
    side: &'static Runtime,
}

thread_local! {
    /// It stays entered, so that the engine and its callers read its paused clock.
    static SIDE: &'static Runtime = {
        let side = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let side: &Runtime = Box::leak(Box::new(side));
        std::mem::forget(side.enter());
        side
    };
}

/// Whether it has finished.
fn poll(task: &mut Task) -> bool {
    task.poll_unpin(&mut Context::from_waker(Waker::noop())).is_ready()
}

impl Machine {
    pub(super) fn new(seed: u64) -> Self {
        let (side, settings) = (SIDE.with(|side| *side), Settings::for_test(SETTINGS));
        let backend = Arc::new(FlakyBackend {
            rng: Mutex::new(Rng::with_seed(seed)),
            is_out: AtomicBool::new(false),
            executed: Mutex::default(),
        });
        let backends = [Arc::clone(&backend) as _];
        let link = BackendLink::new(backends, settings.backend.timeout, 2, side.handle().clone());
        let (engine, requests) = Link::new();
        let node = Arc::new(Node {
            auth: Auth::new(&settings.auth, side.handle().clone()).unwrap(),
            uid: Default::default(),
            engine,
            redis: None,
            events: Events::start(Default::default(), &link, side.handle()),
            backend: link,
            admission: Admission::new(&settings),
            certificates: Certificates::load(&settings).unwrap(),
            server: Server::builder().handle(),
            api_address: settings.api.address,
            succession: crate::upgrade::Succession::new(Err(String::new())),
            metrics: Default::default(),
            settings,
        });

        let mut engine: Task = Box::pin(async {
            let fanout = Rc::<Fanout>::default();
            requests.serve(&MemoryEngine::new(Rc::clone(&fanout), "node", 1 << 30), &fanout).await;
        });
        let (feed, witness) = Feed::new();
        node.engine.register(&feed);
        for channel in all_channels() {
            node.engine.subscribe(&channel.into(), &feed, None, || true).now_or_never();
        }
        poll(&mut engine);
        let loops =
            [(); LOOPS].map(|()| Hub::new(&node)).map(|(hub, pump)| (hub, pump.boxed_local()));
        Self { node, backend, engine, loops, witness, publishers: Vec::new(), side }
    }

    pub(super) fn accept(&self, index: usize) -> Socket {
        MemoryChannel::new((Raw, TcpDoor(Visitor::new(Rc::clone(&self.loops[index].0), 0))))
    }

    pub(super) fn hub(&self, index: usize) -> Rc<Hub> {
        Rc::clone(&self.loops[index].0)
    }

    /// As the API does.
    pub(super) fn publish(&mut self, channel: &str, data: Bytes) {
        let history = Channel::resolve(channel, &self.node.settings).unwrap().retention();
        let publication = Publication::default().data(data);
        let publish = Publish { publication, history, ..Publish::default() };
        let (engine, channel) = (self.node.engine.clone(), channel.into());
        self.publishers.push(Box::pin(async move { drop(engine.publish(channel, publish).await) }));
    }

    pub(super) fn run_engine(&mut self, model: &mut Model) {
        self.publishers.retain_mut(|publisher| !poll(publisher));
        poll(&mut self.engine);
        while let Some(item) = self.witness.try_next() {
            if let Item::Publication(channel, epoch, publication) = item {
                model.published(&channel, &epoch.unwrap().to_string(), &publication);
            }
        }
    }

    pub(super) fn run_loop(&mut self, index: usize) {
        poll(&mut self.loops[index].1);
    }

    /// Only the backend works meanwhile.
    pub(super) fn pass(&self, time: Duration) {
        self.side.block_on(tokio::time::sleep(time));
    }
}

/// Takes its time, and in an outage fails or hangs.
pub(super) struct FlakyBackend {
    rng: Mutex<Rng>,
    is_out: AtomicBool,
    executed: Mutex<BTreeSet<u32>>,
}

impl FlakyBackend {
    pub(super) fn set_outage(&self, is_out: bool) {
        self.is_out.store(is_out, Relaxed);
    }

    /// The numbers of the RPCs that reached it.
    pub(super) fn executed(&self) -> BTreeSet<u32> {
        self.executed.lock().clone()
    }

    async fn answer<T>(&self, result: T) -> Result<T, Failure> {
        let delay = self.rng.lock().u64(..30);
        tokio::time::sleep(Duration::from_millis(delay)).await;
        match self.is_out.load(Relaxed) {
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
