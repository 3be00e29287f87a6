//! Permits, timeouts and retries, on a fake clock.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use super::*;
use crate::events::Events;
use crate::model::Subject;

const TIMEOUT: Duration = Duration::from_secs(1);

/// A call takes as many milliseconds as its method says. Events fail until `up`.
struct Slow {
    up: Instant,
    attempts: Mutex<Vec<(Instant, Vec<Event>)>>,
}

impl Backend for Slow {
    fn calls(&self) -> Vec<Call> {
        vec![Call::Connect, Call::Rpc, Call::Events]
    }

    async fn connect(&self, _: ConnectRequest) -> Result<Option<Credentials>, Failure> {
        std::future::pending().await
    }

    async fn rpc(&self, request: RpcRequest) -> Result<Bytes, Failure> {
        sleep(Duration::from_millis(request.method.parse()?)).await;
        Ok(Bytes::new())
    }

    async fn events(&self, events: Vec<Event>) -> Result<(), Failure> {
        self.attempts.lock().push((Instant::now(), events));
        if Instant::now() < self.up { Err("down".into()) } else { Ok(()) }
    }
}

fn client(max_in_flight: usize, outage: Duration) -> (BackendClient, Arc<Slow>) {
    let slow = Arc::new(Slow { up: Instant::now() + outage, attempts: Mutex::default() });
    let backends = [Arc::clone(&slow) as Arc<dyn AnyBackend>];
    (BackendClient::new(backends, TIMEOUT, max_in_flight, Handle::current()), slow)
}

/// The error code, or 0, and the milliseconds that it took.
async fn call(client: &BackendClient, millis: u64, data: Bytes) -> (u32, u128) {
    let start = Instant::now();
    let request = RpcRequest { method: millis.to_string(), data, ..RpcRequest::default() };
    let code = match client.rpc(request).await {
        Ok(_) => 0,
        Err(Rejection::Error(error)) if error.temporary => error.code,
        Err(other) => panic!("{other:?}"),
    };
    (code, start.elapsed().as_millis())
}

#[tokio::test(start_paused = true)]
async fn calls_wait_for_permits_and_all_end_by_the_timeout() {
    let (client, _) = client(2, Duration::ZERO);
    let outcomes = join_all([5000, 400, 400, 1].map(|millis| call(&client, millis, Bytes::new())));
    assert_eq!(outcomes.await, [(100, 1000), (0, 400), (0, 800), (111, 1000)]);
}

#[tokio::test(start_paused = true)]
async fn logins_that_hang_leave_permits_for_connected_clients() {
    let (client, _) = client(4, Duration::ZERO);
    let burst = join_all([(); 50].map(|()| client.connect(ConnectRequest::default())));
    let (logins, rpc) = futures::join!(burst, call(&client, 10, Bytes::new()));
    assert_eq!(rpc, (0, 10));
    assert!(logins.iter().all(|it| matches!(it, Err(Rejection::Error(error)) if error.temporary)));
}

#[tokio::test(start_paused = true)]
async fn waiting_calls_are_bounded_in_bytes() {
    let (client, _) = client(1, Duration::ZERO);
    let data = Bytes::from(vec![0; 20 << 20]);
    for _ in 0..2 {
        let outcomes = join_all([100; 4].map(|millis| call(&client, millis, data.clone())));
        assert_eq!(outcomes.await, [(0, 100), (0, 200), (0, 300), (111, 0)]);
    }
}

#[tokio::test(start_paused = true)]
async fn events_back_off_through_an_outage_and_an_overflow_leaves_a_gap() {
    const SENT: usize = 3000;
    let outage = Duration::from_secs(60);
    let (client, slow) = client(1, outage);
    let events = Events::start(Default::default(), client.event_sink(TIMEOUT), &Handle::current());
    let message = EventKind::Message { data: vec![0; 30_000].into() };
    for n in 0..SENT {
        let id = n.to_string();
        events.record(Subject { client: &id, user: &id, ..Subject::default() }, message.clone());
        tokio::task::yield_now().await;
    }
    sleep(outage * 2).await;

    let attempts = slow.attempts.lock();
    let (refused, accepted) = attempts.split_at(attempts.partition_point(|(at, _)| *at < slow.up));
    // The pauses are random. They give 29 attempts on average, with a deviation of 3.
    assert!((15..60).contains(&refused.len()), "{} attempts", refused.len());
    assert!(refused.iter().all(|(_, batch)| *batch == accepted[0].1));
    assert!(accepted[0].0 <= slow.up + Duration::from_secs(5));

    let (mut next, mut gaps) = (0, Vec::new());
    for event in accepted.iter().flat_map(|(_, batch)| batch) {
        if let EventKind::Gap { count } = event.kind {
            gaps.push((next, count));
            next += count;
        } else {
            assert_eq!(event.client, next.to_string());
            next += 1;
        }
    }
    assert_eq!(next, SENT as u64);
    // 64 MiB hold a little over 2,200 of them, and 64 KiB hold two.
    assert!(matches!(gaps[..], [(1, 750..800)]), "{gaps:?}");
    assert_eq!(accepted[2].1.len(), 2);
    events.flush(Duration::ZERO, std::time::Instant::now() + Duration::from_hours(1)).unwrap();
}
