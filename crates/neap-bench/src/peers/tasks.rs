//! Hands tasks from one thread to a loop on another. A client sends a count, and is sent the sum of
//! what that many tasks captured.

use std::cell::Cell;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use anyhow::Result;
use neap::executor::Rejected;
use neap::reactor::Reactor;
use tokio::sync::{mpsc, oneshot};

thread_local! {
    static SUM: Cell<u64> = const { Cell::new(0) };
}

/// Makes a task that captures 32 bytes.
fn task(serial: u64) -> impl FnOnce() + Send + Copy {
    let captured = [serial, serial + 1, serial + 2, serial + 3];
    move || SUM.set(SUM.get() + captured.iter().sum::<u64>())
}

fn serve(mut run: impl FnMut(u64) -> Result<u64>) -> Result<()> {
    let listener = TcpListener::bind(super::ANY_PORT)?;
    super::announce(listener.local_addr()?);
    let (mut client, mut count) = (listener.accept()?.0, [0; 8]);
    loop {
        client.read_exact(&mut count)?;
        client.write_all(&run(u64::from_be_bytes(count))?.to_be_bytes())?;
    }
}

pub(super) fn serve_neap() -> Result<()> {
    let executor = Reactor::builder().build()?;
    serve(|count| {
        for task in (0..count).map(task) {
            while executor.execute(task) == Err(Rejected::Full) {
                thread::yield_now();
            }
        }
        loop {
            if let Ok(sum) = executor.call(|| SUM.take()).wait() {
                return Ok(sum);
            }
        }
    })
}

pub(super) fn serve_tokio() -> Result<()> {
    let (sender, mut receiver) = mpsc::unbounded_channel::<Box<dyn FnOnce() + Send>>();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    thread::spawn(move || {
        runtime.block_on(async {
            let mut batch = Vec::new();
            while receiver.recv_many(&mut batch, 1024).await > 0 {
                batch.drain(..).for_each(|task| task());
            }
        });
    });
    serve(|count| {
        // If the loop has stopped, the client gets no sum and fails.
        (0..count).for_each(|serial| _ = sender.send(Box::new(task(serial))));
        let (report, sum) = oneshot::channel();
        _ = sender.send(Box::new(|| _ = report.send(SUM.take())));
        Ok(sum.blocking_recv()?)
    })
}
