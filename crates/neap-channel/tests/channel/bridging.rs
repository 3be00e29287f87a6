use std::task::{Context, Waker};
use std::time::Duration;

use futures::{FutureExt, SinkExt, StreamExt};
use neap_channel::{
    Bridge, ChannelError, CloseReason, Connection, Drain, Idle, Limits, MemoryChannel, MemorySetup,
    Pipeline, Result,
};

use crate::probe::{Gates, Log};
use crate::stages::{Frames, HELLO, LINES, Records, explode, unseal};

const SECOND: Duration = Duration::from_secs(1);

type Lines = Connection<Vec<u8>, String>;
type Bridged = MemoryChannel<(Frames, Bridge<Frames, Vec<u8>, String>)>;

/// A connection that the test polls by hand.
fn pair(setup: MemorySetup) -> (Bridged, Lines) {
    let (bridge, connection) = Bridge::new();
    (setup.open((LINES, bridge)), connection)
}

fn serve(task: impl AsyncFnOnce(Lines) -> Result + 'static) -> Bridged {
    MemoryChannel::new((LINES, Bridge::run(task)))
}

/// Answers each line once the test opens a gate.
fn gated(gates: &Gates) -> Bridged {
    let gates = gates.clone();
    serve(async move |mut connection| {
        while let Some(line) = connection.next().await {
            let line = String::from_utf8(line?)?;
            connection.send(line + &gates.future().await).await?;
        }
        Ok(())
    })
}

/// What the stream has ready, with `$` for its end.
fn take(connection: &mut Lines) -> String {
    let mut items = Vec::new();
    while let Some(item) = connection.next().now_or_never() {
        items.push(match item {
            Some(Ok(line)) => String::from_utf8(line).unwrap(),
            Some(Err(error)) => format!("!{error}"),
            None => return items.join(" ") + "$",
        });
    }
    items.join(" ")
}

fn put(connection: &mut Lines, line: &str) -> bool {
    connection.feed(line.into()).now_or_never().is_some_and(|fed| fed.is_ok())
}

fn closing<P: Pipeline>(channel: &MemoryChannel<P>) -> String {
    channel.closing_reason().map_or("open".into(), ToString::to_string)
}

#[test]
fn a_long_exchange_arrives_whole_and_in_order() {
    let mut channel = serve(async |connection| {
        let (sink, stream) = connection.split();
        stream.map(|line| Ok(String::from_utf8(line?)?)).forward(sink).await
    });
    let text: String = (0..20_000).map(|number| format!("{number}\n")).collect();
    channel.receive(&text);
    channel.receive_eof();
    assert!(channel.take_output() == text.as_bytes());
    assert_eq!(channel.close_reason().unwrap().label(), "peer");
}

#[test]
fn reading_pauses_while_the_task_takes_nothing() {
    let (mut channel, mut connection) = pair(MemorySetup::default());
    channel.receive("a\n".repeat(20));
    channel.receive("b\n");
    assert_eq!(channel.unread(), 2);
    assert_eq!(take(&mut connection), ["a"; 16].join(" "));
    channel.run();
    assert_eq!(take(&mut connection), "a a a a b");
}

#[test]
fn the_sink_takes_a_bounded_amount_from_a_task_that_never_yields() {
    let limits = Limits::default().water_marks(100, 200);
    let (mut channel, mut connection) = pair(MemorySetup::default().limits(limits).window(0));
    let line = "x".repeat(19);
    assert_eq!((0..100).take_while(|_| put(&mut connection, &line)).count(), 16);
    channel.run();
    assert!(!put(&mut connection, &line), "unwritable");
    channel.set_window(None);
    assert_eq!(channel.take_output().len(), 16 * 20);
    assert!(put(&mut connection, &line));
}

#[test]
fn large_messages_wait_for_writability_even_after_a_drop() {
    for peer_reads in [true, false] {
        let limits = Limits::default().max_queued(250_000);
        let (mut channel, mut connection) = pair(MemorySetup::default().limits(limits).window(0));
        (0..10).for_each(|_| assert!(put(&mut connection, &"x".repeat(99_999))));
        drop(connection);
        channel.advance(4 * SECOND);
        channel.set_window((!peer_reads).then_some(0));
        channel.advance(SECOND);
        let expected = if peer_reads { (1_000_000, "local") } else { (0, "lingered") };
        assert_eq!((channel.take_output().len(), &*closing(&channel)), expected);
    }
}

