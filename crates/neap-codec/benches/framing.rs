//! Echoing frames through each codec, from the socket's buffer to the handler and back.
//!
//! Each figure includes the in-memory channel's copies. `raw` is that cost alone.

use std::hint::black_box;
use std::marker::PhantomData;

use criterion::{Criterion, Throughput};
use neap_channel::{Codec, Context, Handler, MemoryChannel, Payload, Raw, Result};
use neap_codec::framing::{Delimited, FixedLength, LengthField, Lines, Varint};

const FRAME_BYTES: usize = 64;
const FRAMES_PER_READ: usize = 512;

struct Echo<C>(PhantomData<C>);

impl<C: for<'a> Codec<In<'a>: AsRef<[u8]>, Out<'a> = Payload<'a>>> Handler for Echo<C> {
    type Stage = C;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, frame: C::In<'_>) -> Result {
        cx.write(frame.as_ref())
    }
}

fn echo<C>(criterion: &mut Criterion, name: &str, codec: C, header: &[u8], ending: &[u8])
where
    C: for<'a> Codec<In<'a>: AsRef<[u8]>, Out<'a> = Payload<'a>>,
{
    let input = [header, &[b'a'; FRAME_BYTES], ending].concat().repeat(FRAMES_PER_READ);
    let mut channel = MemoryChannel::new((codec, Echo(PhantomData)));
    let mut round = || {
        channel.receive(black_box(&input));
        channel.take_output()
    };
    assert_eq!(round(), input);
    let mut group = criterion.benchmark_group("echo");
    group.throughput(Throughput::Elements(FRAMES_PER_READ as u64));
    group.bench_function(name, |bencher| bencher.iter(&mut round));
}

fn main() {
    let criterion = &mut Criterion::default().configure_from_args();
    let length = FRAME_BYTES as u8;
    echo(criterion, "raw", Raw, b"", b"");
    echo(criterion, "length field", LengthField::new(1024), &[0, 0, 0, length], b"");
    echo(criterion, "varint", Varint::new(1024), &[length], b"");
    echo(criterion, "lines", Lines::new(1024), b"", b"\n");
    echo(criterion, "delimited", Delimited::new(1024, ["\0"]), b"", b"\0");
    echo(criterion, "fixed length", FixedLength::new(FRAME_BYTES), b"", b"");
    criterion.final_summary();
}
