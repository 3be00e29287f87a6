use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::{Handle, SendError};

/// How many events may wait for the next connection.
const MAX_WAITING: usize = 4096;

/// Reaches whichever connection [`Connector::stay_connected_with`](crate::Connector::stay_connected_with)
/// has open, from any thread. Clones are the same handle.
///
/// While there is no connection, up to 4,096 events wait for the next. An event is lost if its
/// connection is closing already, which can take the [linger time](crate::Limits::linger), or fails
/// before it has acted on it. So have the peer acknowledge what must not be lost.
pub struct ReconnectingHandle<E>(Arc<Mutex<State<E>>>);

struct State<E> {
    /// It is set only once `waiting` is empty, which keeps the events in order.
    current: Option<Handle<E>>,
    waiting: VecDeque<E>,
    has_ended: bool,
}

impl<E> ReconnectingHandle<E> {
    /// A handle that has no connection yet.
    pub fn new() -> Self {
        let state = State { current: None, waiting: VecDeque::new(), has_ended: false };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Sends `event` to the current connection, or keeps it for the next. It fails with
    /// [`Closed`](SendError::Closed) only when no further connection will be made.
    pub fn send(&self, event: E) -> Result<(), SendError<E>> {
        let mut state = self.0.lock();
        let event = match &state.current {
            Some(connection) => match connection.send(event) {
                Err(SendError::Closed(event)) => event,
                outcome => return outcome,
            },
            None => event,
        };
        if state.has_ended {
            return Err(SendError::Closed(event));
        }
        if state.waiting.len() >= MAX_WAITING {
            return Err(SendError::Full(event));
        }
        state.waiting.push_back(event);
        Ok(())
    }

    /// The connection that is open now, if there is one.
    pub fn current(&self) -> Option<Handle<E>> {
        self.0.lock().current.clone().filter(|connection| !connection.is_closed())
    }

    /// Gives `connection` the events that wait, and then all further ones.
    pub(super) async fn attach(&self, connection: &Handle<E>) {
        while let Some(event) = self.next_waiting(connection) {
            if let Err(refused) = connection.send_async(event).await {
                return self.0.lock().waiting.push_front(refused.into_event());
            }
        }
    }

    fn next_waiting(&self, connection: &Handle<E>) -> Option<E> {
        let mut state = self.0.lock();
        let event = state.waiting.pop_front();
        state.current = event.is_none().then(|| connection.clone());
        event
    }

    /// Events wait for a next connection until the returned value is dropped.
    pub(super) fn keep_open(&self) -> impl Drop + use<E> {
        struct Open<E>(ReconnectingHandle<E>);

        impl<E> Drop for Open<E> {
            fn drop(&mut self) {
                self.0.0.lock().has_ended = true;
            }
        }

        self.0.lock().has_ended = false;
        Open(self.clone())
    }
}

impl<E> Default for ReconnectingHandle<E> {
    fn default() -> Self {
        Self::new()
    }
}

impl<E> Clone for ReconnectingHandle<E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<E> fmt::Debug for ReconnectingHandle<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReconnectingHandle").finish_non_exhaustive()
    }
}