#[test]
fn a_send_ends_when_the_kernel_has_the_last_byte() {
    let log = Log::new();
    let (mut channel, mut connection) = pair(MemorySetup::default().window(3));
    let sent = log.clone();
    channel.spawn(async move {
        for line in ["abc", "def"] {
            sent.push(format!("{}", connection.send(line.into()).await.is_ok()));
        }
    });
    assert_eq!(log.trace(), "");
    channel.set_window(1);
    assert_eq!(log.trace(), "true");
    channel.reset();
    assert_eq!(log.trace(), "false");
}

#[test]
fn closing_the_sink_leaves_the_stream_open() {
    let (mut channel, mut connection) = pair(MemorySetup::default());
    put(&mut connection, "last");
    assert!(connection.close().now_or_never().is_none());
    assert_eq!(channel.take_output(), b"last\n");
    assert!(channel.is_output_closed());
    connection.close().now_or_never().unwrap().unwrap();
    let refusal = connection.feed("more".into()).now_or_never().unwrap().unwrap_err();
    assert_eq!(refusal.downcast_ref(), Some(&ChannelError::Closed));
    channel.receive("reply\n");
    channel.receive_eof();
    assert_eq!(take(&mut connection), "reply$");
}

#[test]
fn replies_follow_the_peers_eof() {
    let gates = Gates::new();
    let mut channel = gated(&gates);
    channel.receive("a\n");
    channel.receive_eof();
    gates.open_oldest("!");
    assert_eq!(channel.take_output(), b"a!\n");
    assert_eq!(channel.close_reason().unwrap().label(), "peer");
}

#[test]
fn an_abnormal_close_is_the_last_item_and_the_sinks_error() {
    let (mut channel, mut connection) = pair(MemorySetup::default());
    channel.receive("a\n");
    channel.abort(CloseReason::Shutdown);
    assert_eq!(take(&mut connection), "a !shutdown$");
    let error = connection.feed("b".into()).now_or_never().unwrap().unwrap_err();
    assert!(matches!(error.downcast_ref(), Some(CloseReason::Shutdown)));
}

#[test]
fn bad_input_costs_no_reply_to_what_came_before() {
    for bad in ["bad", "stuck"] {
        let gates = Gates::new();
        let mut channel = gated(&gates);
        channel.receive(format!("a\n{bad}\nb\n"));
        gates.open_oldest("!");
        assert_eq!(channel.take_output(), b"a!\n");
        assert!(channel.is_output_closed());
        assert_eq!(closing(&channel), format!("error: {bad} frame"));
    }
}

#[test]
fn a_message_that_cannot_be_encoded_fails_the_flush_at_once() {
    let (mut channel, mut connection) = pair(MemorySetup::default());
    for line in ["a", "b\nc", "d"] {
        put(&mut connection, line);
    }
    assert_eq!(channel.take_output(), b"a\n");
    let error = connection.flush().now_or_never().unwrap().unwrap_err();
    assert_eq!(error.to_string(), "error: delimiter in frame");
}

#[test]
fn the_tasks_end_decides_how_the_connection_closes() {
    for (line, reason) in [("ok", "local"), ("fail", "error: told to"), ("panic", "panicked")] {
        let mut channel = serve(async |mut connection| {
            let line = connection.next().await.unwrap()?;
            connection.feed("bye".into()).await?;
            match &line[..] {
                b"ok" => Ok(()),
                b"fail" => Err("told to".into()),
                _ => explode(),
            }
        });
        channel.receive(format!("{line}\n"));
        assert_eq!(closing(&channel), reason);
        assert_eq!(channel.take_output() == b"bye\n", line != "panic");
    }
}

#[test]
fn a_panic_aborts_at_once_though_output_is_stuck() {
    let task = Bridge::run(async |mut connection: Lines| {
        connection.feed("x".into()).await?;
        connection.feed("y".into()).await?;
        connection.next().await;
        connection.start_send_unpin("z".into())?;
        explode()
    });
    let stuck = MemorySetup::default().window(0).limits(Limits::default().water_marks(0, 0));
    let mut channel = stuck.open((LINES, task));
    channel.receive("go\n");
    assert!(matches!(channel.close_reason(), Some(CloseReason::Panicked)));
}

