//! Resident memory per idle connection.

use std::sync::Arc;

use anyhow::Result;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use super::CONNECTIONS;
use super::compare::{Bench, Named, cpu_each};
use super::report::Column;
use crate::gateway::Binary;
use crate::generators::{EchoLoad, Shape};
use crate::peers::{Peer, PushServer, PushServerKind, Work};
use crate::process::{Process, WAIT_LIMIT};
use crate::sys;

pub(super) const BYTES: Column = Column { title: "Resident bytes", decimals: 0 };
pub(super) const LOGIN_COLUMNS: [Column; 3] = [
    BYTES,
    Column { title: "CPU per login, µs", decimals: 0 },
    Column { title: "Logins per CPU second", decimals: 0 },
];

/// Fewer connections are opened over TLS, since the handshakes take long.
const TLS_CONNECTIONS: usize = 2_500;

pub(super) fn tcp(bench: &Bench) -> Result<()> {
    let (peers, count) = ([Peer::Neap, Peer::Floor, Peer::Tokio], bench.size(CONNECTIONS));
    let samples = bench.interleave(
        &peers,
        |peer| peer.start(Work::Echo, &[]),
        |_, server| {
            // The first connection pays for what a server has once: threads, code and buffers.
            let mut load = EchoLoad::new(server.address, Shape::SMALL)?;
            load.connect(1)?;
            Ok([growth(&server.process, || load.connect(count))? / count as f64])
        },
    )?;
    bench.print("Idle TCP connection", &peers, [BYTES], &samples);
    Ok(())
}

pub(super) fn compare_logins(
    bench: &Bench,
    servers: &[Named<(PushServerKind, &Binary)>],
) -> Result<()> {
    let count = bench.size(CONNECTIONS);
    let samples = bench.interleave(
        servers,
        |Named(_, (kind, binary))| kind.start(binary, ""),
        |_, server| {
            log_in(&server, count, |index| server.subscribe(index, &server.kind.personal(index)))
        },
    )?;
    bench.print("Idle gateway connection", servers, LOGIN_COLUMNS, &samples);
    Ok(())
}

pub(super) fn logins(bench: &Bench, binary: &Binary) -> Result<()> {
    let kinds = [PushServerKind::Neap, PushServerKind::Nats, PushServerKind::Nchan];
    compare_logins(bench, &kinds.map(|kind| Named(kind.to_string(), (kind, binary))))?;

    let home = TempDir::new()?;
    let (setting, config) = certificate(&home)?;
    let samples = bench.interleave(
        &["neap with TLS"],
        |_| PushServerKind::Neap.start(binary, &setting),
        |_, server| {
            log_in(&server, bench.size(TLS_CONNECTIONS), |index| {
                let session =
                    ClientConnection::new(Arc::clone(&config), server.listener.ip().into())?;
                let stream = sys::connect(server.listener, index, WAIT_LIMIT)?;
                server.subscribe_over(StreamOwned::new(session, stream), index, "")
            })
        },
    )?;
    bench.print("Idle gateway connection over TLS", &["neap with TLS"], LOGIN_COLUMNS, &samples);
    Ok(())
}

pub(super) fn log_in<T>(
    server: &PushServer,
    count: usize,
    open: impl Fn(usize) -> Result<T>,
) -> Result<[f64; 3]> {
    let (mut clients, mut cpu) = (vec![open(0)?], 0.0);
    let bytes = growth(&server.process, || {
        cpu = cpu_each(&server.process, || {
            (1..=count).try_for_each(|index| open(index).map(|client| clients.push(client)))?;
            Ok(count as u64)
        })?;
        Ok(())
    })?;
    Ok([bytes / count as f64, cpu, 1e6 / cpu])
}

pub(super) fn growth(server: &Process, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let before = sys::resident_bytes(server.id())? as f64;
    work()?;
    Ok(sys::resident_bytes(server.id())? as f64 - before)
}

/// An ECDSA P-256 certificate: the listener's setting for it, and a client that trusts it and never
/// resumes a session.
fn certificate(home: &TempDir) -> Result<(String, Arc<ClientConfig>)> {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| home.path().join(name));
    std::fs::write(&cert, made.cert.pem())?;
    std::fs::write(&key, made.signing_key.serialize_pem())?;
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone())?;
    let mut config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.resumption = rustls::client::Resumption::disabled();
    Ok((format!("tls = {{ cert = {cert:?}, key = {key:?} }}"), config.into()))
}
