//! The framing codecs, in any of their settings.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;

use neap::codec::framing::{Delimited, FixedLength, FrameError, LengthField, Lines, Varint};
use neap::{Codec, Context, Error, Handler, MemoryChannel, Payload, Result};

use crate::split::pieces;

/// The frames and errors are the same however the bytes are split, no frame is over the limit, and
/// what a codec agrees to write it reads back.
///
/// The input is a byte each for the codec, its switches, its limit and the split, four more for its
/// other settings, and then the stream.
pub fn check(input: &[u8]) -> usize {
    let &[kind, switches, max, split, a, b, c, d, ref bytes @ ..] = input else { return 0 };
    let [fail_fast, first, second] = [1, 2, 4].map(|bit| switches & bit != 0);
    let max = 1 + usize::from(max);
    let case = Case { bytes, split, longest: max, is_symmetric: true };
    match kind % 5 {
        0 => {
            let (width, offset) = ([1, 2, 3, 4, 8][usize::from(a % 5)], b % 4);
            // Room for any header.
            let longest = max + 16;
            let codec = LengthField::new(longest).width(width).offset(offset).fail_fast(fail_fast);
            let codec = codec.adjustment(c.cast_signed().into());
            let codec = if first { codec.little_endian() } else { codec };
            let codec = if second { codec.strip(d % 16) } else { codec };
            Case { longest, is_symmetric: offset == 0 && !second, ..case }.check(codec)
        }
        1 => case.check(Varint::new(max).fail_fast(fail_fast)),
        2 => {
            let codec = Lines::new(max).fail_fast(fail_fast);
            let codec = if first { codec.crlf() } else { codec };
            let codec = if second { codec.keep_ending() } else { codec };
            Case { longest: max + 2 * usize::from(second), is_symmetric: !second, ..case }
                .check(codec)
        }
        3 => {
            // They overlap, and one may begin another.
            let letters = [a, b, c, d, a];
            let delimiters = letters.chunks(1 + usize::from(switches >> 6));
            let codec = Delimited::new(max, delimiters.take(if first { 5 } else { 1 }));
            let codec = if second { codec.keep_delimiter() } else { codec }.fail_fast(fail_fast);
            Case { longest: max + 4 * usize::from(second), is_symmetric: !second, ..case }
                .check(codec)
        }
        _ => case.check(FixedLength::new(max)),
    }
}

struct Case<'a> {
    bytes: &'a [u8],
    split: u8,
    longest: usize,
    /// A frame is read just as it was written, without a part of its header or its ending.
    is_symmetric: bool,
}

impl Case<'_> {
    fn check<C: Framing>(self, codec: C) -> usize {
        let whole = decode(&codec, [self.bytes]);
        assert_eq!(decode(&codec, pieces(self.bytes, self.split)), whole, "split");
        let frames: Vec<_> = whole.into_iter().flatten().collect();
        assert!(frames.iter().all(|frame| frame.len() <= self.longest), "over the limit");

        if self.is_symmetric {
            let others = pieces(self.bytes, self.split).take(32).map(<[u8]>::to_vec);
            let (written, stream) = encode(&codec, frames.iter().cloned().chain(others).collect());
            assert_eq!(decode(&codec, [&stream[..]]), written, "read back");
        }
        frames.len()
    }
}

type Frames = Vec<Result<Vec<u8>, FrameError>>;
type Seen = Rc<RefCell<Frames>>;

fn decode<'a, C: Framing>(codec: &C, reads: impl IntoIterator<Item = &'a [u8]>) -> Frames {
    let (seen, mut channel) = open(codec, Vec::new());
    reads.into_iter().for_each(|read| channel.receive(read));
    channel.receive_eof();
    assert!(channel.close_reason().is_some(), "it outlives its input");
    seen.take()
}

/// Those of `frames` that the codec took, and the stream that it made of them.
fn encode<C: Framing>(codec: &C, frames: Vec<Vec<u8>>) -> (Frames, Vec<u8>) {
    let (seen, mut channel) = open(codec, frames);
    (seen.take(), channel.take_output())
}

fn open<C: Framing>(codec: &C, to_write: Vec<Vec<u8>>) -> (Seen, MemoryChannel<(C, Recorder<C>)>) {
    let seen = Seen::default();
    let recorder = Recorder { seen: Rc::clone(&seen), to_write, codec: PhantomData };
    (seen, MemoryChannel::new((codec.clone(), recorder)))
}

trait Framing: for<'a> Codec<In<'a>: AsRef<[u8]>, Out<'a> = Payload<'a>> + Clone {}

impl<C: for<'a> Codec<In<'a>: AsRef<[u8]>, Out<'a> = Payload<'a>> + Clone> Framing for C {}

/// Notes each frame that it writes or reads and each error in reading, and carries on.
struct Recorder<C> {
    seen: Seen,
    to_write: Vec<Vec<u8>>,
    codec: PhantomData<C>,
}

impl<C: Framing> Handler for Recorder<C> {
    type Stage = C;
    type Event = ();

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        let written = self.to_write.drain(..).filter(|frame| cx.write(frame.clone()).is_ok());
        self.seen.borrow_mut().extend(written.map(Ok));
        Ok(())
    }

    fn read(&mut self, _: &mut Context<Self>, frame: C::In<'_>) -> Result {
        self.seen.borrow_mut().push(Ok(frame.as_ref().to_vec()));
        Ok(())
    }

    fn error(&mut self, _: &mut Context<Self>, error: Error) -> Result {
        self.seen.borrow_mut().push(Err(*error.downcast().expect("a frame's fault")));
        Ok(())
    }
}
