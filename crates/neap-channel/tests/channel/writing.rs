use std::io::ErrorKind;

use bytes::Bytes;
use neap_channel::{CloseReason, Flushed, Limits, MemoryChannel};

use crate::probe::{Log, Probe, Shared, hello_and, obey, outcome, tell};
use crate::rig::Rig;
use crate::stages::{BYTES, Frames, GREETING, HELLO, LINES, Records, seal, unseal};

const ENTRY: usize = 96;
const MIB: usize = 1024 * 1024;

/// Echoes events as they are, to a peer that reads nothing.
fn blocked(log: &Log, limits: Limits) -> MemoryChannel<(Frames, Probe)> {
    let mut channel = MemoryChannel::with_limits((BYTES, log.probe(obey)), limits);
    channel.set_window(0);
    log.take();
    channel
}

fn changes(log: &Log) -> Vec<String> {
    log.take().into_iter().filter(|call| !call.starts_with("event")).collect()
}

/// Echoes, and asks for a receipt after each event.
fn receipted(receipts: &Shared<Flushed>) -> Probe {
    let receipts = receipts.clone();
    Log::new().probe(move |cx, call| {
        obey(cx, call)?;
        if call.starts_with("event") {
            receipts.push(cx.flushed());
        }
        Ok(())
    })
}

fn outcomes(receipts: &Shared<Flushed>) -> Vec<Option<bool>> {
    receipts.take().iter_mut().map(outcome).collect()
}

#[test]
fn a_round_costs_one_record_and_one_write_even_when_it_resumes() {
    let mut channel = Log::new().stacked(|cx, call| match call {
        "complete" => cx.write("done").map(|()| cx.resume()),
        _ => obey(cx, call),
    });
    channel.take_output();
    channel.receive(hello_and("a\nb\npause\nc\n"));
    assert_eq!(channel.take_output(), seal("a\nb\ndone\nc\ndone\n"));
    assert_eq!(channel.writes(), 2, "the greeting and the round");
}

#[test]
fn frames_that_an_event_sets_free_share_its_write() {
    let mut channel = Log::new().lines(|cx, call| match call {
        "complete" => cx.write("done"),
        _ => obey(cx, call),
    });
    channel.receive("pause\na\npause\nb\n");
    channel.take_output();
    for event in ["first", "resume", "second", "resume"] {
        channel.handle().send(event.into()).unwrap();
    }
    assert_eq!(channel.take_output(), b"first\na\nsecond\nb\ndone\n");
    assert_eq!(channel.writes(), 2);
}

#[test]
fn a_large_write_is_gathered_and_queued_by_reference() {
    let large = Bytes::from(vec![b'x'; MIB]);
    let (address, mut rig) = (large.as_ptr(), Rig::new(Limits::default()));
    let probe = Log::new().probe(move |cx, call| match call {
        "read go" => cx.write("head").and_then(|()| cx.write(&large)),
        _ => Ok(()),
    });
    rig.open((BYTES, probe));
    rig.pipes[0].answers.extend([Ok(14), Err(ErrorKind::WouldBlock)]);
    rig.receive(0, &["go"]);
    let writes = &rig.pipes[0].writes;
    assert_eq!((writes[0][0].1, writes[0][1]), (4, (address, MIB)));
    assert_eq!(writes[2], [(address.wrapping_add(10), MIB - 10)]);
    assert_eq!(rig.pipes[0].output.len(), 4 + MIB);
}

#[test]
fn a_connection_that_spends_its_write_budget_goes_on_in_its_next_round() {
    let mut rig = Rig::new(Limits::default());
    rig.open((BYTES, Log::new().probe(obey)));
    rig.pipes[0].answers.extend([Ok(1); 26]);
    rig.receive(0, &["abcdefghijklmnopqrstuvwxyz"]);
    assert_eq!(rig.text(0), "abcdefghijklmnop");
    assert!(rig.channels[0].has_output());
    rig.round(0, |_| {});
    assert_eq!(rig.text(0), "abcdefghijklmnopqrstuvwxyz");
}

#[test]
fn the_write_budget_never_pushes_a_fast_reader_over_the_cap() {
    let probe = Log::new().probe(|cx, _| (0..100).try_for_each(|_| cx.write(&[0; 40_000])));
    let mut channel =
        MemoryChannel::with_limits((BYTES, probe), Limits::default().max_queued(100_000));
    assert_eq!(channel.take_output().len(), 4_000_000);
}

