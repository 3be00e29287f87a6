//! An HTTP backend on loopback that hands each request to the test, which answers it or not.

use std::net::{SocketAddr, TcpListener};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, Uri};
use serde_json::{Value, json};
use tokio::sync::oneshot;

/// Reached only by a test that fails.
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Mock {
    address: SocketAddr,
    requests: Receiver<Request>,
    _running: oneshot::Sender<()>,
}

impl Mock {
    pub(crate) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        listener.set_nonblocking(true).unwrap();
        let (sender, requests) = mpsc::channel();
        let handler = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let (answer, answered) = oneshot::channel();
            let body = String::from_utf8(body.into()).unwrap();
            let _ = sender.send(Request { path: uri.path().into(), headers, body, answer });
            answered.await.unwrap_or(StatusCode::SERVICE_UNAVAILABLE.into_response())
        };
        let (_running, dropped) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            axum::serve(listener, axum::Router::new().fallback(handler)).await
        });
        thread::spawn(move || runtime.block_on(dropped));
        Self { address, requests, _running }
    }

    /// The settings that send these calls here, each to the path of its name.
    pub(crate) fn urls(&self, calls: &str) -> String {
        let line = |call| format!("backend.{call} = 'http://{}/{call}'\n", self.address);
        calls.split(' ').map(line).collect()
    }

    pub(crate) fn next(&self) -> Request {
        self.requests.recv_timeout(PATIENCE).expect("a request")
    }

    pub(crate) fn expect(&self, call: &str) -> Request {
        let request = self.next();
        assert_eq!(request.path, format!("/{call}"), "{}", request.body);
        request
    }

    pub(crate) fn waiting(&self) -> Option<Request> {
        self.requests.try_recv().ok()
    }
}

/// A backend that accepts every batch of events at once.
pub(crate) struct EventSink {
    pub(crate) setting: String,
    batches: Receiver<Vec<Value>>,
}

impl EventSink {
    pub(crate) fn start() -> Self {
        let (mock, (sender, batches)) = (Mock::start(), mpsc::channel());
        let setting = mock.urls("events");
        thread::spawn(move || {
            let mock = mock;
            while mock
                .requests
                .recv_timeout(PATIENCE)
                .is_ok_and(|it| sender.send(it.accept()).is_ok())
            {}
        });
        Self { setting, batches }
    }

    pub(crate) fn events(&self) -> Vec<Value> {
        self.batches.recv_timeout(PATIENCE).expect("a batch of events")
    }
}

/// Dropping it answers 503.
pub(crate) struct Request {
    pub(crate) path: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
    answer: oneshot::Sender<Response>,
}

impl Request {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub(crate) fn respond(self, response: impl IntoResponse) {
        let _ = self.answer.send(response.into_response());
    }

    pub(crate) fn allow(self, result: Value) {
        self.respond(json!({ "result": result }).to_string());
    }

    /// Accepts a batch, and returns its events.
    pub(crate) fn accept(self) -> Vec<Value> {
        let events = self.json()["events"].as_array().unwrap().clone();
        self.respond(StatusCode::NO_CONTENT);
        events
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.answer.is_closed()
    }
}
