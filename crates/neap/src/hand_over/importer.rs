//! The successor's side, from `Ready` to the commit.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use neap_channel::driver::{Exported, ImportScope, Imported};
use neap_executor::{ExecutorGroup, Task};
use socket2::Socket;

use super::connections::Decoder;
use super::exporter::execute_when_free;
use super::link::Link;
use super::wire::{self, Message};
use super::workload::Workload;
use super::{Estate, HandOverError, MakeImports, Outcome, Parcel, Predecessor};
use crate::drain::Status;
use crate::worker::{Drainable, Table, Worker};
use crate::{CloseReason, Pipeline, Result};

/// How long a loop that has started its connections waits for one that is stuck, in addition
/// to [`Workload::import_time`].
const OTHER_LOOPS_TIMEOUT: Duration = Duration::from_secs(10);

/// One loop's connections from the predecessor.
pub(crate) trait Imports {
    /// Builds a connection's pipeline without touching its socket.
    fn stage(&self, exported: Exported, socket: Socket) -> Result;

    /// Starts all staged connections, and leaves them frozen.
    fn open(&self);

    fn table(&self) -> Rc<dyn Drainable>;
}

struct Staged<P: Pipeline, F> {
    import: Arc<F>,
    table: Rc<Table<P>>,
    waiting: RefCell<Vec<StagedConnection<P>>>,
}

struct StagedConnection<P: Pipeline> {
    imported: Imported<P>,
    socket: Socket,
    time_left: Option<Duration>,
}

pub(super) fn imports<P: Pipeline>(
    import: impl Fn(&[u8]) -> Result<P> + Send + Sync + 'static,
) -> MakeImports {
    let import = Arc::new(import);
    Arc::new(move |worker, limits, is_admin| {
        let table = Table::for_listener(worker, limits, is_admin);
        Rc::new(Staged { import: import.clone(), table, waiting: RefCell::default() })
    })
}

impl<P: Pipeline, F: Fn(&[u8]) -> Result<P>> Imports for Staged<P, F> {
    fn stage(&self, exported: Exported, socket: Socket) -> Result {
        let time_left = exported.time_left;
        let imported = Imported::new((self.import)(&exported.handler)?, exported)?;
        self.waiting.borrow_mut().push(StagedConnection { imported, socket, time_left });
        Ok(())
    }

    fn open(&self) {
        let worker = Worker::current();
        for StagedConnection { imported, socket, time_left } in self.waiting.take() {
            let channel = |host, key| {
                let mut channel = imported.into_channel(host, key);
                channel.set_frozen(true);
                channel
            };
            let insert = || self.table.insert(socket, self.table.count_connection(), channel);
            // If it fails it drops the handler, whose panic must not cost the others their start.
            match catch_unwind(AssertUnwindSafe(insert)) {
                Ok(Ok(key)) => self.table.keep_age(key, time_left),
                Ok(Err(error)) => worker.log.closed(None, &CloseReason::Io(error)),
                Err(_) => {}
            }
        }
    }

    fn table(&self) -> Rc<dyn Drainable> {
        self.table.clone()
    }
}

/// Returns once the predecessor has committed, and its connections are served here.
pub(crate) fn take_over(
    predecessor: &mut Predecessor,
    estate: &mut dyn Estate,
    workers: &ExecutorGroup,
    status: &Status,
) -> Outcome {
    let link = &mut predecessor.link;
    let workload = stage_all(link, estate, workers).map_err(|error| link.explain(error))?;
    if status.is_draining() {
        return Err(HandOverError::State("the new server has been told to stop".into()));
    }
    // From here on only the predecessor decides, however long that takes.
    link.timeout = Duration::MAX;
    link.send(Message::Imported(()), &[]).map_err(|error| link.explain(error))?;
    link.expect(Message::Commit(()))?;
    open_all(workers, OTHER_LOOPS_TIMEOUT + workload.import_time());
    Ok(())
}

/// Has every loop start its connections, and blocks each until all have. A loop that ran earlier
/// could broadcast to a group that the other loops' connections have not joined again.
fn open_all(workers: &ExecutorGroup, timeout: Duration) {
    // Nothing is sent on these channels. Dropping the sender is the signal, so that a loop that
    // panics or has stopped gives it too.
    let (opening, all_open) = mpsc::channel::<()>();
    let (scope, mut holds) = (ImportScope::default(), Vec::new());
    for executor in workers {
        let ((hold, released), opening, scope) =
            (mpsc::channel::<()>(), opening.clone(), scope.clone());
        holds.push(hold);
        let open = move || {
            let imports = Worker::current().imports();
            scope.enter(|| imports.iter().for_each(|imports| imports.open()));
            drop((scope, opening));
            if released.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
                tracing::warn!("another loop is stuck in its import, and may miss broadcasts");
            }
            imports.iter().for_each(|imports| imports.table().set_frozen(false));
        };
        // There is no way back after the commit, so the other loops serve without this one.
        if let Err(cause) = execute_when_free(executor, open) {
            tracing::error!(%cause, "a loop has failed, and its inherited connections are lost");
        }
    }
    drop((scope, opening));
    _ = all_open.recv();
}

fn stage_all(
    link: &mut Link,
    estate: &mut dyn Estate,
    workers: &ExecutorGroup,
) -> Outcome<Workload> {
    link.send(Message::Ready(()), &[])?;
    let mut staging: Vec<Task<Result>> = Vec::new();
    let (mut rest, mut decoder) = (None, Decoder::default());
    let mut workload = Workload::default();
    loop {
        match link.receive()? {
            (Message::Rest(parcel), mut descriptors) => {
                rest = Some(Parcel::unpack(parcel, &mut descriptors)?);
            }
            (Message::Block(block), _) => decoder.add(block),
            (Message::Connections(batch), sockets) if batch.list.len() == sockets.len() => {
                let (is_admin, list) = (batch.is_admin, decoder.decode(batch)?);
                workload = workload + list.iter().map(Workload::of_connection).sum();
                staging.push(workers.next().call(move || {
                    let imports = &Worker::current().imports()[usize::from(is_admin)];
                    let mut each = list.into_iter().zip(sockets);
                    each.try_for_each(|(state, socket)| imports.stage(state, socket.into()))
                }));
            }
            (Message::End(()), _) => break,
            _ => return wire::unexpected(),
        }
    }
    let staged = staging.into_iter().try_for_each(|task| task.wait()?);
    staged.map_err(|error| {
        HandOverError::State(format!("cannot import a connection: {error}").into())
    })?;
    estate.inherit(rest.unwrap_or_default()).map_err(HandOverError::State)?;
    Ok(workload)
}