#[test]
fn a_transport_that_takes_zero_bytes_has_failed() {
    let (log, mut rig) = (Log::new(), Rig::new(Limits::default()));
    rig.open((LINES, log.probe(obey)));
    rig.pipes[0].answers.push_back(Ok(0));
    rig.receive(0, &["a\n", ""]);
    assert_eq!(log.calls(), "active, read a, end, closed io: write zero");
}

#[test]
fn writability_changes_above_the_high_mark_and_back_at_the_low_one() {
    let log = Log::new();
    let mut channel = blocked(&log, Limits::default().water_marks(100 + ENTRY, 130 + 2 * ENTRY));
    tell(&mut channel, &"a".repeat(128));
    tell(&mut channel, "bb");
    assert!(changes(&log).is_empty());
    tell(&mut channel, &"c".repeat(127));
    tell(&mut channel, "");
    assert_eq!(changes(&log), ["unwritable"]);
    channel.set_window(128 + 2 + 26);
    assert!(changes(&log).is_empty());
    channel.set_window(1);
    assert_eq!((changes(&log), channel.queued()), (vec!["writable".into()], 100));
}

#[test]
fn a_closed_output_stays_unwritable_without_an_event_when_the_backlog_clears() {
    let log = Log::new();
    let mut channel = blocked(&log, Limits::default().water_marks(0, 0));
    tell(&mut channel, "a");
    tell(&mut channel, "close_output");
    channel.set_window(None);
    assert_eq!(changes(&log), ["unwritable"]);
}

#[test]
fn writability_is_reported_between_frames_and_never_inside_a_callback() {
    let log = Log::new();
    let notes = log.clone();
    let mut channel = log.stacked(move |cx, call| {
        match call {
            "read big" => {
                cx.write(vec![b'x'; 100_000])?;
                drop(cx.flushed());
                notes.push(format!("returns {}", cx.is_writable()));
            }
            "unwritable" => cx.pause(),
            "writable" => cx.resume(),
            _ => {}
        }
        Ok(())
    });
    channel.set_window(0);
    channel.receive(hello_and("big\nnext\n"));
    assert_eq!(log.calls(), "active, read big, returns false, unwritable");
    channel.set_window(None);
    assert_eq!(log.calls(), "writable, read next");
}

#[test]
fn what_is_written_on_a_change_of_writability_is_sent_without_another_event() {
    let probe = Log::new().probe(|cx, call| if call == "active" { Ok(()) } else { cx.write(call) });
    let mut channel =
        MemoryChannel::with_limits((LINES, probe), Limits::default().water_marks(0, 0));
    channel.set_window(0);
    tell(&mut channel, "a");
    channel.set_window(None);
    assert_eq!(channel.take_output(), b"event a\nunwritable\nwritable\n");
}

#[test]
fn a_sender_that_writes_only_while_writable_never_stalls() {
    const TOTAL: usize = 100 * MIB;
    for window in [None, Some(300_000)] {
        let mut left = TOTAL;
        let probe = Log::new().probe(move |cx, call| {
            while call != "active" && left > 0 && cx.is_writable() {
                cx.write(&[0; 4096])?;
                left -= 4096;
            }
            Ok(())
        });
        let limits = Limits::default().water_marks(8 * 1024, 16 * 1024);
        let mut channel = MemoryChannel::with_limits((BYTES, probe), limits);
        channel.set_window(window);
        tell(&mut channel, "go");
        let mut received = 0;
        while received < TOTAL {
            let taken = channel.take_output().len();
            assert!(taken > 0, "stalled after {received} bytes");
            received += taken;
            channel.set_window(window);
        }
        assert_eq!((received, channel.queued()), (TOTAL, 0));
    }
}

#[test]
fn tiny_writes_are_charged_for_their_entries() {
    let log = Log::new();
    let mut channel = blocked(&log, Limits::default());
    (0..675).for_each(|_| tell(&mut channel, "x"));
    assert!(changes(&log).is_empty());
    tell(&mut channel, "x");
    assert_eq!(changes(&log), ["unwritable"]);
}

