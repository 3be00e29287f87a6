//! A neap server inside a tokio program. Each line is stored by a tokio task before it is answered,
//! and a drain loses no answer.

use std::time::Duration;

use neap::codec::framing::Lines;
use neap::{Context, DrainSettings, Handler, Result, Server};
use tokio::sync::{mpsc, oneshot};

type Request = (String, oneshot::Sender<usize>);

/// Stands for a database: it takes its time, and gives each line a number.
async fn database(mut requests: mpsc::Receiver<Request>) -> usize {
    let (mut batch, mut rows) = (Vec::new(), 0);
    while requests.recv_many(&mut batch, 1024).await > 0 {
        tokio::time::sleep(Duration::from_millis(2)).await;
        for (_line, answer) in batch.drain(..) {
            rows += 1;
            _ = answer.send(rows);
        }
    }
    rows
}

struct Store(mpsc::Sender<Request>);

impl Handler for Store {
    type Stage = Lines;
    type Event = Result<usize>;

    fn read(&mut self, cx: &mut Context<Self>, line: &str) -> Result {
        let (database, line) = (self.0.clone(), line.to_owned());
        // The next line waits for this one. With `cx.spawn`, the calls would overlap.
        cx.wait(async move {
            let (answer, row) = oneshot::channel();
            database.send((line, answer)).await?;
            Ok(row.await?)
        });
        Ok(())
    }

    fn event(&mut self, cx: &mut Context<Self>, row: Result<usize>) -> Result {
        cx.write(format!("stored as row {}", row?))
    }
}

#[tokio::main]
async fn main() -> Result {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7000".into());
    let (requests, queue) = mpsc::channel(1024);
    let database = tokio::spawn(database(queue));

    let server = Server::builder()
        .listen(address, move || (Lines::new(1024), Store(requests.clone())))
        .drain(DrainSettings::default().announce(Duration::ZERO))
        .drain_on_signals()
        // The handlers are gone by then, and with them the database's last sender.
        .on_stop_async("database", async {
            println!("rows: {}", database.await?);
            Ok(())
        })
        .start()?;
    println!("listening on {}", server.local_addr());
    println!("{}", server.closed().await);
    Ok(())
}
