use std::io::ErrorKind;
use std::time::Duration;

use futures::FutureExt;
use neap::{Connector, Drain, MemoryChannel, MemorySetup};
use neap_tokio::{Io, IoBridge};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

const MEGABYTE: usize = 1 << 20;

async fn echo(io: Io) -> neap::Result {
    let (mut reader, mut writer) = tokio::io::split(io);
    tokio::io::copy(&mut reader, &mut writer).await?;
    Ok(())
}

fn pattern(length: usize) -> Vec<u8> {
    (0u32..).flat_map(u32::to_le_bytes).take(length).collect()
}

#[test]
fn a_peer_that_does_not_read_is_not_read_from_and_loses_nothing() {
    let mut channel = MemorySetup::default().window(0).open(IoBridge::run(echo));
    channel.receive(pattern(4 * MEGABYTE));
    channel.receive_eof();
    assert!(channel.unread() > 3 * MEGABYTE && channel.queued() < MEGABYTE / 4);
    channel.set_window(None);
    assert!(channel.take_output() == pattern(4 * MEGABYTE));
    assert_eq!(channel.close_reason().unwrap().label(), "peer");
}

#[test]
fn output_outlives_the_stream_for_a_slow_reader_but_not_for_one_that_has_stopped() {
    for (pause, reason) in [(59, "local"), (60, "write_timeout")] {
        let bridge = IoBridge::run(async |mut io| Ok(io.write_all(b"last words").await?));
        let mut channel = MemorySetup::default().window(0).open(bridge);
        channel.advance(Duration::from_secs(pause));
        channel.set_window(None);
        assert_eq!(channel.take_output() == b"last words", reason == "local");
        assert_eq!(channel.closing_reason().unwrap().label(), reason);
    }
}

#[test]
fn a_shutdown_waits_for_the_kernel_and_reading_goes_on() {
    let (bridge, mut io) = IoBridge::new();
    let mut channel = MemorySetup::default().window(0).open(bridge);
    io.write_all(b"question").now_or_never().unwrap().unwrap();
    assert!(io.shutdown().now_or_never().is_none());
    channel.run();
    assert!(io.shutdown().now_or_never().is_none());
    channel.set_window(None);
    io.shutdown().now_or_never().unwrap().unwrap();
    assert!(channel.is_output_closed());

    channel.receive("answer");
    channel.receive_eof();
    let mut answer = String::new();
    io.read_to_string(&mut answer).now_or_never().unwrap().unwrap();
    assert_eq!(answer, "answer");
}

#[test]
fn a_reset_is_an_error_and_no_eof() {
    let (bridge, mut io) = IoBridge::new();
    let mut channel = MemoryChannel::new(bridge);
    channel.receive("a");
    channel.reset();
    assert_eq!(io.read_u8().now_or_never().unwrap().unwrap(), b'a');
    let error = io.read_u8().now_or_never().unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    assert!(io.write_u8(1).now_or_never().unwrap().is_err());
    assert!(io.peer().draining().now_or_never().is_some() && !io.peer().is_draining());
}

#[test]
fn a_drain_tells_the_task_and_ends_no_input() {
    let (bridge, mut io) = IoBridge::new();
    let mut channel = MemoryChannel::new(bridge);
    assert!(io.peer().draining().now_or_never().is_none());
    assert_eq!(channel.drain(), Some(Drain::Finishing));
    assert!(io.peer().draining().now_or_never().is_some() && io.peer().is_draining());
    channel.receive("a");
    assert_eq!(io.read_u8().now_or_never().unwrap().unwrap(), b'a');
    drop(io);
    channel.receive_eof();
    assert_eq!(channel.close_reason().unwrap().label(), "drained");
}

#[test]
fn a_stream_works_from_tokios_threads_on_both_sides() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (for_server, for_client) = (runtime.handle().clone(), runtime.handle().clone());
    let server = builder()
        .on_loop_start(move || neap_tokio::enter(&for_server))
        .listen(ANY_PORT, || IoBridge::run(async |io| tokio::spawn(echo(io)).await?))
        .start()
        .unwrap();

    let address = server.local_addr();
    let echoed = neap::run(async move || {
        neap_tokio::enter(&for_client);
        let (bridge, io) = IoBridge::new();
        Connector::new().connect(address, bridge).await?;
        assert_eq!(io.peer().addr(), Some(address));
        let (mut reader, mut writer) = tokio::io::split(io);
        tokio::spawn(async move {
            writer.write_all(&pattern(20 * MEGABYTE)).await?;
            writer.shutdown().await
        });
        let mut echoed = Vec::new();
        tokio::time::timeout(TEST_TIMEOUT, reader.read_to_end(&mut echoed)).await??;
        Ok(echoed)
    });
    assert!(echoed.unwrap() == pattern(20 * MEGABYTE));
}
