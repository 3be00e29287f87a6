//! Bounds the size of the whole answer to one request, however many calls it holds.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use neap_protocol::Error;
use serde::Serialize;
use tokio::sync::Mutex;

use super::common::because;

/// The approximate limit on one answer, in bytes.
const MAX_ANSWER: usize = 64 << 20;

/// The bytes reserved for a reply without payloads, such as a position or an error.
const SHORT_REPLY: usize = 128;

/// How many calls of one request run before its thread turns to other work.
const CALLS_PER_TURN: usize = 256;

/// The room that is left in an answer.
///
/// A call that changes something has its room reserved before it runs, so its reply is never lost.
#[derive(Debug)]
pub(super) struct Budget {
    bytes: AtomicUsize,
    /// Lets one read run at a time. Otherwise each call of a parallel batch would fetch all that is
    /// left.
    read_lock: Mutex<()>,
    /// How many calls of the request have finished.
    calls: AtomicUsize,
}

impl Budget {
    pub(super) fn new() -> Self {
        Self {
            bytes: AtomicUsize::new(MAX_ANSWER),
            read_lock: Mutex::new(()),
            calls: AtomicUsize::new(0),
        }
    }

    /// Counts one call of a batch or broadcast. Now and then it lets the thread serve others, since
    /// calls to the memory engine never wait by themselves.
    pub(super) async fn count_call(&self) {
        if self.calls.fetch_add(1, Ordering::Relaxed) % CALLS_PER_TURN == CALLS_PER_TURN - 1 {
            neap::executor::yield_now().await;
        }
    }

    /// Reserves room for this many short replies.
    pub(super) fn reserve(&self, replies: usize) -> Result<(), Error> {
        self.take(replies.saturating_mul(SHORT_REPLY))
    }

    /// Runs a call whose result may be large, and gives that result's JSON if it fits.
    /// `fetch` is told how many bytes are left.
    pub(super) async fn read<T: Serialize, F: Future<Output = Result<T, Error>>>(
        &self,
        fetch: impl FnOnce(usize) -> F,
    ) -> Result<Vec<u8>, Error> {
        let _guard = self.read_lock.lock().await;
        let room = self.bytes.load(Ordering::Relaxed);
        let is_limit = |error: &Error| error.code == Error::limit_exceeded().code;
        let result =
            fetch(room).await.map_err(|it| if is_limit(&it) { too_large() } else { it })?;
        let mut output = Bounded { json: Vec::new(), room };
        serde_json::to_writer(&mut output, &result).map_err(|_| too_large())?;
        self.take(output.json.len())?;
        Ok(output.json)
    }

    fn take(&self, bytes: usize) -> Result<(), Error> {
        let order = Ordering::Relaxed;
        let taken = self.bytes.try_update(order, order, |left| left.checked_sub(bytes));
        taken.map(drop).map_err(|_| too_large())
    }
}

fn too_large() -> Error {
    let cause = format!("the answer would be over {} MiB; ask for less at once", MAX_ANSWER >> 20);
    because(Error::limit_exceeded(), &cause)
}

/// Stops the encoding at the limit, since escapes and base64 can multiply a result's size.
struct Bounded {
    json: Vec<u8>,
    room: usize,
}

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.json.len() + bytes.len() > self.room {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.json.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn reads_that_start_together_each_see_what_the_others_left() {
        let budget = Budget::new();
        budget.take(MAX_ANSWER - 100).unwrap();
        // Ten control characters take 62 bytes as JSON.
        let fetch = async |room: usize| {
            tokio::task::yield_now().await;
            Ok(if room == 100 { "\0".repeat(10) } else { room.to_string() })
        };
        let results = join_all([budget.read(fetch), budget.read(fetch)]).await;
        assert_eq!(results[1].as_deref(), Ok(&br#""38""#[..]));
        let escaped = budget.read(async |_| Ok("\0".repeat(10))).await;
        assert_eq!((escaped.unwrap_err().code, budget.reserve(1).unwrap_err().code), (106, 106));
    }
}
