use std::io::ErrorKind;
use std::time::Duration;

use neap_channel::{CloseReason, Limits, MemorySetup, TlsInfo};

use crate::probe::{Log, obey};
use crate::rig::Rig;
use crate::stages::LINES;

#[test]
fn a_driver_takes_the_reason_once_and_only_after_the_end() {
    let mut rig = Rig::new(Limits::default());
    rig.open((LINES, Log::new().probe(obey)));
    rig.receive(0, &["fail\n"]);
    assert!(rig.channels[0].take_close_reason().is_none());
    rig.receive(0, &[""]);
    assert!(matches!(rig.channels[0].take_close_reason(), Some(CloseReason::Error(_))));
    assert!(rig.channels[0].take_close_reason().is_none());
    assert!(rig.channels[0].is_active());
}

#[test]
fn the_write_timeout_finds_room_that_the_transport_did_not_report() {
    let mut rig = Rig::new(Limits::default());
    let probe = Log::new().probe(|cx, call| {
        if call == "active" {
            cx.set_write_timeout(Duration::from_secs(1));
        }
        obey(cx, call)
    });
    rig.open((LINES, probe));
    rig.pipes[0].answers.push_back(Err(ErrorKind::WouldBlock));
    rig.receive(0, &["slow\n"]);
    assert_eq!(rig.text(0), "");
    rig.now += Duration::from_secs(1);
    rig.round(0, |round| round.timeout());
    assert_eq!((rig.text(0), rig.channels[0].is_closing()), ("slow\n", false));
}

#[test]
fn a_pipeline_in_memory_starts_with_the_facts_that_the_test_chose() {
    let mut tls = TlsInfo::default();
    tls.protocol = Some(b"h2".into());
    let probe = Log::new().probe(|cx, _| {
        let protocol = cx.tls().and_then(|tls| tls.protocol.clone()).unwrap_or_default();
        cx.write(format!("{:?} {}", cx.peer_addr(), protocol.escape_ascii()))
    });
    let mut channel =
        MemorySetup::default().peer_addr(None).tls(tls).window(7).open((LINES, probe));
    assert_eq!((channel.take_output(), channel.queued()), (b"None h2".into(), 1));
}
