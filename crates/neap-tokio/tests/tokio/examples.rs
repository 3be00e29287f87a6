//! The examples, run as their users would.

use std::io::{BufRead, BufReader, read_to_string};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tungstenite::Message;
use tungstenite::protocol::frame::coding::CloseCode;

use crate::support::*;

struct Example {
    process: Child,
    output: BufReader<ChildStdout>,
    address: SocketAddr,
}

impl Example {
    /// A second one in the same `home` takes over from the first.
    fn start(name: &str, home: &Path) -> Self {
        let program = std::env::current_exe().unwrap().with_file_name("../examples").join(name);
        let process =
            Command::new(program).arg(ANY_PORT).current_dir(home).stdout(Stdio::piped()).spawn();
        let mut process = process.expect("`cargo test` without a target builds the examples");
        let (mut output, mut line) =
            (BufReader::new(process.stdout.take().unwrap()), String::new());
        output.read_line(&mut line).unwrap();
        Self { process, output, address: line.trim().rsplit(' ').next().unwrap().parse().unwrap() }
    }

    /// Waits for a successful exit, and gives the drain's report.
    fn finish(mut self) -> String {
        let report = read_to_string(&mut self.output).unwrap();
        assert!(self.process.wait().unwrap().success(), "{report}");
        report
    }
}

impl Drop for Example {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

#[test]
fn axum_says_goodbye_to_each_kind_of_client_while_its_successor_serves() {
    let home = TempDir::new().unwrap();
    let old = Example::start("axum", home.path());
    let mut events = Client::connect(old.address);
    events.get("/events");
    events.read_through("data: 0");
    let stream = Client::connect(old.address).0.into_inner();
    let (mut socket, _) = tungstenite::client("ws://localhost/ws", stream).unwrap();
    socket.send("hello".into()).unwrap();
    assert_eq!(socket.read().unwrap(), "hello".into());

    let new = Example::start("axum", home.path());
    assert_eq!(new.address, old.address);
    events.read_through("data: goodbye");
    let Message::Close(Some(goodbye)) = socket.read().unwrap() else { panic!("no goodbye") };
    assert_eq!(goodbye.code, CloseCode::Restart);
    drop((events, socket));
    let report = old.finish();
    assert!(report.contains("2 stayed: the successor takes only the listeners"), "{report}");
    assert!(report.contains("2 notified") && report.contains("0 forced"), "{report}");

    let mut client = Client::connect(new.address);
    client.get("/work");
    assert!(!client.read_through("done").contains("close"));
}

#[tokio::test(flavor = "multi_thread")]
async fn tonics_own_client_follows_an_upgrade() {
    let home = TempDir::new().unwrap();
    let old = Example::start("tonic", home.path());
    let endpoint = Endpoint::from_shared(format!("http://{}", old.address)).unwrap();
    let mut client = HealthClient::new(endpoint.timeout(TEST_TIMEOUT).connect().await.unwrap());
    let mut check = async || client.check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(check().await.get_ref().status(), ServingStatus::Serving);

    let _new = Example::start("tonic", home.path());
    let report = old.finish();
    assert!(report.contains("1 notified") && report.contains("0 forced"), "{report}");
    assert_eq!(check().await.get_ref().status(), ServingStatus::Serving);
}

#[test]
fn the_codec_example_awaits_tokios_timer_and_cancels_it_for_a_client_that_leaves() {
    let example = Example::start("tokio_codec", Path::new("."));
    let mut client = Client::connect(example.address);
    client.send("2\r\nsoon\n1\n65000\n");
    let answers = "2 ms have passed\nsend a number from 0 to 65535\n1 ms have passed\n";
    assert_eq!(client.read_through("1 ms"), answers);
    client.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(client.rest(), "");

    // The second signal hurries the drain.
    for signal in [Signal::TERM, Signal::INT] {
        kill_process(Pid::from_child(&example.process), signal).unwrap();
    }
    assert!(example.finish().starts_with("drain finished"));
}
