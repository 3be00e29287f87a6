//! Clients that publish numbers, and note which were acknowledged.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::json;

use crate::drills::node::token;
use crate::gateway::Client;
use crate::process::WAIT_LIMIT;
use crate::sys;

/// The pause after each message, and after each failure.
const PAUSE: Duration = Duration::from_millis(20);

/// Dropping it stops them.
pub(super) struct Writers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    nodes: Vec<SocketAddr>,
    /// Whether each writer's first message goes to a channel that has no queue.
    has_fault: bool,
    is_stopped: AtomicBool,
    /// For each writer, in order.
    acknowledged: Mutex<Vec<Vec<u64>>>,
}

pub(super) fn channel_of(writer: usize) -> String {
    format!("stored:{writer}")
}

impl Writers {
    pub(super) fn start(count: usize, nodes: Vec<SocketAddr>, has_fault: bool) -> Self {
        let acknowledged = Mutex::new(vec![Vec::new(); count]);
        let shared = Arc::new(Shared { nodes, has_fault, is_stopped: false.into(), acknowledged });
        let threads = (0..count).map(|index| {
            let shared = Arc::clone(&shared);
            thread::spawn(move || shared.keep_writing(index))
        });
        Self { threads: threads.collect(), shared }
    }

    /// How many messages each writer has had acknowledged.
    pub(super) fn counts(&self) -> Vec<usize> {
        self.shared.acknowledged.lock().iter().map(Vec::len).collect()
    }

    pub(super) fn finish(mut self) -> Vec<Vec<u64>> {
        self.shared.is_stopped.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| thread.join().expect("a writer does not panic"));
        self.shared.acknowledged.lock().clone()
    }
}

impl Drop for Writers {
    fn drop(&mut self) {
        self.shared.is_stopped.store(true, Relaxed);
    }
}

impl Shared {
    /// After any failure it goes on with the next number, on the next node.
    fn keep_writing(&self, index: usize) {
        let mut number = 0;
        for &node in self.nodes.iter().cycle().skip(index) {
            if self.is_stopped.load(Relaxed) || self.write(index, node, &mut number).is_ok() {
                return;
            }
            thread::sleep(PAUSE);
        }
    }

    fn write(&self, index: usize, node: SocketAddr, number: &mut u64) -> Result<()> {
        let login = json!({ "token": token(&format!("writer-{index}"))? });
        let mut client =
            Client::open_as(node, sys::connect(node, index, WAIT_LIMIT)?, 1024, login)?;
        while !self.is_stopped.load(Relaxed) {
            *number += 1;
            let is_stored = !self.has_fault || *number > 1;
            let channel = if is_stored { channel_of(index) } else { "unstored".into() };
            client.call("publish", json!({ "channel": channel, "data": number }))?;
            self.acknowledged.lock()[index].push(*number);
            thread::sleep(PAUSE);
        }
        Ok(())
    }
}
