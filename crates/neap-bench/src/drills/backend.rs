//! An HTTP backend that collects the gateway's events.

use std::collections::{HashMap, HashSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::traffic::TaskThread;

pub(super) struct Backend {
    address: SocketAddr,
    events: Arc<Mutex<Events>>,
    /// It has a thread to itself, so that no load delays the times of arrival.
    _thread: TaskThread,
}

#[derive(Default)]
pub(super) struct Events {
    /// By type, and then by channel or else by user.
    kept: HashMap<String, HashMap<String, Vec<Event>>>,
    ids: HashSet<String>,
    /// The ids in the batches that were answered with success.
    accepted: HashSet<String>,
    /// How many events were skipped because their id had come before.
    pub(super) repeats: usize,
    /// A batch with this user's `user_online` is kept but answered with an error, as if the answer
    /// had been lost.
    pub(super) refused_user: Option<String>,
    /// Each event is kept twice, as if it had come again under another id.
    pub(super) is_doubling: bool,
}

#[derive(Clone, Deserialize)]
pub(super) struct Event {
    id: String,
    r#type: String,
    /// The node that sent it first.
    pub(super) node: String,
    #[serde(default)]
    pub(super) user: String,
    channel: Option<String>,
    pub(super) offset: Option<u64>,
    pub(super) epoch: Option<String>,
    #[serde(skip, default = "Instant::now")]
    pub(super) arrived: Instant,
}

#[derive(Deserialize)]
struct Batch {
    events: Vec<Event>,
}

impl Backend {
    pub(super) fn start() -> Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let (address, events) = (listener.local_addr()?, Arc::default());
        let thread = TaskThread::start()?;
        let serving = accept(listener, Arc::clone(&events));
        thread.spawn(async { serving.await.inspect_err(|it| eprintln!("the backend: {it:#}")) });
        Ok(Self { address, events, _thread: thread })
    }

    /// The gateway's `[backend]` table for this server.
    pub(super) fn settings(&self) -> String {
        format!("[backend]\nevents = 'http://{}/events'", self.address)
    }

    pub(super) fn events(&self) -> MutexGuard<'_, Events> {
        self.events.lock()
    }
}

impl Events {
    /// The events of one type. `subject` is their channel if they have one, and else their user.
    pub(super) fn of(&self, kind: &str, subject: &str) -> &[Event] {
        self.kept.get(kind).and_then(|it| it.get(subject)).map_or(&[], Vec::as_slice)
    }

    pub(super) fn has(&self, kind: &str, subject: &str) -> bool {
        !self.of(kind, subject).is_empty()
    }

    pub(super) fn was_accepted(&self, event: &Event) -> bool {
        self.accepted.contains(&event.id)
    }

    /// Returns the HTTP status of the answer.
    fn add(&mut self, batch: Batch) -> &'static str {
        let mut arrivals = batch.events.iter().filter(|it| it.r#type == "user_online");
        let is_refused = arrivals.any(|it| self.refused_user.as_ref() == Some(&it.user));
        for event in batch.events {
            self.accepted.extend((!is_refused).then(|| event.id.clone()));
            if !self.ids.insert(event.id.clone()) {
                self.repeats += 1;
                continue;
            }
            let subject = event.channel.as_ref().unwrap_or(&event.user).clone();
            let own =
                self.kept.entry(event.r#type.clone()).or_default().entry(subject).or_default();
            own.extend(self.is_doubling.then(|| event.clone()));
            own.push(event);
        }
        if is_refused { "503 Service Unavailable" } else { "200 OK" }
    }
}

async fn accept(listener: std::net::TcpListener, events: Arc<Mutex<Events>>) -> Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        let (stream, _) = listener.accept().await?;
        let events = Arc::clone(&events);
        tokio::spawn(async move {
            // A node that is killed cuts its connection, which is no fault of the gateway's.
            if let Err(error) = serve(BufReader::new(stream), &events).await
                && !error.is::<std::io::Error>()
            {
                eprintln!("the backend cannot read a request: {error:#}");
            }
        });
    }
}

async fn serve(mut stream: BufReader<TcpStream>, events: &Mutex<Events>) -> Result<()> {
    loop {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if stream.read_until(b'\n', &mut head).await? == 0 {
                return Ok(());
            }
        }
        let mut body = vec![0; body_length(&head)?];
        stream.read_exact(&mut body).await?;
        let batch = serde_json::from_slice(&body)?;
        let status = events.lock().add(batch);
        let answer = format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n");
        stream.write_all(answer.as_bytes()).await?;
    }
}

fn body_length(head: &[u8]) -> Result<usize> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(head)?;
    ensure!(request.method == Some("POST"), "its method is {:?}", request.method);
    let length = request.headers.iter().find(|it| it.name.eq_ignore_ascii_case("content-length"));
    Ok(str::from_utf8(length.context("it has no Content-Length")?.value)?.parse()?)
}
