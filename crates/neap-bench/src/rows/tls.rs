//! The gateway's movable TLS, beside the TLS that stays in rustls.

use std::sync::Arc;

use anyhow::Result;
use rustls::{ClientConnection, StreamOwned};

use super::compare::{Bench, Named};
use super::idle::{LOGIN_COLUMNS, log_in};
use super::push::{self, FanOut, SUBSCRIBERS};
use crate::certificate::Certificate;
use crate::gateway::Binary;
use crate::generators::Receiver;
use crate::peers::{Features, PushServer, PushServerKind};
use crate::process::WAIT_LIMIT;
use crate::sys;

/// Fewer connections are opened than without TLS, since the handshakes take long.
const CONNECTIONS: usize = 10_000;

pub(super) fn run(bench: &Bench, binary: &Binary) -> Result<()> {
    let certificate = Certificate::new()?;
    let kinds = [Named("movable".into(), true), Named("rustls".into(), false)];
    let start = |&Named(_, is_movable): &Named<bool>| {
        let tls = &certificate.setting(is_movable);
        PushServerKind::Neap.start(binary, Features { tls, ..Features::default() })
    };
    let subscribe = |server: &PushServer, index| -> Result<Box<dyn Receiver>> {
        let session =
            ClientConnection::new(Arc::clone(&certificate.client), server.listener.ip().into())?;
        let stream = sys::connect(server.listener, index, WAIT_LIMIT)?;
        Ok(Box::new(server.subscribe_over(StreamOwned::new(session, stream), index, "")?))
    };

    let samples = bench.interleave(&kinds, start, |_, server| {
        log_in(&server, bench.size(CONNECTIONS), |index| subscribe(&server, index))
    })?;
    bench.print("Idle gateway connection over TLS", &kinds, LOGIN_COLUMNS, &samples);

    let mut subjects = Vec::new();
    for kind in &kinds {
        let server = bench.launch(|| start(kind))?;
        let subscribers = (0..bench.size(SUBSCRIBERS)).map(|index| subscribe(&server, index));
        let (subscribers, publisher) = (subscribers.collect::<Result<_>>()?, server.publisher()?);
        subjects.push(Named(
            kind.to_string(),
            FanOut::new(server, publisher, subscribers, push::payload),
        ));
    }
    let title = "Fan-out over TLS, per delivery";
    push::compare_bursts(bench, title, &mut subjects, 1)?;
    push::compare_bursts(bench, title, &mut subjects, 16)
}
