//! Decoding a client's frames, from the socket's buffer to the handler.
//!
//! Each figure includes the in-memory channel's two copies of the input. `raw` is that cost alone.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use neap_channel::{Context, Handler, Incoming, MemoryChannel, Pipeline, Raw, Result, Stage};
use neap_codec::websocket::WebSocket;
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};

/// About as much as one read brings.
const BATCH_BYTES: usize = 48 * 1024;

struct Discard<S>(std::marker::PhantomData<S>);

impl<S: Stage> Handler for Discard<S> {
    type Stage = S;
    type Event = ();

    fn read(&mut self, _: &mut Context<Self>, message: Incoming<'_, Self>) -> Result {
        black_box(message);
        Ok(())
    }
}

fn discarding<S: Stage>(stage: S) -> MemoryChannel<impl Pipeline> {
    MemoryChannel::new((stage, Discard(std::marker::PhantomData)))
}

/// One message in masked frames of at most `fragment_bytes`.
fn encode(kind: Data, payload: &str, fragment_bytes: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    let pieces = payload.as_bytes().chunks(fragment_bytes);
    let last = pieces.len() - 1;
    for (index, piece) in pieces.enumerate() {
        let kind = if index == 0 { kind } else { Data::Continue };
        let mut frame = Frame::message(piece.to_vec(), OpCode::Data(kind), index == last);
        frame.header_mut().mask = Some([1, 2, 3, 4]);
        frame.format(&mut bytes).expect("a vector takes every write");
    }
    bytes
}

fn measure(criterion: &mut Criterion, name: &str, stage: impl Stage, message: &[u8]) {
    let messages = (BATCH_BYTES / message.len()).max(1);
    let input = message.repeat(messages);
    let mut channel = discarding(stage);
    criterion
        .benchmark_group("decode")
        .throughput(Throughput::ElementsAndBytes {
            elements: messages as u64,
            bytes: input.len() as u64,
        })
        .bench_function(name, |bencher| bencher.iter(|| channel.receive(&input)));
    assert!(!channel.is_output_closed(), "the stage refused the input");
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    measure(&mut criterion, "raw", Raw, &[0; BATCH_BYTES]);
    for (name, kind, payload, fragment_bytes) in [
        ("binary 16 B", Data::Binary, "a".repeat(16), usize::MAX),
        ("binary 16 KiB", Data::Binary, "a".repeat(16 << 10), usize::MAX),
        ("binary 256 KiB, over several reads", Data::Binary, "a".repeat(256 << 10), usize::MAX),
        ("ascii 128 B", Data::Text, "a".repeat(128), usize::MAX),
        ("cyrillic 16 KiB", Data::Text, "ж".repeat(8 << 10), usize::MAX),
        ("cyrillic 16 KiB, in fragments", Data::Text, "ж".repeat(8 << 10), 1001),
    ] {
        measure(&mut criterion, name, WebSocket::server(), &encode(kind, &payload, fragment_bytes));
    }
    criterion.final_summary();
}
