//! The gateway's other transports, and its compression, beside its plain WebSocket.

use anyhow::Result;

use super::CONNECTIONS;
use super::compare::{Bench, Named};
use super::idle::{LOGIN_COLUMNS, log_in};
use super::push::{self, FanOut, SUBSCRIBERS};
use super::realistic::chat_page;
use crate::gateway::Binary;
use crate::peers::{PushServerKind, Transport};

pub(super) fn streams(bench: &Bench, binary: &Binary) -> Result<()> {
    let transports = [Transport::WebSocket, Transport::Sse, Transport::HttpStream];
    let samples = bench.interleave(
        &transports,
        |transport| transport.start(PushServerKind::Neap, binary),
        |transport, server| {
            log_in(&server, bench.size(CONNECTIONS), |index| transport.subscribe(&server, index))
        },
    )?;
    for (&stream, own) in transports.iter().zip(&samples).skip(1) {
        let title = format!("Idle {stream} client");
        let pair = [own.clone(), samples[0].clone()];
        bench.print(title, &[stream, Transport::WebSocket], LOGIN_COLUMNS, &pair);
    }
    let servers = [Transport::Sse, Transport::WebSocket]
        .map(|it| Named(it.to_string(), (PushServerKind::Neap, it)));
    fan_out(bench, binary, "Fan-out over SSE, per delivery", servers, push::payload)
}

pub(super) fn compression(bench: &Bench, binary: &Binary) -> Result<()> {
    let kinds = [PushServerKind::Neap, PushServerKind::Floor, PushServerKind::Centrifugo];
    let compressed = kinds.map(|kind| Named(kind.to_string(), (kind, Transport::Compressed)));
    let plain = Named("neap, plain".into(), (PushServerKind::Neap, Transport::WebSocket));
    let servers = compressed.into_iter().chain([plain]);
    fan_out(bench, binary, "Compressed fan-out of 2 KiB", servers, chat_page)
}

fn fan_out(
    bench: &Bench,
    binary: &Binary,
    title: &str,
    servers: impl IntoIterator<Item = Named<(PushServerKind, Transport)>>,
    payload: fn(usize) -> String,
) -> Result<()> {
    let (mut subjects, count) = (Vec::new(), bench.size(SUBSCRIBERS));
    for Named(name, (kind, transport)) in servers {
        let server = bench.launch(|| transport.start(kind, binary))?;
        let mut publisher = server.publisher()?;
        publisher.expect_subscribers(count)?;
        let subscribers =
            (0..count).map(|it| transport.subscribe(&server, it)).collect::<Result<_>>()?;
        subjects.push(Named(name, FanOut::new(server, publisher, subscribers, payload)));
    }
    push::compare_bursts(bench, title, &mut subjects, 1)?;
    push::compare_bursts(bench, title, &mut subjects, 16)
}
