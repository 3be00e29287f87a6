//! Ends the connections of [admin listeners](crate::Listener::admin), once the clients have gone.

use std::time::{Duration, Instant};

use neap_executor::{sleep, spawn_local};

use super::CountGuard;
use crate::worker::{Drainable, Worker};
use crate::{CloseReason, Drain};

/// How often a busy connection is asked again.
const RETRY_INTERVAL: Duration = Duration::from_millis(1);

/// Gives notice to this loop's admin connections, and aborts them once none is busy, or at `until`.
pub(super) fn close(until: Instant) {
    let worker = Worker::current();
    let guard = CountGuard::admin_work(&worker.status);
    let tables = worker.tables_of(true);
    spawn_local(async move {
        loop {
            // Sleeping first lets the loop read the requests that have arrived.
            sleep(RETRY_INTERVAL).await;
            let busy: usize = tables.iter().map(|table| count_busy(&**table)).sum();
            if busy == 0 || Instant::now() >= until {
                break;
            }
        }
        for table in tables {
            for key in table.seal() {
                worker.status.held_sockets.lock().extend(table.duplicate_if_left_open(key));
                table.abort(key, CloseReason::Shutdown);
            }
        }
        drop(guard);
    });
}

fn count_busy(table: &dyn Drainable) -> usize {
    table.deliver_mail();
    // A peer in a TLS handshake is about to send a request, which a notice now would lose.
    let is_busy = |&key: &u32| {
        table.is_in_handshake(key)
            || table.request_notice(key).is_some_and(|it| it != Drain::Notified)
            || table.has_queued_output(key)
    };
    table.seal().into_iter().filter(is_busy).count()
}
