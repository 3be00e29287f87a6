//! Ways to wait for the other side: back-pressure, sends that wait for room, and a bridge in a drain.

use std::pin::pin;
use std::thread;

use futures::executor::block_on;
use futures::{FutureExt, SinkExt, StreamExt};
use neap_channel::{
    Bridge, Connection, Context, Drain, Group, Handler, Limits, MemoryChannel, MemorySetup, Raw,
    Result, SendError,
};

struct Echo;

impl Handler for Echo {
    type Stage = Raw;
    type Event = u8;

    fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
        cx.write(bytes)
    }

    fn event(&mut self, cx: &mut Context<Self>, byte: u8) -> Result {
        cx.write(&[byte])
    }
}

#[test]
fn back_pressure_leaves_input_unread_where_the_default_overflows() {
    let (input, limits) = (vec![7; 1 << 20], Limits::default().max_queued(256 << 10));
    let mut plain = MemorySetup::default().limits(limits).window(0).open(Echo);
    plain.receive(&input);
    assert_eq!(plain.close_reason().unwrap().label(), "overflow");

    let mut channel = MemorySetup::default().limits(limits.back_pressure()).window(0).open(Echo);
    channel.receive(&input);
    assert!(channel.unread() > 800 << 10);
    channel.set_window(None);
    assert!(channel.take_output() == input);
}

#[test]
fn a_send_waits_for_room_and_fails_once_the_connection_has_ended() {
    let mut channel = MemoryChannel::with_limits(Echo, Limits::default().max_events(1));
    let handle = channel.handle();
    handle.send(b'a').unwrap();
    let mut second = pin!(handle.send_async(b'b'));
    assert_eq!(second.as_mut().now_or_never(), None);
    channel.run();
    assert_eq!(second.now_or_never(), Some(Ok(())));
    assert_eq!(channel.take_output(), b"ab");

    handle.send(b'c').unwrap();
    let mut last = pin!(handle.send_async(b'd'));
    assert_eq!(last.as_mut().now_or_never(), None);
    drop(channel);
    assert_eq!(last.now_or_never(), Some(Err(SendError::Closed(b'd'))));
}

#[test]
fn publishers_on_other_threads_lose_nothing_to_full_mailboxes() {
    const EACH: usize = 500;
    let group = Group::new();
    let mut members =
        [1, 3].map(|events| MemoryChannel::with_limits(Echo, Limits::default().max_events(events)));
    members.iter_mut().for_each(|member| assert!(group.join(member.handle())));
    let publishers = [0, 1, 2, 3].map(|number| {
        let group = group.clone();
        thread::spawn(move || (0..EACH).for_each(|_| block_on(group.broadcast_async(number))))
    });
    while !publishers.iter().all(thread::JoinHandle::is_finished) {
        members.iter_mut().for_each(MemoryChannel::run);
        thread::yield_now();
    }
    let [first, second] = members.map(|mut member| member.take_output());
    assert_eq!((first.len(), first), (4 * EACH, second));
}

#[test]
fn a_bridge_that_reads_through_a_drain_gets_all_input() {
    let (bridge, mut connection): (_, Connection<Vec<u8>>) = Bridge::new();
    let mut channel = MemoryChannel::new((Raw, bridge.read_through_drain()));
    assert_eq!(connection.local_addr(), Some(([127, 0, 0, 1], 7000).into()));
    channel.receive("12345");
    assert_eq!(channel.drain(), Some(Drain::Busy));
    assert!(connection.draining().now_or_never().is_some());

    // Closing the sink ends only one direction, as it does outside a drain.
    _ = connection.close().now_or_never();
    channel.run();
    channel.receive("67890");
    assert!(channel.is_output_closed() && !connection.has_eof());
    channel.receive_eof();
    let input = connection.by_ref().map(Result::unwrap).concat().now_or_never().unwrap();
    assert_eq!((&input[..], connection.has_eof()), (&b"1234567890"[..], true));
}

#[test]
fn a_stream_that_a_drain_cuts_short_has_no_eof() {
    for (input, has_ended, is_whole) in
        [("", false, false), ("lost", true, false), ("", true, true)]
    {
        let (bridge, mut connection): (_, Connection<Vec<u8>>) = Bridge::new();
        let mut channel = MemoryChannel::new((Raw, bridge));
        channel.receive(input);
        if has_ended {
            channel.receive_eof();
        }
        channel.drain();
        assert!(connection.next().now_or_never().unwrap().is_none());
        assert_eq!(connection.has_eof(), is_whole);
    }
}
