//! What a channel allocates. The counting allocator is global, so these tests have their own binary.

use std::io::{self, ErrorKind, IoSlice, Read};
use std::time::Instant;

use allocation_counter::measure;
use neap_channel::driver::{Batch, Channel, Host, Inbox, Transport};
use neap_channel::{BoxStage, Codec, Context, Group, Handler, Input, Limits, Result, Wire};

/// Frames behind a one-byte length.
struct Short;

impl Codec for Short {
    type In<'a> = &'a [u8];
    type Out<'a> = &'a [u8];

    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<&'a [u8]>> {
        Ok(input.take(1 + usize::from(input[0])).map(|frame| &frame[1..]))
    }

    fn encode(&mut self, body: &[u8], wire: &mut Wire) -> Result {
        wire.write(&[u8::try_from(body.len())?]);
        wire.write(body);
        Ok(())
    }
}

struct Echo;

impl Handler for Echo {
    type Stage = Short;
    type Event = u8;

    fn read(&mut self, cx: &mut Context<Self>, frame: &[u8]) -> Result {
        cx.write(frame)
    }

    fn event(&mut self, cx: &mut Context<Self>, event: u8) -> Result {
        cx.write(&[event][..])
    }
}

struct Socket<'a> {
    input: &'a [u8],
    writable: bool,
}

impl Transport for Socket<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.input.is_empty() {
            Err(ErrorKind::WouldBlock.into())
        } else {
            self.input.read(buffer)
        }
    }

    fn write(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let total = slices.iter().map(|slice| slice.len()).sum();
        if self.writable { Ok(total) } else { Err(ErrorKind::WouldBlock.into()) }
    }

    fn shutdown(&mut self) -> io::Result<()> {
        Ok(())
    }
}

type Stack = (Option<BoxStage>, Short, Echo);

/// A channel, and a loop whose own buffers have grown to their full size.
struct Server {
    channel: Channel<Stack>,
    inbox: Inbox<u8>,
    batch: Batch,
}

impl Server {
    fn new() -> Self {
        let (host, inbox) = Host::new(Limits::default(), drop);
        let channel = |key| Channel::new((None, Short, Echo), host.clone(), key, None);
        let mut server = Self { channel: channel(0), inbox, batch: Batch::default() };
        server.start();
        server.receive(&[255; 64 * 1024], true);
        let opening = measure(|| {
            server.channel = channel(1);
            server.start();
        });
        assert_eq!(opening.count_total, 0);
        server
    }

    fn start(&mut self) {
        let mut socket = Socket { input: &[], writable: true };
        let mut round = self.channel.round(&mut socket, &mut self.batch, Instant::now());
        round.start();
        round.finish();
    }

    fn receive(&mut self, input: &[u8], writable: bool) {
        let mut socket = Socket { input, writable };
        let mut round = self.channel.round(&mut socket, &mut self.batch, Instant::now());
        round.read(&mut [0; 64 * 1024]);
        round.finish();
    }

    fn deliver(&mut self) {
        self.inbox.deliver(|_, mail| {
            let mut socket = Socket { input: &[], writable: true };
            let mut round = self.channel.round(&mut socket, &mut self.batch, Instant::now());
            mail.for_each(|mail| round.mail(mail));
            round.finish();
        });
    }
}

#[test]
fn a_small_echo_allocates_nothing() {
    let mut server = Server::new();
    assert_eq!(measure(|| server.receive(b"\x05hello", true)).count_total, 0);
    assert_eq!(server.channel.sent(), 6);
}

#[test]
fn a_channel_owns_no_buffer_once_it_is_idle_again() {
    let mut server = Server::new();
    let busy = measure(|| server.receive(b"\x05hello\x05wor", false));
    assert!(busy.bytes_current > 0);
    let idle = measure(|| server.receive(b"ld", true));
    assert_eq!(busy.bytes_current + idle.bytes_current, 0);
    assert_eq!(server.channel.sent(), 12);
}

#[test]
fn a_short_partial_frame_does_not_keep_a_whole_read() {
    let mut server = Server::new();
    let kept = measure(|| {
        server.receive(&[255], true);
        server.receive(&[255; 64 * 1024], true);
    });
    assert!((1..256).contains(&kept.bytes_current), "{} bytes", kept.bytes_current);
}

#[test]
fn events_and_broadcasts_allocate_nothing_once_the_inbox_has_grown() {
    let mut server = Server::new();
    let (handle, group) = (server.channel.handle(), Group::new());
    group.join(handle.clone());
    let mut batch = || {
        handle.send(1).unwrap();
        group.broadcast(2).unwrap();
        server.deliver();
    };
    // The inbox and the senders swap two queues.
    batch();
    batch();
    assert_eq!(measure(batch).count_total, 0);
    assert_eq!(server.channel.sent(), 12);
}

#[test]
fn abandoned_waits_for_the_close_do_not_pile_up() {
    let mut server = Server::new();
    let handle = server.channel.handle();
    let kept = measure(|| (0..10_000).for_each(|_| drop(handle.closed())));
    assert!(kept.bytes_current < 1024, "{} bytes", kept.bytes_current);
}

#[test]
fn mail_is_not_kept_once_the_inbox_has_gone() {
    let Server { mut channel, inbox, .. } = Server::new();
    let handle = channel.handle();
    drop(inbox);
    assert_eq!(measure(|| handle.close()).bytes_current, 0);
}
