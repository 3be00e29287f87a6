//! From the description of a server to one that accepts clients.

use std::sync::Arc;
use std::{io, thread};

use neap_executor::{Executor, ExecutorGroup};
use neap_reactor::Reactor;

use super::builder::MakeEntrance;
use super::{Listener, Server, ServerBuilder, StartError, acceptors};
use crate::drain::{Conductor, SignalWatch, Status};
use crate::hand_over::{self, Giver, MakeArrivals};
use crate::stats::Meter;
use crate::worker::Worker;
use crate::{Limits, Phase, Predecessor, Result};

impl ServerBuilder {
    pub(super) fn launch(
        self,
        predecessor: &mut Option<Predecessor>,
    ) -> Result<Server, StartError> {
        let handle = self.handle();
        let Self {
            loops,
            listeners,
            entrances,
            limits,
            max_connections,
            drain,
            on_signals,
            hooks,
            mut hand_over,
            status,
        } = self;
        if listeners.is_empty() {
            return Err(StartError::NoListener);
        }
        let bind = |listener: Listener| listener.bind(predecessor.as_mut());
        let listeners: Vec<_> = listeners.into_iter().map(bind).collect::<Result<_, _>>()?;
        let for_successors =
            hand_over.as_ref().map(|it| it.socket(predecessor.as_ref())).transpose()?;
        let addresses =
            listeners.iter().filter_map(|socket| socket.local_addr().ok()?.as_socket()).collect();
        let signals = on_signals.then(|| SignalWatch::start(handle.clone())).transpose()?;

        let workers = loops.build_group()?;
        let arrivals = hand_over.as_ref().map(|it| &it.arrivals);
        let meters = install_workers(&workers, &entrances, arrivals, limits, &status)?;
        let acceptor = Reactor::builder().name("neap-accept").build()?;
        if let Some((predecessor, hand_over)) = predecessor.as_mut().zip(hand_over.as_mut()) {
            hand_over::take_over(predecessor, &mut *hand_over.estate, &workers, &status)
                .map_err(StartError::TakeOver)?;
        }
        let giver = hand_over.map(|it| Giver::new(it, &status, &acceptor, &workers, drain));
        let accept = {
            let (workers, status) = (workers.clone(), status.clone());
            let giver = for_successors.zip(giver);
            move || acceptors::start(listeners, max_connections, giver, &workers, &status)
        };
        acceptor.call(accept).wait().map_err(io::Error::other)??;

        status.meters.get_or_init(|| meters);
        status.enter(Phase::Serving);
        let conductor =
            Conductor { status, settings: drain, acceptor, workers: workers.clone(), hooks };
        thread::Builder::new().name("neap-drain".into()).spawn(|| conductor.run())?;
        Ok(Server { handle, addresses, workers, _signals: signals })
    }
}

fn install_workers(
    workers: &ExecutorGroup,
    entrances: &[MakeEntrance],
    arrivals: Option<&MakeArrivals>,
    limits: Limits,
    status: &Arc<Status>,
) -> io::Result<Vec<Meter>> {
    let install_on = |executor: &Executor| {
        let (entrances, arrivals, status) = (entrances.to_vec(), arrivals.cloned(), status.clone());
        let install = move || {
            let worker = Worker::install(status);
            entrances.iter().for_each(|make| worker.add(make(&worker, limits)));
            arrivals.into_iter().for_each(|make| worker.expect(make(&worker, limits)));
            worker.counters.clone()
        };
        Ok(Meter::new(executor, executor.call(install).wait().map_err(io::Error::other)?))
    };
    workers.iter().map(install_on).collect()
}
