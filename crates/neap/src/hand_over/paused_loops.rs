//! The predecessor's loops from the pause to the commit.
//!
//! Each is blocked, and runs only the steps that it is sent. That keeps every connection exactly as
//! it was exported, and leaves nothing to undo.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use neap_executor::ExecutorGroup;
use parking_lot::Mutex;

use super::exporter::{state, wait};
use super::link::{Link, PREPARATION_TIMEOUT};
use super::shared_output::SharedOutput;
use super::wire::Hello;
use super::workload::Workload;
use super::{Outcome, connections};
use crate::drain::{CountGuard, Status};
use crate::worker::{Causes, Drainable, Worker};

/// How often, and for how long, events may lead to further events before the export goes ahead.
const MAIL_ROUNDS: usize = 64;
const MAIL_TIME: Duration = Duration::from_millis(500);

/// A loop's tables, each with the keys of the connections that were sent.
type Sent = Vec<(Rc<dyn Drainable>, Vec<u32>)>;

type Step = Box<dyn FnOnce(&mut Sent) + Send>;

/// Dropping this lets the loops run again: with all their connections, or after
/// [`commit`](Self::commit) without those that were sent.
pub(super) struct PausedLoops {
    loops: Vec<Sender<Step>>,
    is_committed: bool,
}

impl PausedLoops {
    pub(super) fn pause(workers: &ExecutorGroup, status: &Arc<Status>) -> Outcome<Self> {
        let mut paused = Self { loops: Vec::new(), is_committed: false };
        for executor in workers {
            let ((sender, steps), guard) =
                (mpsc::channel::<Step>(), CountGuard::control_task(status));
            let run_steps = move || {
                let mut sent = Sent::new();
                steps.into_iter().for_each(|step| step(&mut sent));
                drop((sent, guard));
            };
            executor.execute(run_steps).map_err(state)?;
            paused.loops.push(sender);
        }
        // Until the last loop is blocked, it may still send mail to the others.
        paused.on_each(|_| ())?;
        Ok(paused)
    }

    /// Repeats until no loop has mail, since handling an event may send one to any other loop.
    pub(super) fn deliver_mail(&self) -> Outcome {
        let start = Instant::now();
        for _ in 0..MAIL_ROUNDS {
            if !self.on_each(|_| Worker::current().deliver_mail())?.contains(&true) {
                return Ok(());
            }
            if start.elapsed() > MAIL_TIME {
                break;
            }
        }
        tracing::warn!("events still arrive in the hand-over's pause, and the last may be lost");
        Ok(())
    }

    pub(super) fn find_shared_output(&self) -> Outcome<SharedOutput> {
        let entries = self.on_each(|_| Worker::current().shared_output())?;
        Ok(SharedOutput::find(entries.into_iter().flatten().collect()))
    }

    /// Sends the connections that can move, and returns how much that was and why the others stay.
    pub(super) fn export(
        &self,
        link: Arc<Mutex<Link>>,
        shared: SharedOutput,
        hello: &Hello,
    ) -> Outcome<(Workload, Causes)> {
        let (shared, &Hello { reads_admin_connections, reads_tls, .. }) = (Arc::new(shared), hello);
        let export = move |sent: &mut Sent| {
            let (mut workload, mut stayed) = (Workload::default(), Causes::new());
            for table in Worker::current().tables() {
                let is_admin = table.is_admin();
                if is_admin && !reads_admin_connections {
                    continue;
                }
                let mut outcome = Ok(());
                // Admin connections are left out of every count.
                let stayed = if is_admin { &mut Causes::new() } else { &mut stayed };
                let keys = table.export(reads_tls, stayed, &mut |each| {
                    let each = each.map(|(exported, socket)| {
                        if !is_admin {
                            workload = workload + Workload::of_connection(&exported);
                        }
                        (exported, Some(socket))
                    });
                    outcome = connections::send(&link, &shared, is_admin, each);
                });
                outcome?;
                sent.push((table, keys));
            }
            Outcome::Ok((workload, stayed))
        };
        let (mut total, mut causes) = (Workload::default(), Causes::new());
        for outcome in self.on_each(export)? {
            let (workload, stayed) = outcome?;
            total = total + workload;
            stayed
                .into_iter()
                .for_each(|(cause, count)| *causes.entry(cause).or_default() += count);
        }
        Ok((total, causes))
    }

    /// From now on the connections that were sent are the successor's, even if this thread panics.
    pub(super) fn commit(&mut self) {
        self.is_committed = true;
    }

    /// Runs `step` on all loops at once, and waits for the results.
    fn on_each<T: Send + 'static>(
        &self,
        step: impl FnOnce(&mut Sent) -> T + Clone + Send + 'static,
    ) -> Outcome<Vec<T>> {
        let (answers, answered) = mpsc::channel();
        for steps in &self.loops {
            let (step, answers) = (step.clone(), answers.clone());
            // A loop that has failed drops its sender, which the wait reports.
            _ = steps.send(Box::new(move |sent| _ = answers.send(step(sent))));
        }
        drop(answers);
        // This timeout is for a stuck loop. The link has its own for a stuck successor.
        self.loops.iter().map(|_| wait(&answered, PREPARATION_TIMEOUT)).collect()
    }
}

impl Drop for PausedLoops {
    fn drop(&mut self) {
        let release = |sent: &mut Sent| {
            for (table, keys) in sent.drain(..) {
                keys.into_iter().for_each(|key| table.release(key));
            }
        };
        if self.is_committed {
            self.loops.iter().for_each(|steps| _ = steps.send(Box::new(release)));
        }
    }
}
