//! The gateway as a library.

use std::io::{BufRead, BufReader, Read};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use futures::executor::block_on;
use neap_gateway::backend::{Backend, Call, Event, EventKind, Failure, Rejection, RpcRequest};
use neap_gateway::{Bytes, Gateway, GatewayBuilder};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::backend::{PATIENT, assert_temporary, connected, rpc};
use crate::harness::{Client, Process, data};
use crate::mock::Mock;

pub(crate) fn builder(data_dir: &TempDir, settings: &str) -> GatewayBuilder {
    let ports =
        "threads = 1\nlisteners = [{ address = '127.0.0.1:0' }]\napi.address = '127.0.0.1:0'";
    let data_dir = data_dir.path();
    Gateway::builder()
        .dev()
        .settings(format!("data_dir = {data_dir:?}\n{ports}\n{PATIENT}{settings}"))
}

fn open(address: SocketAddr) -> Client {
    Client::over(TcpStream::connect(address).unwrap())
}

/// Tells the test of each disconnect.
struct App(Sender<&'static str>);

impl Backend for App {
    fn calls(&self) -> Vec<Call> {
        vec![Call::Rpc, Call::Events]
    }

    async fn rpc(&self, request: RpcRequest) -> Result<Bytes, Failure> {
        assert_ne!(request.method, "panic");
        if request.method == "later" {
            return Err(Rejection::temporary(429, "later").into());
        }
        let number: u8 = request.method.parse()?;
        Ok(number.to_string().into())
    }

    async fn events(&self, events: Vec<Event>) -> Result<(), Failure> {
        // Slow, so that a hook that did not wait for it would come first.
        tokio::time::sleep(Duration::from_millis(100)).await;
        for _ in events.iter().filter(|event| matches!(event.kind, EventKind::Disconnect { .. })) {
            self.0.send("disconnect")?;
        }
        Ok(())
    }
}

#[test]
fn an_error_or_a_panic_in_the_programs_backend_fails_only_that_call() {
    let (log, _logged) = mpsc::channel();
    let mock = Mock::start();
    let dir = TempDir::new().unwrap();
    let gateway = builder(&dir, &mock.urls("connect rpc")).backend(App(log)).start().unwrap();
    let mut client = open(gateway.local_addrs()[0]);
    client.send(json!({"id": 1, "connect": {}}));
    mock.expect("connect").allow(json!({"user": "ann"}));
    client.next().unwrap();
    for method in ["panic", "not a number"] {
        client.send(rpc(2, method));
        assert_temporary(&mut client, 100);
    }
    client.send(rpc(2, "later"));
    assert_temporary(&mut client, 429);
    client.send(rpc(3, "7"));
    assert_eq!(client.next(), Ok(json!({"id": 3, "rpc": {"data": 7}})));
    assert_eq!(gateway.handle().blocking_publish("news", "1").unwrap().offset, 1);
}

#[tokio::test]
async fn a_tokio_program_publishes_drains_and_stops_after_the_last_event() {
    let (log, logged) = mpsc::channel();
    let (first, second) = (log.clone(), log.clone());
    let dir = TempDir::new().unwrap();
    let builder = builder(&dir, "").backend(App(log));
    let handle = builder.handle();
    assert!(handle.publish("news", "0").await.unwrap_err().is_temporary());
    let gateway = builder
        .on_stop("first", move || Ok(first.send("first")?))
        .on_stop_async("second", async move {
            tokio::time::sleep(Duration::from_millis(1)).await;
            Ok(second.send("second")?)
        })
        .start()
        .unwrap();

    let (mut client, _) = connected(open(gateway.local_addrs()[0]));
    client.send(json!({"id": 2, "subscribe": {"channel": "news"}}));
    let epoch = client.next().unwrap()["subscribe"]["epoch"].clone();
    let published = handle.publish("news", "1").await.unwrap();
    assert_eq!((published.offset, json!(published.epoch)), (1, epoch));
    assert_eq!(data(&client.next().unwrap()), Some(&json!(1)));
    assert_eq!(handle.publish("unknown:news", "1").await.unwrap_err().code(), 102);

    assert!(handle.drain());
    assert_eq!(client.rest().1.0, 3001);
    drop(client);
    let report = gateway.closed().await;
    assert!(report.is_clean(), "{report}");
    assert_eq!(logged.try_iter().collect::<Vec<_>>(), ["disconnect", "second", "first"]);
    assert!(handle.publish("news", "2").await.is_err());
}

#[test]
fn a_backend_can_be_tested_without_a_gateway() {
    let failure = |method: &str| {
        let mut request = RpcRequest::default();
        request.method = method.into();
        block_on(App(mpsc::channel().0).rpc(request)).unwrap_err()
    };
    assert_eq!(failure("later").rejection(), Some(&Rejection::temporary(429, "later")));
    assert_eq!(failure("later").to_string(), "error 429: later");
    assert_eq!(failure("x").rejection(), None);
    assert_eq!(failure("x").to_string(), "x".parse::<u8>().unwrap_err().to_string());
}

#[test]
fn a_program_without_a_runtime_calls_the_apis_methods() {
    let dir = TempDir::new().unwrap();
    let gateway = builder(&dir, "").start().unwrap();
    let handle = gateway.handle();
    let call = |method, request: Value| {
        let result = block_on(handle.call(method, request.to_string()));
        result.map(|json| json.parse::<Value>().unwrap()).map_err(|error| error.code())
    };
    let (mut client, _) = connected(open(gateway.local_addrs()[0]));

    let commands = json!([{"publish": {"channel": "news", "data": "hi"}}]);
    let batch = call("batch", json!({"commands": commands})).unwrap();
    assert_eq!(batch["replies"][0]["publish"]["offset"], 1);
    let history = call("history", json!({"channel": "news", "limit": 5})).unwrap();
    assert_eq!(history["publications"], json!([{"data": "hi", "offset": 1}]));
    assert_eq!(call("info", json!({})).unwrap()["nodes"][0]["num_clients"], 1);
    assert_eq!(call("disconnect", json!({"user": ""})), Ok(json!({})));
    assert_eq!(client.rest().1.0, 3503);
    drop(client);

    assert_eq!(call("history", json!({"channel": 7})), Err(107));
    assert_eq!(call("nothing", json!({})), Err(104));
    assert!(gateway.drain().is_clean());
    assert_eq!(call("info", json!({})), Err(100));
}

#[tokio::test]
async fn a_failed_start_names_its_cause() {
    let cause = |builder: GatewayBuilder| builder.start().unwrap_err().to_string();
    let dir = TempDir::new().unwrap();
    assert!(cause(builder(&dir, "clients.max_queu = 1")).contains("max_queu"));

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("api.address = '{address}'")).unwrap();
    assert!(cause(builder(&dir, "").settings_file(file.path())).contains(&address));
}