#[test]
fn a_flood_of_receipts_for_empty_writes_meets_the_cap() {
    let limits = Limits::default().max_queued(10 * ENTRY);
    let mut channel = MemoryChannel::with_limits((BYTES, receipted(&Shared::new())), limits);
    channel.set_window(0);
    tell(&mut channel, "x");
    (0..7).for_each(|_| tell(&mut channel, ""));
    assert!(channel.close_reason().is_none());
    tell(&mut channel, "");
    assert!(matches!(channel.close_reason(), Some(CloseReason::Overflow)));
}

#[test]
fn a_reader_that_falls_behind_the_cap_is_evicted() {
    let log = Log::new();
    let mut channel = blocked(&log, Limits::default().max_queued(1000 + 2 * ENTRY));
    (0..2).for_each(|_| tell(&mut channel, &"x".repeat(500)));
    assert!(changes(&log).is_empty());
    tell(&mut channel, "x");
    assert_eq!((changes(&log), channel.queued()), (vec!["closed overflow".into()], 1001));
}

#[test]
fn the_cap_stops_a_handler_that_writes_in_a_loop() {
    let log = Log::new();
    let mut channel = log.lines(|cx, call| match call {
        "event flood" => (0..20 * 1024).try_for_each(|_| cx.write(&[0; 1023])),
        _ => Ok(()),
    });
    channel.set_window(0);
    tell(&mut channel, "flood");
    assert_eq!(log.trace(), "event flood, closed overflow");
    assert!((15 * MIB..17 * MIB).contains(&channel.queued()));
}

#[test]
fn flushed_resolves_with_the_last_byte_that_the_stages_held() {
    let receipts = Shared::new();
    let mut channel = MemoryChannel::new((Records::default(), LINES, receipted(&receipts)));
    channel.receive(HELLO);
    channel.set_window(seal("abc\n").len() - 1);
    tell(&mut channel, "abc");
    let mut flushed = receipts.take().remove(0);
    assert_eq!(outcome(&mut flushed), None);
    channel.set_window(1);
    assert_eq!(outcome(&mut flushed), Some(true));
    assert_eq!(channel.take_output(), [GREETING, &seal("abc\n")].concat());
}

#[test]
fn flushed_with_nothing_outstanding_resolves_without_a_write() {
    let receipts = Shared::new();
    let mut channel = MemoryChannel::new((BYTES, receipted(&receipts)));
    tell(&mut channel, "");
    assert_eq!((outcomes(&receipts), channel.writes()), (vec![Some(true)], 0));
}

#[test]
fn an_abort_fails_exactly_the_writes_that_the_kernel_has_not_taken() {
    let receipts = Shared::new();
    let mut channel = MemoryChannel::new((BYTES, receipted(&receipts)));
    channel.set_window(MIB + 1);
    (0..3).for_each(|_| tell(&mut channel, &"x".repeat(MIB)));
    tell(&mut channel, "abort");
    assert_eq!(outcomes(&receipts), [Some(true), Some(false), Some(false), Some(false)]);
}

#[test]
fn flushed_fails_by_itself_when_the_channel_is_dropped() {
    let receipts = Shared::new();
    let mut channel = MemoryChannel::new((BYTES, receipted(&receipts)));
    channel.set_window(0);
    tell(&mut channel, "x");
    drop(channel);
    assert_eq!(outcomes(&receipts), [Some(false)]);
}

#[test]
fn dropping_flushed_cancels_no_write() {
    let receipts = Shared::new();
    let mut channel = MemoryChannel::new((BYTES, receipted(&receipts)));
    channel.set_window(0);
    ["a", "b", "c"].into_iter().for_each(|event| tell(&mut channel, event));
    receipts.take();
    channel.set_window(None);
    assert_eq!(channel.take_output(), b"abc");
}

#[test]
fn a_finished_flush_can_start_the_next_write_and_finally_the_close() {
    let log = Log::new();
    let mut letters = "bcdef".chars();
    let mut channel = log.stacked(move |cx, call| {
        if call == "active" {
            cx.write("a")?;
        }
        let Some(letter) = letters.next() else { return obey(cx, "event close") };
        cx.write(letter.to_string())?;
        let flushed = cx.flushed();
        cx.spawn(async { flushed.await.is_ok().to_string() });
        Ok(())
    });
    channel.receive(HELLO);
    assert_eq!(unseal(&channel.take_output()), "a\nb\nc\nd\ne\nf\n$");
    assert_eq!(log.trace(), format!("active{}", ", event true".repeat(5)));
    assert_eq!(channel.writes(), 7, "the greeting, five flushes and the goodbye");
}
