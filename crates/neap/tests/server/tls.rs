//! The TLS examples, with plain rustls as their client.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Output;
use std::sync::Arc;

use neap::codec::tls::rustls::crypto::aws_lc_rs;
use neap::codec::tls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use rustix::process::Signal;
use tempfile::NamedTempFile;

use crate::support::*;

type Stream = BufReader<StreamOwned<ClientConnection, TcpStream>>;

/// An example that serves under a self-signed certificate for `localhost`.
struct Site {
    example: Example,
    pem: NamedTempFile,
    roots: RootCertStore,
}

impl Site {
    fn start(name: &str) -> Self {
        let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let mut pem = NamedTempFile::new().unwrap();
        write!(pem, "{}{}", identity.cert.pem(), identity.signing_key.serialize_pem()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(identity.cert.der().clone()).unwrap();
        let example = Example::spawn(Example::command(name).arg(ANY_PORT).args([pem.path(); 2]));
        Self { example, pem, roots }
    }

    fn connect(&self) -> Stream {
        let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(self.roots.clone())
            .with_no_client_auth();
        let tls = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
        let socket = Client::connect(self.example.address).0.into_inner();
        BufReader::new(StreamOwned::new(tls, socket))
    }

    fn rpc_client(&self, args: &[&str]) -> Output {
        let mut command = Example::command("rpc_client");
        command.arg(self.example.address.to_string()).arg(self.pem.path());
        command.args(args).output().unwrap()
    }
}

fn call(stream: &mut Stream, id: u64, millis: u16) {
    let body = format!("{id} {millis}");
    let frame = [&(body.len() as u32).to_be_bytes(), body.as_bytes()].concat();
    stream.get_mut().write_all(&frame).unwrap();
}

/// The id of the next answer, or `None` at close_notify. rustls makes an error of a bare EOF.
fn answer(stream: &mut Stream) -> Option<u64> {
    stream.fill_buf().unwrap().first()?;
    let mut length = [0; 4];
    stream.read_exact(&mut length).unwrap();
    let mut body = String::new();
    stream.take(u32::from_be_bytes(length).into()).read_to_string(&mut body).unwrap();
    Some(body.split(' ').next().unwrap().parse().unwrap())
}

#[test]
fn a_drained_rpc_server_answers_every_call_that_it_executed() {
    let site = Site::start("rpc");
    let mut stream = site.connect();
    // This one outlasts the 5 s for which a drain is announced.
    call(&mut stream, 0, 6500);
    (1..8).for_each(|id| call(&mut stream, id, 20));
    // Calls start in order, so with any answer the slow one has started.
    let mut answered = BTreeSet::from([answer(&mut stream).unwrap()]);
    site.example.signal(Signal::TERM);

    let mut sent = 8;
    while let Some(id) = answer(&mut stream) {
        assert!(answered.insert(id), "call {id} was answered twice");
        call(&mut stream, sent, 20);
        sent += 1;
    }
    drop(stream);

    let report = site.example.finish();
    assert!(answered.contains(&0), "the slow call was lost");
    assert!(report.ends_with(&format!("executed {} calls\n", answered.len())), "{report}");
    assert!((answered.len() as u64) < sent, "the drain met no new call");
}

#[test]
fn the_rpc_client_prints_every_answer() {
    let output = Site::start("rpc").rpc_client(&["localhost", "50", "0"]);
    assert!(output.status.success(), "{output:?}");
    let answers: BTreeSet<_> = str::from_utf8(&output.stdout).unwrap().lines().collect();
    assert_eq!(answers, ["0 slept 50 ms", "1 slept 0 ms"].into());
}

#[test]
fn the_rpc_client_refuses_a_server_of_another_name() {
    let output = Site::start("rpc").rpc_client(&["elsewhere.test", "0"]);
    assert!(!output.status.success() && output.stdout.is_empty(), "{output:?}");
    assert!(str::from_utf8(&output.stderr).unwrap().contains("elsewhere.test"), "{output:?}");
}

#[test]
fn one_port_serves_tls_and_plain_text() {
    let site = Site::start("dual");
    let (mut plain, mut secure) = (Client::connect(site.example.address), site.connect());
    secure.get_mut().write_all(b"psst\n").unwrap();
    assert_eq!(plain.ask("hello"), "plain: hello");
    assert_eq!(secure.lines().next().unwrap().unwrap(), "encrypted: psst");
}
