//! Takes API methods from queues.

mod batch;
mod member;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub(crate) use batch::ConsumerStats;
use batch::Runner;
use member::Member;

use crate::methods;
use crate::settings::{self, Topic};

/// Time enough for a message that is under way, and then for its acknowledgement.
pub(crate) const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

/// One entry of `[[consumers]]`. It can be stopped and started again.
#[derive(Debug)]
pub(crate) struct Consumer {
    pub(crate) topic: Topic,
    pub(crate) group: String,
    member: Arc<Member>,
    runtime: Handle,
    running: Mutex<Option<Running>>,
    /// A drain may come before the start.
    has_ended: AtomicBool,
}

#[derive(Debug)]
struct Running {
    stop: watch::Sender<bool>,
    task: JoinHandle<anyhow::Result<()>>,
}

impl Consumer {
    pub(crate) fn new(
        consumer: &settings::Consumer,
        methods: methods::Context,
        runtime: Handle,
    ) -> Self {
        let settings::Consumer { from, group, .. } = consumer;
        let queue = methods.settings.load().queue_of(from);
        let runner = Runner::new(from, group, methods);
        let member = Arc::new(Member { queue, subscription: consumer.into(), runner });
        Self {
            topic: from.clone(),
            group: group.clone(),
            member,
            runtime,
            running: Mutex::default(),
            has_ended: false.into(),
        }
    }

    /// It joins its group in the background, so a queue that is down holds nothing up.
    pub(crate) fn start(&self) {
        self.running.lock().get_or_insert_with(|| {
            let (stop, stopping) = watch::channel(self.has_ended.load(SeqCst));
            Running { stop, task: self.runtime.spawn(Arc::clone(&self.member).run(stopping)) }
        });
    }

    /// Has it finish the messages that it has begun, acknowledge them, and leave its group.
    pub(crate) fn begin_stop(&self) {
        self.running.lock().as_ref().inspect(|running| _ = running.stop.send_replace(true));
    }

    /// Does the same for good.
    pub(crate) fn end(&self) {
        self.has_ended.store(true, SeqCst);
        self.begin_stop();
    }

    /// Stops it, and blocks until it is done. After `timeout`, the consumer is cut off.
    pub(crate) fn stop(&self, timeout: Duration) -> anyhow::Result<()> {
        self.begin_stop();
        let Some(Running { mut task, .. }) = self.running.lock().take() else { return Ok(()) };
        let ended = self.runtime.block_on(async { tokio::time::timeout(timeout, &mut task).await });
        task.abort();
        ended.map_err(|_| {
            anyhow::anyhow!("it did not leave its group in time, so messages may come again")
        })??
    }

    pub(crate) fn stats(&self) -> ConsumerStats {
        self.member.runner.stats.lock().clone()
    }
}