#[test]
fn a_drain_waits_for_the_reply_in_hand_and_takes_no_more() {
    let gates = Gates::new();
    let mut channel = gated(&gates);
    channel.receive("a\nb\n");
    assert_eq!(channel.drain(), Some(Drain::Busy));
    channel.receive("c\n");
    assert_eq!((channel.drain(), channel.unread()), (Some(Drain::Busy), 2));
    gates.open_oldest("!");
    assert_eq!(channel.take_output(), b"a!\n");
    assert_eq!(closing(&channel), "drained");
}

#[test]
fn a_task_that_only_waits_is_notified_at_once() {
    let gates = Gates::new();
    let mut channel = gated(&gates);
    channel.receive("a\n");
    gates.open_oldest("!");
    assert_eq!(channel.drain(), Some(Drain::Notified));
    assert_eq!(closing(&channel), "drained");
}

#[test]
fn a_task_that_reads_ahead_of_its_replies_is_busy() {
    let (mut channel, mut connection) = pair(MemorySetup::default());
    channel.receive("a\n");
    assert_eq!(take(&mut connection), "a");
    assert_eq!(channel.drain(), Some(Drain::Busy));
    assert!(connection.is_draining());
    assert_eq!(take(&mut connection), "$");
    put(&mut connection, "reply");
    _ = connection.poll_close_unpin(&mut Context::from_waker(Waker::noop()));
    assert_eq!(channel.take_output(), b"reply\n");
    assert_eq!(closing(&channel), "drained");
}

#[test]
fn code_that_only_sends_can_await_the_drain() {
    let mut channel = serve(async |mut connection| {
        connection.draining().await;
        connection.draining().await;
        connection.send("reconnect".into()).await
    });
    assert_eq!(channel.take_output(), b"");
    assert_eq!(channel.drain(), Some(Drain::Notified));
    assert_eq!(channel.take_output(), b"reconnect\n");
    assert_eq!(closing(&channel), "drained");
}

#[test]
fn the_task_starts_after_the_handshake_and_sees_its_outcome() {
    let bridge = Bridge::run(async |mut connection: Lines| {
        let name = connection.tls().unwrap().server_name.unwrap();
        connection.send(format!("{name} {}", connection.peer_addr().unwrap())).await
    });
    let mut channel = MemoryChannel::new((Records::default(), LINES, bridge));
    assert!(!channel.is_active());
    channel.receive(HELLO);
    assert!(channel.is_active());
    assert_eq!(unseal(&channel.take_output()), "example.test 127.0.0.1:50000\n$");
}

#[test]
fn a_bridge_that_is_never_opened_fails_its_connection() {
    let (bridge, mut connection) = Bridge::<Frames, _, _>::new();
    assert_eq!(take(&mut connection), "");
    drop(bridge);
    assert_eq!(take(&mut connection), "!aborted$");
}

#[test]
fn a_task_sets_its_own_timeouts() {
    let (mut channel, mut connection) = pair(MemorySetup::default());
    connection.set_idle(Idle::Reader, SECOND);
    channel.advance(SECOND);
    assert_eq!(take(&mut connection), "!reader_idle$");

    let (mut channel, mut connection) = pair(MemorySetup::default().window(0));
    connection.set_write_timeout(SECOND);
    put(&mut connection, "a");
    channel.advance(SECOND);
    assert_eq!(take(&mut connection), "!write_timeout$");
}

#[test]
fn a_client_and_a_server_talk_in_memory() {
    let mut server = serve(async |mut connection| {
        let count = connection.by_ref().count().await;
        connection.send(count.to_string()).await
    });
    let log = Log::new();
    let answers = log.clone();
    let mut client = serve(async move |mut connection| {
        connection.send("a".into()).await?;
        connection.send("b".into()).await?;
        connection.close().await?;
        answers.push(String::from_utf8(connection.next().await.unwrap()?)?);
        Ok(())
    });
    client.exchange(&mut server);
    assert_eq!(log.trace(), "2");
    assert!(client.close_reason().is_some() && server.close_reason().is_some());
}