#[test]
fn a_backend_that_signs_clients_in_is_a_way_to_authenticate() {
    struct Doorman;
    impl Backend for Doorman {
        fn calls(&self) -> Vec<Call> {
            vec![Call::Connect]
        }
    }
    let dir = TempDir::new().unwrap();
    let closed = || builder(&dir, "auth = { allow_anonymous = false, hmac_secret = '' }");
    assert!(closed().start().is_err());
    assert!(closed().backend(Doorman).start().unwrap().drain().is_clean());
}

#[test]
fn the_example_serves_and_drains_on_a_signal() {
    assert!(include_str!("../../examples/embedded.rs").lines().count() < 60);
    let path = std::env::current_exe().unwrap().with_file_name("../examples/embedded");
    let dir = TempDir::new().unwrap();
    let mut child = Command::new(path)
        .env("NEAP_DATA_DIR", dir.path())
        .env("NEAP_LISTENERS__0__ADDRESS", "127.0.0.1:0")
        .env("NEAP_API__ADDRESS", "127.0.0.1:0")
        .stdout(Stdio::piped())
        .spawn()
        .expect("`cargo test` without a target builds the examples");
    let mut output = BufReader::new(child.stdout.take().unwrap());
    let mut process = Process(child);
    let line = output.by_ref().lines().next().unwrap().unwrap();

    let mut client = open(line.rsplit(' ').next().unwrap().parse().unwrap());
    client.send(json!({"id": 1, "connect": {"name": "ann"}}));
    client.send(json!({"id": 2, "subscribe": {"channel": "chat"}}));
    client.send(rpc(3, "shout"));
    let replies = [(); 4].map(|()| client.next().unwrap());
    assert!(replies.contains(&json!({"id": 3, "rpc": {"data": {"offset": 1}}})));
    assert_eq!(replies.iter().find_map(data), Some(&json!(3)));

    process.signal(Signal::TERM);
    assert_eq!(client.rest().1.0, 3001);
    drop(client);
    assert_eq!(process.exit_code(), Some(0));
    let output = std::io::read_to_string(output).unwrap();
    let (events, _) = output.split_once("close the database").unwrap();
    assert!(events.contains(r#""ann": Disconnect { code: 3001"#), "{output}");
}
