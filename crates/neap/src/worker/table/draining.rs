//! A table's part in a drain.

use super::Table;
use super::moving::Movable;
use crate::{CloseReason, Drain, Pipeline, sys};

/// A table as the drain sees it. Keys that are no longer in use are ignored.
pub(crate) trait Drainable: Movable {
    /// Admits no more connections, and gives the keys of those that it has.
    fn seal(&self) -> Vec<u32>;

    /// Delivers the mail that has arrived, and says whether there was any.
    fn deliver_mail(&self) -> bool;

    /// Asks the handler to give notice, unless it has done so or is closing.
    fn request_notice(&self, key: u32) -> Option<Drain>;

    fn abort(&self, key: u32, reason: CloseReason);

    /// Whether anything that was written to the peer is still here or in the kernel.
    fn has_undelivered_output(&self, key: u32) -> bool;
}

impl<P: Pipeline> Drainable for Table<P> {
    fn seal(&self) -> Vec<u32> {
        self.sealed.set(true);
        self.connections.borrow().iter().map(|(key, _)| key as u32).collect()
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

    fn has_undelivered_output(&self, key: u32) -> bool {
        self.connections.borrow().get(key as usize).is_some_and(|connection| {
            connection.channel.has_output()
                || sys::unacknowledged(connection.stream.0.get_ref()) > 0
        })
    }
}
