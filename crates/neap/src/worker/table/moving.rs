//! A table's part in handing its connections to another process.

use std::os::fd::{AsFd, BorrowedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use bytes::Bytes;
use neap_channel::driver::Exported;

use super::Table;
use crate::Pipeline;

/// Takes each connection that can move, with its socket.
pub(crate) type ExportSink<'a> =
    dyn FnMut(&mut dyn Iterator<Item = (Exported, BorrowedFd<'_>)>) + 'a;

/// A table as a hand-over sees it.
pub(crate) trait Movable {
    /// Stops or resumes the reading and the deadlines of all its connections.
    fn set_frozen(&self, is_frozen: bool);

    fn has_awaiting(&self) -> bool;

    /// The entries of queued output that connections may share.
    fn shared_output(&self) -> Vec<Bytes>;

    /// Offers the connections to `sink` without changing them, and returns the keys of those that
    /// it took. Those that have had a TLS handshake are offered only `with_tls`.
    fn export(&self, with_tls: bool, sink: &mut ExportSink) -> Vec<u32>;

    /// Drops a connection that now belongs to another process. Neither its peer nor its handler is
    /// told.
    fn release(&self, key: u32);
}

impl<P: Pipeline> Movable for Table<P> {
    fn set_frozen(&self, is_frozen: bool) {
        self.frozen.set(is_frozen);
        let mut connections = self.connections.borrow_mut();
        for (_, connection) in connections.iter_mut() {
            connection.channel.set_frozen(is_frozen);
            if !is_frozen {
                // That round reads what has arrived before it arms a deadline that has passed.
                connection.stream.0.requeue();
            }
        }
    }

    fn has_awaiting(&self) -> bool {
        self.connections.borrow().iter().any(|(_, connection)| connection.channel.is_awaiting())
    }

    fn shared_output(&self) -> Vec<Bytes> {
        let connections = self.connections.borrow();
        connections.iter().flat_map(|(_, it)| it.channel.shared_output()).cloned().collect()
    }

    fn export(&self, with_tls: bool, sink: &mut ExportSink) -> Vec<u32> {
        let (connections, now, mut keys) = (self.connections.borrow(), Instant::now(), Vec::new());
        sink(&mut connections.iter().filter_map(|(key, connection)| {
            let exported =
                catch_unwind(AssertUnwindSafe(|| connection.channel.export(now))).ok()??;
            let mut exported = Some(exported).filter(|it| with_tls || it.tls.is_none())?;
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
