//! Tells the dashboard how a drain has ended.
//!
//! That is known only after the loops have stopped, and the API with them. So while a dashboard is
//! watching, the API's socket stays open, and a small server answers on it just before the exit.

use std::mem;
use std::net::TcpListener;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::{Duration, Instant};

use bytes::Bytes;
use neap::codec::http::{HttpServer, RequestPart};
use neap::codec::tls::TlsAcceptor;
use neap::{CloseReason, Context, DrainReport, Handler, HookOutcome, Phase, Server, ServerHandle};
use parking_lot::Mutex;
use serde_json::json;
use uuid::Uuid;

use super::key;
use super::reply::{JSON, Whole, to_json};
use crate::settings::Settings;

/// The longest that the exit waits for the dashboards to ask.
const WAIT: Duration = Duration::from_millis(500);

/// Tells the dashboard which process a status or an outcome is from. It is random, since in a
/// container every process has the same id.
pub(super) fn instance() -> u32 {
    static INSTANCE: LazyLock<u32> = LazyLock::new(|| Uuid::new_v4().as_fields().0);
    *INSTANCE
}

#[derive(Debug, Default)]
pub(crate) struct Outcome {
    listener: Mutex<Option<ApiListener>>,
    watchers: AtomicUsize,
}

#[derive(Debug)]
struct ApiListener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    settings: Arc<Settings>,
}

/// Counts a dashboard that is watching. One that stays until the loops stop is counted for good.
pub(super) struct Watcher(Arc<Outcome>, ServerHandle);

impl Drop for Watcher {
    fn drop(&mut self) {
        if self.1.progress().phase < Phase::StopLoops {
            self.0.watchers.fetch_sub(1, SeqCst);
        }
    }
}

impl Outcome {
    /// Keeps a copy of the API's socket. The returned future closes it with the API, if nobody watches.
    pub(crate) fn keep(
        self: Arc<Self>,
        socket: TcpListener,
        tls: Option<TlsAcceptor>,
        settings: Arc<Settings>,
        server: ServerHandle,
    ) -> impl Future<Output = ()> {
        *self.listener.lock() = Some(ApiListener { socket, tls, settings });
        async move {
            server.reached(Phase::StopLoops).await;
            if self.watchers.load(SeqCst) == 0 {
                self.listener.lock().take();
            }
        }
    }

    pub(super) fn watch(self: &Arc<Self>, server: &ServerHandle) -> Watcher {
        self.watchers.fetch_add(1, SeqCst);
        Watcher(Arc::clone(self), server.clone())
    }

    /// Answers the dashboards that have watched. The process must exit afterwards.
    pub(crate) fn tell(&self, report: &DrainReport) {
        let watchers = self.watchers.load(SeqCst);
        // After a hand-over, the socket's requests are for the successor.
        let is_wanted = watchers > 0 && report.totals.handed_over.is_none();
        let listener = self.listener.lock().take().filter(|_| is_wanted);
        let Some(ApiListener { socket, tls, settings }) = listener else {
            return;
        };
        let body = json!({ "instance": instance(), "is_clean": report.is_clean(), "failures": failures(report) });
        let (told, tellings) = mpsc::channel();
        let teller = Teller { settings, body: to_json(&body).into(), told, has_told: false };
        let pipeline =
            move || (tls.as_ref().map(TlsAcceptor::accept), HttpServer::new(), teller.clone());
        let Ok(server) = Server::builder().threads(1).listen(socket, pipeline).start() else {
            return;
        };
        let end = Instant::now() + WAIT;
        _ = (0..watchers)
            .try_for_each(|_| tellings.recv_timeout(end.saturating_duration_since(Instant::now())));
        // Stopping it would only delay the exit.
        mem::forget(server);
    }
}

fn failures(report: &DrainReport) -> Vec<String> {
    let hooks = report.hooks.iter().filter_map(|hook| {
        let cause = match &hook.outcome {
            HookOutcome::Finished => return None,
            HookOutcome::Failed(cause) => cause,
            HookOutcome::TimedOut => "the time ran out",
            HookOutcome::Skipped => "it was skipped, since the deadline had passed",
            _ => "it panicked",
        };
        Some(format!("{}: {cause}", hook.name))
    });
    let loops = (!report.loops.is_clean()).then(|| "a loop did not stop cleanly".to_owned());
    let work = report.unfinished_work;
    let work = (work > 0 && !report.hurried)
        .then(|| format!("the time ran out before {work} pieces of work had finished"));
    hooks.chain(loops).chain(work).collect()
}

#[derive(Clone)]
struct Teller {
    settings: Arc<Settings>,
    body: Bytes,
    told: mpsc::Sender<()>,
    has_told: bool,
}

impl Handler for Teller {
    type Stage = HttpServer;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, part: RequestPart) -> neap::Result {
        let RequestPart::Head(request) = part else { return Ok(()) };
        self.has_told =
            request.path() == "/dashboard/outcome" && key::is_presented(&self.settings, &request);
        let reply = match self.has_told {
            true => Whole::new(200, JSON, self.body.clone()),
            false => Whole::text(503, "the node has stopped\n"),
        };
        cx.write(reply.closing().into_response())
    }

    fn closed(&mut self, _: &mut Context<Self>, _: &CloseReason) {
        if self.has_told {
            _ = self.told.send(());
        }
    }
}
