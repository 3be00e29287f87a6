//! Codecs that own memory, and mappings over codecs.

use std::time::Instant;

use neap_channel::{
    Codec, Context, Error, Handler, Input, Mapped, Mapping, MemoryChannel, Payload, Raw, Result,
    Wire,
};

/// Moves all input into its buffer. It gives a line at a time, or with `is_raw` whatever it has.
struct Buffering {
    buffer: Vec<u8>,
    is_raw: bool,
}

impl Codec for Buffering {
    type In<'a> = Vec<u8>;
    type Out<'a> = Vec<u8>;

    fn decode(&mut self, input: &mut Input<'_>) -> Result<Option<Vec<u8>>> {
        self.buffer.extend(&*input.take_all());
        let line = self.buffer.iter().position(|byte| *byte == b'\n').map(|end| end + 1);
        let length = if self.is_raw { Some(self.buffer.len()) } else { line };
        Ok(length.map(|length| self.buffer.drain(..length).collect()))
    }

    fn encode(&mut self, bytes: Vec<u8>, wire: &mut Wire) -> Result {
        wire.write(b"<");
        wire.write(bytes);
        Ok(())
    }
}

struct Echo;

impl Handler for Echo {
    type Stage = Buffering;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, bytes: Vec<u8>) -> Result {
        cx.write(bytes)
    }
}

#[test]
fn a_codec_with_its_own_buffer_fails_once_a_message_would_be_stuck_there() {
    let mut channel = MemoryChannel::new((Buffering { buffer: Vec::new(), is_raw: false }, Echo));
    ["a", "\nb", "\n"].iter().for_each(|piece| channel.receive(piece));
    assert_eq!(channel.take_output(), b"<a\n<b\n");
    assert!(channel.closing_reason().is_none());

    channel.receive("\n\n\n");
    let reason = channel.closing_reason().unwrap().to_string();
    assert!(reason.starts_with("error: the codec keeps messages in a buffer"), "{reason}");
}

#[test]
fn a_codec_that_passes_on_whatever_it_is_offered_still_works() {
    let mut channel = MemoryChannel::new((Buffering { buffer: Vec::new(), is_raw: true }, Echo));
    ["abc", "d", "ef"].iter().for_each(|piece| channel.receive(piece));
    assert_eq!(channel.take_output(), b"<abc<d<ef");
    assert!(channel.closing_reason().is_none());
}

struct Text;

impl<'a> Mapping<'a, Raw> for Text {
    type In = &'a str;
    type Out = String;

    fn decode(&mut self, bytes: &'a [u8]) -> Result<Self::In> {
        Ok(str::from_utf8(bytes)?)
    }

    fn encode(&mut self, text: Self::Out) -> Result<Payload<'a>> {
        Ok(text.into())
    }

    fn is_movable(&self) -> bool {
        true
    }
}

struct Number {
    is_movable: bool,
}

impl<'a> Mapping<'a, Mapped<Raw, Text>> for Number {
    type In = u8;
    type Out = u8;

    fn decode(&mut self, text: &'a str) -> Result<Self::In> {
        Ok(text.parse()?)
    }

    fn encode(&mut self, number: Self::Out) -> Result<String> {
        Ok(format!("{number};"))
    }

    fn is_movable(&self) -> bool {
        self.is_movable
    }
}

struct Halve;

impl Handler for Halve {
    type Stage = Mapped<Mapped<Raw, Text>, Number>;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, number: u8) -> Result {
        cx.write(number / 2)
    }

    fn error(&mut self, cx: &mut Context<Self>, _: Error) -> Result {
        cx.write(0)
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}

fn halve(is_movable: bool) -> (<Halve as Handler>::Stage, Halve) {
    (Mapped::new(Mapped::new(Raw, Text), Number { is_movable }), Halve)
}

#[test]
fn mappings_stack_and_a_handler_carries_on_after_the_error_of_either() {
    let mut channel = MemoryChannel::new(halve(true));
    [&b"8"[..], b"\xff", b"eight", b"4"].iter().for_each(|message| channel.receive(message));
    assert_eq!(channel.take_output(), b"4;0;0;2;");
}

#[test]
fn a_mapping_decides_whether_its_connection_moves() {
    assert!(MemoryChannel::new(halve(true)).hand_over(|_| Ok(halve(true))).is_ok());
    let error = MemoryChannel::new(halve(false)).hand_over(|_| Ok(halve(true))).unwrap_err();
    assert!(error.to_string().contains("`export` of the stage `neap_channel::"), "{error}");
}
