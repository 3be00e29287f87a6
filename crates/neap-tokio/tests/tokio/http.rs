use std::sync::{Arc, mpsc};
use std::time::Duration;

use axum::routing::get;
use axum::{Extension, Router};
use futures::future::pending;
use neap::{Drain, DrainSettings, MemoryChannel};
use neap_tokio::{HttpService, IoBridge, Peer};
use tokio::sync::Notify;

use crate::support::*;

fn open(app: Router) -> MemoryChannel<IoBridge> {
    MemoryChannel::new(HttpService::new(app).accept())
}

fn ask(channel: &mut MemoryChannel<IoBridge>, path: &str) -> String {
    channel.receive(request(path));
    String::from_utf8(channel.take_output()).unwrap()
}

fn whoami() -> Router {
    let whoami = async |Extension(peer): Extension<Peer>| {
        format!("{} to {}", peer.addr().unwrap(), peer.local_addr().unwrap())
    };
    Router::new().route("/", get(whoami))
}

#[test]
fn a_drain_closes_an_idle_connection_with_its_next_response() {
    let mut channel = open(whoami());
    let response = ask(&mut channel, "/");
    assert!(response.ends_with("127.0.0.1:50000 to 127.0.0.1:7000") && !response.contains("close"));
    assert_eq!(channel.writes(), 1);

    assert_eq!(channel.drain(), Some(Drain::Finishing));
    channel.advance(Duration::from_millis(2_999));
    assert!(!channel.is_output_closed());
    let response = ask(&mut channel, "/");
    assert!(response.contains("200 OK") && response.contains("connection: close"), "{response}");
    assert!(channel.is_output_closed());
}

#[test]
fn a_drain_closes_a_connection_that_stays_idle() {
    for has_asked in [false, true] {
        let mut channel = open(whoami());
        if has_asked {
            ask(&mut channel, "/");
        }
        channel.drain();
        channel.advance(Duration::from_secs(3));
        assert_eq!(channel.closing_reason().unwrap().label(), "drained");
    }
}

#[test]
fn the_grace_begins_only_when_a_streamed_response_has_ended() {
    let (pieces, stream) = futures::channel::mpsc::unbounded::<neap::Result<&str>>();
    let body = Arc::new(parking_lot::Mutex::new(Some(axum::body::Body::from_stream(stream))));
    let mut channel =
        open(whoami().route("/long", get(move || async move { body.lock().take().unwrap() })));
    assert!(!ask(&mut channel, "/long").contains("close"));
    channel.drain();
    channel.advance(Duration::from_secs(10));
    drop(pieces);
    assert_eq!(channel.take_output(), b"0\r\n\r\n");
    assert!(ask(&mut channel, "/").contains("connection: close"));
}

#[test]
fn a_request_is_dropped_when_its_client_leaves() {
    let (guard, dropped) = mpsc::channel::<()>();
    let guard = Arc::new(parking_lot::Mutex::new(Some(guard)));
    let hang = move || async move {
        let _guard = guard.lock().take();
        pending::<()>().await;
    };
    let app = Router::new().route("/", get(hang));
    let mut channel = open(app.clone());
    assert_eq!(ask(&mut channel, "/"), "");
    assert_eq!(dropped.try_recv(), Err(mpsc::TryRecvError::Empty));
    channel.receive_eof();
    assert_eq!(dropped.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    assert!(channel.close_reason().is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_in_flight_outlasts_the_grace_and_is_answered() {
    let ((told, is_told), release) = (mpsc::channel(), Arc::new(Notify::new()));
    let released = release.clone();
    let slow = move |Extension(peer): Extension<Peer>| async move {
        told.send(()).unwrap();
        peer.draining().await;
        // The server's grace period is zero, and has passed by the end of this.
        tokio::time::sleep(Duration::from_millis(200)).await;
        told.send(()).unwrap();
        released.notified().await;
        "finished"
    };
    let service = HttpService::new(Router::new().route("/", get(slow))).idle_grace(Duration::ZERO);
    let server = builder().listen(ANY_PORT, move || service.accept()).start().unwrap();
    let mut client = Client::connect(server.local_addr());
    client.get("/");
    is_told.recv_timeout(TEST_TIMEOUT).unwrap();

    server.handle().drain();
    is_told.recv_timeout(TEST_TIMEOUT).unwrap();
    let progress = server.handle().progress();
    assert_eq!((progress.phase, progress.notified), (neap::Phase::Notify, 1));
    release.notify_one();
    let response = client.rest();
    assert!(response.contains("connection: close") && response.ends_with("finished"), "{response}");
    assert_eq!(server.wait().totals.forced, 0);
}

#[test]
fn a_request_that_never_ends_is_forced_within_the_deadline() {
    let (started, has_started) = mpsc::channel();
    let hang = move || async move {
        started.send(()).unwrap();
        pending::<()>().await;
    };
    let server = builder()
        .drain(DrainSettings::default().deadline(Duration::from_secs(1)))
        .listen(ANY_PORT, neap_tokio::serve(Router::new().route("/", get(hang))))
        .start()
        .unwrap();
    let mut client = Client::connect(server.local_addr());
    client.get("/");
    has_started.recv_timeout(TEST_TIMEOUT).unwrap();
    assert_eq!(server.drain().totals.forced, 1);
}
