use std::io;
use std::sync::Arc;

use crate::drain::{self, Status};
use crate::stats::Meter;
use crate::{DrainReport, DrainSettings, LoopStats, Phase, Progress, ShedReport};

/// Starts and watches a server's drain, from any thread. It does not keep the server running.
#[derive(Debug, Clone)]
pub struct ServerHandle {
    pub(super) status: Arc<Status>,
}

impl ServerHandle {
    /// Starts the drain, without waiting for it. False if it had been started already.
    pub fn drain(&self) -> bool {
        self.status.request(None)
    }

    /// Like [`drain`](Self::drain), with other settings than those that the server was built with.
    pub fn drain_with(&self, settings: DrainSettings) -> bool {
        self.status.request(Some(settings))
    }

    /// Starts the drain if need be, and skips its waiting and pacing: every connection gets its
    /// notice and is aborted at once. The loops still stop in order, and the stop hooks still run.
    pub fn hurry(&self) {
        self.status.hurry();
    }

    /// Drains connections, chosen at random, until only `to` are left. The server stays ready and
    /// goes on accepting, so this evens out servers after a rolling deploy.
    ///
    /// Each gets [`Handler::drain`](crate::Handler::drain) at the drain's rate, and is aborted if it
    /// outlasts the grace period, or stays busy for the drain's whole deadline. Clients that come back
    /// within the longer of the drain's `grace` and `settle` are made up for, but it never moves more than were open at its
    /// start.
    ///
    /// A later call takes the place of this one. Dropping the future leaves the work running.
    pub fn shed(&self, to: usize) -> impl Future<Output = ShedReport> + Send + Unpin + use<> {
        drain::shed(&self.status, to)
    }

    /// What to tell a load balancer: true from the start until a drain is asked for.
    pub fn is_ready(&self) -> bool {
        self.status.is_ready()
    }

    /// The phase and the counts at this moment.
    pub fn progress(&self) -> Progress {
        self.status.progress()
    }

    /// The counters of each worker loop. Reading them neither waits for a loop nor wakes it.
    pub fn stats(&self) -> Vec<LoopStats> {
        self.status.meters.get().into_iter().flatten().map(Meter::read).collect()
    }

    /// Has each worker loop replace its selector, as it does by itself when one spins. No
    /// connection notices. The future gives the outcome; dropping it leaves the work running.
    pub fn rebuild_selectors(&self) -> impl Future<Output = io::Result<()>> + Send + use<> {
        let reactors = self.status.meters.get().into_iter().flatten().filter_map(Meter::reactor);
        let rebuilds: Vec<_> = reactors.map(|reactor| reactor.rebuild()).collect();
        async move {
            for rebuild in rebuilds {
                rebuild.await.map_err(io::Error::other)??;
            }
            Ok(())
        }
    }

    /// Resolves once the server is in `phase` or beyond it.
    pub fn reached(&self, phase: Phase) -> impl Future<Output = ()> + Send + Unpin + use<> {
        self.status.reached(phase)
    }

    /// Resolves when the drain is over. For a server that never started, it never does.
    pub fn closed(&self) -> impl Future<Output = DrainReport> + Send + use<> {
        let status = self.status.clone();
        async move {
            status.reached(Phase::Stopped).await;
            status.wait_for_report()
        }
    }
}
