//! The gateway's other transports, and its compression, beside its plain WebSocket.

use anyhow::Result;

use super::CONNECTIONS;
use super::compare::{Bench, Named};
use super::idle::{LOGIN_COLUMNS, log_in};
use super::push::{self, FanOut, SUBSCRIBERS};
use super::realistic::chat_page;
use crate::gateway::Binary;
use crate::peers::Transport;

pub(super) fn streams(bench: &Bench, binary: &Binary) -> Result<()> {
    let transports = [Transport::WebSocket, Transport::Sse, Transport::HttpStream];
    let samples = bench.interleave(
        &transports,
        |transport| transport.start(binary),
        |transport, server| {
            log_in(&server, bench.size(CONNECTIONS), |index| transport.subscribe(&server, index))
        },
    )?;
    for (&stream, own) in transports.iter().zip(&samples).skip(1) {
        let title = format!("Idle {stream} client (goal: at most 1.25)");
        let pair = [own.clone(), samples[0].clone()];
        bench.print(title, &[stream, Transport::WebSocket], LOGIN_COLUMNS, &pair);
    }
    let title = "Fan-out over SSE, per delivery (goal: at most 1.15)";
    fan_out(bench, binary, title, Transport::Sse, push::payload)
}

pub(super) fn compression(bench: &Bench, binary: &Binary) -> Result<()> {
    let title = "Compressed fan-out of 2 KiB, per delivery (goal: at most 1.1)";
    fan_out(bench, binary, title, Transport::Compressed, chat_page)
}

fn fan_out(
    bench: &Bench,
    binary: &Binary,
    title: &str,
    transport: Transport,
    payload: fn(usize) -> String,
) -> Result<()> {
    let mut subjects = Vec::new();
    for transport in [transport, Transport::WebSocket] {
        let server = bench.launch(|| transport.start(binary))?;
        let subscribers = (0..bench.size(SUBSCRIBERS)).map(|it| transport.subscribe(&server, it));
        let (subscribers, publisher) = (subscribers.collect::<Result<_>>()?, server.publisher()?);
        let fan_out = FanOut::new(server, publisher, subscribers, payload);
        subjects.push(Named(transport.to_string(), fan_out));
    }
    push::compare_bursts(bench, title, &mut subjects, 1, 4)?;
    push::compare_bursts(bench, title, &mut subjects, 16, 2)
}
