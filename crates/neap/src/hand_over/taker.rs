//! The successor's side, from `Ready` to the commit.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use neap_channel::driver::{Exported, Imported};
use neap_executor::{ExecutorGroup, Task};
use socket2::Socket;

use super::link::Link;
use super::wire::{self, Connections, Message};
use super::{Estate, HandOverError, MakeArrivals, Outcome, Parcel, Predecessor};
use crate::drain::{Status, Ticket};
use crate::worker::{Drainable, Table, Worker};
use crate::{CloseReason, Pipeline, Result};

/// One loop's connections from the predecessor.
pub(crate) trait Arrivals {
    /// Makes its pipeline, and leaves the socket alone.
    fn stage(&self, exported: Exported, socket: Socket) -> Result;

    /// Starts serving all that have been staged.
    fn open(&self);

    fn table(&self) -> Rc<dyn Drainable>;
}

struct Staged<P: Pipeline, F> {
    import: Arc<F>,
    table: Rc<Table<P>>,
    waiting: RefCell<Vec<(Imported<P>, Socket)>>,
}

pub(super) fn arrivals<P: Pipeline>(
    import: impl Fn(&[u8]) -> Result<P> + Send + Sync + 'static,
) -> MakeArrivals {
    let import = Arc::new(import);
    Arc::new(move |worker, limits| {
        let table = Table::for_listener(worker, limits);
        Rc::new(Staged { import: import.clone(), table, waiting: RefCell::default() })
    })
}

impl<P: Pipeline, F: Fn(&[u8]) -> Result<P>> Arrivals for Staged<P, F> {
    fn stage(&self, exported: Exported, socket: Socket) -> Result {
        let imported = Imported::new((self.import)(&exported.handler)?, exported)?;
        self.waiting.borrow_mut().push((imported, socket));
        Ok(())
    }

    fn open(&self) {
        let worker = Worker::current();
        for (imported, socket) in self.waiting.take() {
            let channel = |host, key| imported.into_channel(host, key);
            if let Err(error) =
                self.table.insert(socket, Ticket::connection(&worker.status), channel)
            {
                worker.log.closed(None, &CloseReason::Io(error));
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
    stage_all(link, estate, workers).map_err(|error| link.explain(error))?;
    if status.is_draining() {
        return Err(HandOverError::State("the new server has been told to stop".into()));
    }
    // From here on only the predecessor decides, however long that takes.
    link.patience = Duration::MAX;
    link.send(Message::Imported(()), &[]).map_err(|error| link.explain(error))?;
    link.expect(Message::Commit(()))?;
    let opening: Vec<_> =
        workers.iter().map(|it| it.call(|| Worker::current().arrivals().open())).collect();
    // There is no way back. A loop that has failed shows in the server's report.
    opening.into_iter().for_each(|task| drop(task.wait()));
    Ok(())
}

fn stage_all(link: &mut Link, estate: &mut dyn Estate, workers: &ExecutorGroup) -> Outcome {
    link.send(Message::Ready(()), &[])?;
    let mut staging: Vec<Task<Result>> = Vec::new();
    let mut rest = None;
    loop {
        match link.receive()? {
            (Message::Rest(parcel), mut descriptors) => {
                rest = Some(Parcel::unpack(parcel, &mut descriptors)?);
            }
            (Message::Connections(Connections { list }), sockets)
                if list.len() == sockets.len() =>
            {
                staging.push(workers.next().call(move || {
                    let (arrivals, mut each) =
                        (Worker::current().arrivals(), list.into_iter().zip(sockets));
                    each.try_for_each(|(state, socket)| arrivals.stage(state.into(), socket.into()))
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
    estate.inherit(rest.unwrap_or_default()).map_err(HandOverError::State)
}
