//! Socket activation. The test plays systemd: it binds the sockets, passes them, and keeps them.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{Client, Process, SettingsFile, command, data, http};
use crate::peer::{dial, exchange, handshake};

/// Only a shell can put descriptors at 3 and 4 without `unsafe`, and knows its id before `exec`.
const PASS_SOCKETS: &str = r#"
    exec 3<&0 4>&1 </dev/null >/dev/null
    export LISTEN_FDS=2 LISTEN_PID="${LISTEN_PID:-$$}"
    exec "$@" serve"#;

struct Unit {
    clients: TcpListener,
    api: TcpListener,
    gateway: Command,
    _file: SettingsFile,
}

impl Unit {
    fn new() -> Self {
        let [clients, api] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let (mut gateway, _file) = command("");
        gateway.env("NEAP_LISTENERS__0__ADDRESS", address(&clients).to_string());
        gateway.env("NEAP_API__ADDRESS", address(&api).to_string());
        gateway.env("NEAP_LOG_LEVEL", "warn");
        Self { clients, api, gateway, _file }
    }

    fn passing(&self, sockets: [BorrowedFd; 2]) -> Command {
        let [first, second] = sockets.map(|socket| socket.try_clone_to_owned().unwrap());
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", PASS_SOCKETS, "sh"]).stdin(first).stdout(second);
        shell.arg(self.gateway.get_program()).args(self.gateway.get_args());
        shell.env_clear().envs(self.gateway.get_envs().filter_map(|(key, it)| Some((key, it?))));
        shell
    }

    /// The API's socket comes first, so that only its address can tell what each is for.
    fn service(&self) -> Command {
        self.passing([self.api.as_fd(), self.clients.as_fd()])
    }

    fn start(&self) -> Process {
        Process(self.service().spawn().unwrap())
    }

    fn join(&self) -> Client {
        Client::over(dial(address(&self.clients))).join("a")
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let request = http().post(format!("http://{}{path}", address(&self.api)));
        request.header("X-API-Key", "neap-dev").json(&body).send().unwrap().json().unwrap()
    }
}

fn address(socket: &TcpListener) -> SocketAddr {
    socket.local_addr().unwrap()
}

#[track_caller]
fn assert_refuses(mut service: Command, cause: &str) {
    let mut process = Process(service.stderr(Stdio::piped()).spawn().unwrap());
    let code = process.exit_code();
    let errors = std::io::read_to_string(process.0.stderr.take().unwrap()).unwrap();
    assert!(code == Some(1) && errors.contains(cause), "{code:?}: {errors}");
}

#[test]
fn clients_and_publishers_queue_during_a_restart() {
    let unit = Unit::new();
    let mut first = unit.start();
    let mut client = unit.join();
    let before = unit.post("/api/publish", json!({"channel": "a", "data": 1}));
    assert_eq!(before["result"]["offset"], 1);
    first.signal(Signal::TERM);
    assert_eq!(client.rest().1.0, 3001);
    drop(client);
    assert_eq!(first.exit_code(), Some(0));

    let (mut client, mut publisher) = (dial(address(&unit.clients)), dial(address(&unit.api)));
    client.write_all(handshake("", "").as_bytes()).unwrap();
    let body = json!({"channel": "a", "data": 2}).to_string();
    let head = "POST /api/publish HTTP/1.0\r\nX-API-Key: neap-dev\r\nContent-Length";
    write!(publisher, "{head}: {}\r\n\r\n{body}", body.len()).unwrap();

    let _second = unit.start();
    assert_eq!(exchange(&mut client, "").0, 101);
    let mut answer = String::new();
    publisher.read_to_string(&mut answer).unwrap();
    assert!(answer.contains(r#""offset":2"#), "{answer}");
}

#[test]
fn an_open_dashboard_takes_no_call_from_the_next_process() {
    let unit = Unit::new();
    let mut first = unit.start();
    let url = |path| format!("http://{}{path}", address(&unit.api));
    let watch = http().get(url("/dashboard/watch")).header("X-API-Key", "neap-dev");
    let watch = watch.send().unwrap();
    first.signal(Signal::TERM);
    // The body breaks off when the API has stopped.
    _ = watch.bytes();
    let mut caller = dial(address(&unit.api));
    caller.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
    assert_eq!(first.exit_code(), Some(0));

    let _second = unit.start();
    assert_eq!(exchange(&mut caller, "").0, 200);
}

#[test]
fn an_upgrade_moves_the_passed_sockets() {
    /// It is no child of the test's.
    struct Successor(Pid);

    impl Drop for Successor {
        fn drop(&mut self) {
            _ = kill_process(self.0, Signal::KILL);
        }
    }

    let unit = Unit::new();
    let mut first = unit.start();
    let early = unit.join();
    let answer = unit.post("/admin/upgrade", json!({}));
    let id = answer["process"].as_i64().unwrap_or_else(|| panic!("{answer}"));
    let _second = Successor(Pid::from_raw(id.try_into().unwrap()).unwrap());
    assert_eq!(first.exit_code(), Some(0));

    let late = unit.join();
    unit.post("/api/publish", json!({"channel": "a", "data": "hello"}));
    for mut client in [early, late] {
        assert_eq!(data(&client.next().unwrap()), Some(&json!("hello")));
    }
}

#[test]
fn a_socket_that_cannot_be_used_stops_the_start() {
    let unit = Unit::new();
    let with = |socket: BorrowedFd| unit.passing([unit.api.as_fd(), socket]);

    let stray = TcpListener::bind("127.0.0.1:0").unwrap();
    assert_refuses(with(stray.as_fd()), &format!("a socket at {}, but", address(&stray)));
    assert_refuses(with(unit.api.as_fd()), &format!("{} twice", address(&unit.api)));
    let datagrams = UdpSocket::bind("127.0.0.1:0").unwrap();
    assert_refuses(with(datagrams.as_fd()), "(LISTEN_FDS): fd 4 is not a valid tcp socket");
    let _client = TcpStream::connect(address(&unit.clients)).unwrap();
    assert_refuses(with(unit.clients.accept().unwrap().0.as_fd()), "needs Accept=no");
}

#[test]
fn sockets_that_were_meant_for_another_process_are_left_alone() {
    let unit = Unit::new();
    let mut service = unit.service();
    service.env("LISTEN_PID", std::process::id().to_string());
    assert_refuses(service, &format!("cannot listen on {}", address(&unit.api)));
}
