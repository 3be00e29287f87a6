//! A table's part in a drain.

use socket2::Socket;

use super::moving::Movable;
use super::recycling::Recyclable;
use super::{Role, Table};
use crate::{CloseReason, Drain, Pipeline, sys};

/// A table as the drain sees it. Keys that are no longer in use are ignored.
pub(crate) trait Drainable: Movable + Recyclable {
    /// Whether its connections came from an admin listener.
    fn is_admin(&self) -> bool;

    /// Admits no more connections, and gives the keys of those that it has.
    fn seal(&self) -> Vec<u32>;

    /// Delivers the mail that has arrived, and says whether there was any.
    fn deliver_mail(&self) -> bool;

    /// Asks the handler to give notice, unless it has done so or is closing.
    fn request_notice(&self, key: u32) -> Option<Drain>;

    fn abort(&self, key: u32, reason: CloseReason);

    /// Whether anything that was written to the peer is still here or in the kernel.
    fn has_undelivered_output(&self, key: u32) -> bool;

    fn is_in_handshake(&self, key: u32) -> bool;

    /// Whether it exists, and has not begun to close.
    fn is_open(&self, key: u32) -> bool;

    /// Whether the kernel has yet to take some of the output.
    fn has_queued_output(&self, key: u32) -> bool;

    /// A copy of the socket, if the handler has given notice without closing the connection.
    fn duplicate_if_left_open(&self, key: u32) -> Option<Socket>;
}

impl<P: Pipeline> Drainable for Table<P> {
    fn is_admin(&self) -> bool {
        matches!(self.role, Role::Admin)
    }

    fn seal(&self) -> Vec<u32> {
        self.sealed.set(true);
        self.keys()
    }

    fn deliver_mail(&self) -> bool {
        self.inbox.borrow_mut().deliver_all(|key, mail| self.deliver_to(key, mail))
    }

    fn request_notice(&self, key: u32) -> Option<Drain> {
        if self.connections.borrow().get(key as usize)?.channel.is_notified() {
            return None;
        }
        self.serve(key, |round, _| round.drain())?
    }

    fn abort(&self, key: u32, reason: CloseReason) {
        self.serve(key, |round, _| round.abort(reason));
    }

    fn is_in_handshake(&self, key: u32) -> bool {
        let connections = self.connections.borrow();
        connections
            .get(key as usize)
            .is_some_and(|it| !it.channel.is_active() && !it.channel.is_closing())
    }

    fn is_open(&self, key: u32) -> bool {
        self.connections.borrow().get(key as usize).is_some_and(|it| !it.channel.is_closing())
    }

    fn has_queued_output(&self, key: u32) -> bool {
        self.connections.borrow().get(key as usize).is_some_and(|it| it.channel.has_output())
    }

    fn duplicate_if_left_open(&self, key: u32) -> Option<Socket> {
        let connections = self.connections.borrow();
        let connection = connections.get(key as usize)?;
        let is_left_open = connection.channel.is_notified() && !connection.channel.is_closing();
        is_left_open.then(|| connection.stream.0.get_ref().try_clone().ok())?
    }

    fn has_undelivered_output(&self, key: u32) -> bool {
        self.connections.borrow().get(key as usize).is_some_and(|connection| {
            connection.channel.has_output()
                || sys::unacknowledged(connection.stream.0.get_ref()) > 0
        })
    }
}
