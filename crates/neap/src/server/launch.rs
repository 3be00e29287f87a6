//! From the description of a server to one that accepts clients.

use std::sync::Arc;
use std::{io, thread};

use neap_executor::{Executor, ExecutorGroup};
use neap_reactor::Reactor;

use super::builder::{LoopHook, MakeListenerTable};
use super::{Listener, Server, ServerBuilder, StartError, acceptors};
use crate::drain::{Coordinator, SignalWatch, Status};
use crate::hand_over::{self, Exporter, MakeImports};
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
            listener_tables,
            limits,
            max_connections,
            config,
            on_signals,
            loop_hooks,
            hooks,
            mut hand_over,
            status,
        } = self;
        if listeners.is_empty() {
            return Err(StartError::NoListener);
        }
        let drain = status.config.get_or_init(|| config).drain;
        let admin = listeners.iter().find(|listener| listener.max_admin_connections.is_some());
        let admin_limits = admin.and_then(|listener| listener.limits).unwrap_or(limits);
        let max_admin: Vec<_> = listeners.iter().map(|it| it.max_admin_connections).collect();
        let bind = |listener: Listener| listener.bind(predecessor.as_mut());
        let listeners: Vec<_> = listeners.into_iter().map(bind).collect::<Result<_, _>>()?;
        let for_successors =
            hand_over.as_ref().map(|it| it.socket(predecessor.as_ref())).transpose()?;
        let addresses =
            listeners.iter().filter_map(|socket| socket.local_addr().ok()?.as_socket()).collect();
        let signals = on_signals.then(|| SignalWatch::start(handle.clone())).transpose()?;

        let workers = loops.build_group()?;
        let imports = hand_over.as_ref().map(|it| &it.imports);
        let meters =
            install_workers(&workers, &listener_tables, imports, limits, admin_limits, &status)?;
        run_loop_hooks(&workers, &loop_hooks)?;
        let acceptor = Reactor::builder().name("neap-accept").build()?;
        if let Some((predecessor, hand_over)) = predecessor.as_mut().zip(hand_over.as_mut()) {
            hand_over::take_over(predecessor, &mut *hand_over.estate, &workers, &status)
                .map_err(StartError::TakeOver)?;
        }
        let exporter = hand_over.map(|it| Exporter::new(it, &status, &acceptor, &workers, drain));
        let accept = {
            let (workers, status) = (workers.clone(), status.clone());
            let exporter = for_successors.zip(exporter);
            let listeners = listeners.into_iter().zip(max_admin).collect();
            move || acceptors::start(listeners, max_connections, exporter, &workers, &status)
        };
        acceptor.call(accept).wait().map_err(io::Error::other)??;

        status.meters.get_or_init(|| meters);
        status.enter(Phase::Serving);
        let coordinator =
            Coordinator { status, settings: drain, acceptor, workers: workers.clone(), hooks };
        thread::Builder::new().name("neap-drain".into()).spawn(|| coordinator.run())?;
        Ok(Server { handle, addresses, workers, _signals: signals })
    }
}

fn run_loop_hooks(workers: &ExecutorGroup, hooks: &[LoopHook]) -> io::Result<()> {
    for (executor, hook) in
        workers.iter().flat_map(|executor| hooks.iter().map(move |hook| (executor, hook.clone())))
    {
        let ran = executor.call(move || hook()).wait();
        ran.map_err(|error| {
            io::Error::other(format!("a hook of `on_loop_start` failed: {error}"))
        })?;
    }
    Ok(())
}

fn install_workers(
    workers: &ExecutorGroup,
    listener_tables: &[MakeListenerTable],
    imports: Option<&MakeImports>,
    limits: Limits,
    admin_limits: Limits,
    status: &Arc<Status>,
) -> io::Result<Vec<Meter>> {
    let install_on = |executor: &Executor| {
        let (listener_tables, imports, status) =
            (listener_tables.to_vec(), imports.cloned(), status.clone());
        let install = move || {
            let worker = Worker::install(status);
            listener_tables.iter().for_each(|make| worker.add(make(&worker, limits)));
            if let Some(make) = imports {
                worker
                    .set_imports([make(&worker, limits, false), make(&worker, admin_limits, true)]);
            }
            worker.counters.clone()
        };
        Ok(Meter::new(executor, executor.call(install).wait().map_err(io::Error::other)?))
    };
    workers.iter().map(install_on).collect()
}
