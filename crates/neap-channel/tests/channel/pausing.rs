//! `pause`, `wait`, `spawn` and `detach`.

use neap_channel::{Limits, MemoryChannel};

use crate::probe::{Gates, Log, Probe, feed, hello_and, obey, sealed_splits, tell};
use crate::stages::{Frames, GOODBYE, LINES, Records, seal, unseal};

/// Starts a gated future for each frame that says `wait`, `spawn` or `detach`.
fn starter(log: &Log, gates: &Gates) -> (Records, Frames, Probe) {
    let (gates, notes) = (gates.clone(), log.clone());
    let probe = log.probe(move |cx, call| {
        match call {
            "read wait" => cx.wait(gates.future()),
            "read spawn" => cx.spawn(gates.future()),
            "read detach" => {
                let (work, notes) = (gates.future(), notes.clone());
                cx.detach(async move { notes.push(work.await) });
            }
            _ => obey(cx, call)?,
        }
        Ok(())
    });
    (Records::default(), LINES, probe)
}

#[test]
fn a_pause_holds_back_later_frames_at_every_split() {
    for packets in sealed_splits("a\npause\nb\nc\n") {
        let log = Log::new();
        let mut channel = log.stacked(obey);
        feed(&mut channel, &packets);
        tell(&mut channel, "e");
        assert_eq!(log.calls(), "active, read a, read pause, event e");
        tell(&mut channel, "resume");
        assert_eq!(log.calls(), "event resume, read b, read c");
        assert_eq!(unseal(&channel.take_output()), "a\ne\nb\nc\n");
    }
}

#[test]
fn each_resume_gives_one_frame_and_the_socket_is_read_only_when_the_stages_are_empty() {
    let log = Log::new();
    let mut channel = log.stacked(|cx, call| {
        match call.split_once(' ') {
            Some(("read", _)) => cx.pause(),
            Some(("event", _)) => cx.resume(),
            _ => {}
        }
        Ok(())
    });
    channel.receive([hello_and("1\n2\n"), seal("3\n4")].concat());
    let rest = seal("4\n");
    channel.receive(&rest);
    assert_eq!(log.trace(), "active, read 1, complete");
    for (frame, unread) in [("2", rest.len()), ("3", rest.len()), ("44", 0)] {
        tell(&mut channel, "go");
        assert_eq!(log.trace(), format!("event go, read {frame}, complete"));
        assert_eq!(channel.unread(), unread);
    }
}

#[test]
fn a_pause_in_active_holds_back_what_came_with_the_handshake() {
    let log = Log::new();
    let mut channel =
        log.stacked(|cx, call| obey(cx, if call == "active" { "event pause" } else { call }));
    channel.receive(hello_and("a\n"));
    assert_eq!(log.calls(), "active");
    tell(&mut channel, "resume");
    assert_eq!(log.calls(), "event resume, read a");
}

#[test]
fn the_end_of_input_waits_behind_a_pause() {
    for packets in sealed_splits("pause\na\npause") {
        for in_band in [false, true] {
            let log = Log::new();
            let mut channel = log.stacked(obey);
            let mut packets = packets.clone();
            packets.last_mut().unwrap().extend(in_band.then_some(GOODBYE));
            feed(&mut channel, &packets);
            channel.receive_eof();
            assert_eq!(log.calls(), "active, read pause");
            tell(&mut channel, "resume");
            assert_eq!(log.calls(), "event resume, read a, read pause");
            tell(&mut channel, "resume");
            assert_eq!(log.calls(), "event resume, end, closed peer");
        }
    }
}

#[test]
fn wait_pauses_reading_but_not_events_at_every_split() {
    for packets in sealed_splits("wait\nb\n") {
        let (log, gates) = (Log::new(), Gates::new());
        let mut channel = MemoryChannel::new(starter(&log, &gates));
        feed(&mut channel, &packets);
        channel.receive_eof();
        tell(&mut channel, "resume");
        tell(&mut channel, "e");
        assert_eq!(log.calls(), "active, read wait, event resume, event e");
        gates.open_oldest("done");
        assert_eq!(unseal(&channel.take_output()), "e\ndone\nb\n$");
    }
}

#[test]
fn a_finished_wait_does_not_undo_a_pause() {
    let (log, gates) = (Log::new(), Gates::new());
    let mut channel = MemoryChannel::new(starter(&log, &gates));
    channel.receive(hello_and("wait\nb\n"));
    gates.open_oldest("pause");
    channel.run();
    assert_eq!(log.calls(), "active, read wait, event pause");
}

#[test]
fn spawn_lets_reading_go_on_up_to_the_limit_at_every_split() {
    for packets in sealed_splits("spawn\na\nspawn\nb\n") {
        let (log, gates) = (Log::new(), Gates::new());
        let limits = Limits::default().max_futures(2);
        let mut channel = MemoryChannel::with_limits(starter(&log, &gates), limits);
        feed(&mut channel, &packets);
        assert_eq!(log.calls(), "active, read spawn, read a, read spawn");
        gates.open_oldest("first");
        channel.run();
        assert_eq!(log.calls(), "event first, read b");
    }
}

#[test]
fn detached_work_holds_nothing_up_and_outlives_the_connection_at_every_split() {
    for packets in sealed_splits("detach\na\n") {
        let (log, gates) = (Log::new(), Gates::new());
        let limits = Limits::default().max_futures(1);
        let mut channel = MemoryChannel::with_limits(starter(&log, &gates), limits);
        feed(&mut channel, &packets);
        channel.receive_eof();
        gates.open_oldest("stored");
        channel.run();
        assert_eq!(log.calls(), "active, read detach, read a, end, closed peer, stored");
    }
}

#[test]
fn a_future_is_kept_running_after_the_close_but_its_output_is_dropped() {
    let (log, gates) = (Log::new(), Gates::new());
    let mut channel = MemoryChannel::new(starter(&log, &gates));
    channel.receive(hello_and("wait\n"));
    tell(&mut channel, "abort");
    gates.open_oldest("late");
    channel.run();
    assert_eq!(log.calls(), "active, read wait, event abort, closed aborted");
}

#[test]
fn a_full_mailbox_does_not_lose_the_output_of_a_future() {
    let (log, gates) = (Log::new(), Gates::new());
    let limits = Limits::default().max_events(1);
    let mut channel = MemoryChannel::with_limits(starter(&log, &gates), limits);
    channel.receive(hello_and("wait\n"));
    gates.open_oldest("done");
    tell(&mut channel, "e");
    assert_eq!(log.calls(), "active, read wait, event e, event done");
}
