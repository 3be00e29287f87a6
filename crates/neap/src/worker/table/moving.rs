//! A table's part in handing its connections to another process.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use bytes::Bytes;
use neap_channel::driver::{Channel, Exported};

use super::Table;
use crate::Pipeline;

/// How many connections could not move, for each cause.
pub(crate) type Causes = BTreeMap<String, usize>;

/// Takes each connection that can move, with its socket.
pub(crate) type ExportSink<'a> =
    dyn FnMut(&mut dyn Iterator<Item = (Exported, BorrowedFd<'_>)>) + 'a;

/// A table as a hand-over sees it.
pub(crate) trait Movable {
    /// Stops or resumes the reading and the deadlines of all its connections.
    fn set_frozen(&self, is_frozen: bool);

    /// Freezes the connections that await a future, so that they start no more.
    fn hold_awaiting(&self);

    /// Stops holding the connections whose futures have finished, and says whether any is still held.
    /// They stay frozen unless `thaw` is set.
    fn release_finished(&self, thaw: bool) -> bool;

    /// Whether a connection that is not held awaits a future.
    fn has_awaiting(&self) -> bool;

    /// The entries of queued output that connections may share.
    fn shared_output(&self) -> Vec<Bytes>;

    /// Offers the connections to `sink` without changing them, and returns the keys of those that
    /// it took. Those that have had a TLS handshake are offered only `with_tls`.
    fn export(&self, with_tls: bool, stayed: &mut Causes, sink: &mut ExportSink) -> Vec<u32>;

    /// Drops a connection that now belongs to another process. Neither its peer nor its handler is
    /// told.
    fn release(&self, key: u32);
}

impl<P: Pipeline> Movable for Table<P> {
    fn set_frozen(&self, is_frozen: bool) {
        self.frozen.set(is_frozen);
        if !is_frozen {
            self.held.take();
        }
        let mut connections = self.connections.borrow_mut();
        for (_, connection) in connections.iter_mut() {
            connection.channel.set_frozen(is_frozen);
            if !is_frozen {
                // That round reads what has arrived before it arms a deadline that has passed.
                connection.stream.0.requeue();
            }
        }
    }

    fn hold_awaiting(&self) {
        let mut connections = self.connections.borrow_mut();
        for (key, connection) in connections.iter_mut().filter(|(_, it)| it.channel.is_awaiting()) {
            connection.channel.set_frozen(true);
            self.held.borrow_mut().insert(key as u32);
        }
    }

    fn release_finished(&self, thaw: bool) -> bool {
        let (mut connections, mut held) = (self.connections.borrow_mut(), self.held.borrow_mut());
        held.retain(|&key| {
            let connection = &mut connections[key as usize];
            let is_awaiting = connection.channel.is_awaiting();
            if thaw && !is_awaiting {
                connection.channel.set_frozen(false);
                connection.stream.0.requeue();
            }
            is_awaiting
        });
        !held.is_empty()
    }

    fn has_awaiting(&self) -> bool {
        let (connections, held) = (self.connections.borrow(), self.held.borrow());
        connections
            .iter()
            .any(|(key, it)| it.channel.is_awaiting() && !held.contains(&(key as u32)))
    }

    fn shared_output(&self) -> Vec<Bytes> {
        let connections = self.connections.borrow();
        connections.iter().flat_map(|(_, it)| it.channel.shared_output()).cloned().collect()
    }

    fn export(&self, with_tls: bool, stayed: &mut Causes, sink: &mut ExportSink) -> Vec<u32> {
        let (connections, now, mut keys) = (self.connections.borrow(), Instant::now(), Vec::new());
        sink(&mut connections.iter().filter_map(|(key, connection)| {
            let count = |cause| *stayed.entry(cause).or_default() += 1;
            let mut exported =
                export_one(&connection.channel, with_tls, now).map_err(count).ok()?;
            exported.time_left = self.time_left(key as u32, now);
            keys.push(key as u32);
            Some((exported, connection.stream.0.get_ref().as_fd()))
        }));
        keys
    }

    fn release(&self, key: u32) {
        let connection = self.connections.borrow_mut().remove(key as usize);
        let _guard = self.unregister(key, &connection);
        _ = catch_unwind(AssertUnwindSafe(move || drop(connection)));
    }
}

fn export_one<P: Pipeline>(
    channel: &Channel<P>,
    with_tls: bool,
    now: Instant,
) -> Result<Exported, String> {
    match catch_unwind(AssertUnwindSafe(|| channel.export(now))) {
        Ok(Ok(exported)) if with_tls || exported.tls.is_none() => Ok(exported),
        Ok(Ok(_)) => Err("the successor cannot take TLS connections".into()),
        Ok(Err(cause)) => Err(cause.to_string()),
        Err(_) => Err("`export` panicked".into()),
    }
}
