use std::time::Duration;

use neap_channel::{CloseReason, Idle, MemoryChannel};
use neap_codec::websocket::{Close, Frame, WebSocket, WriteError};

use crate::peer::*;
use crate::support::failure;

#[test]
fn the_peers_close_is_read_and_echoed_and_nothing_behind_it_counts() {
    for code in [1000, 1003, 1007, 1014, 3000, 4999] {
        let echo = Echo::default();
        let mut server = MemoryChannel::new((WebSocket::server(), echo.clone()));
        let late = [frame(FIN | PING, ""), frame(FIN | TEXT, "late")].concat();
        server.receive([frame(TEXT, "half"), close_frame(code, "adiós"), late].concat());
        assert_eq!(echo.notes(), ["active".to_owned(), format!("close {code} adiós")]);
        assert_eq!(server.take_output(), farewell(code));
        assert!(server.is_output_closed());
        server.receive_eof();
        assert!(matches!(server.close_reason(), Some(CloseReason::Peer)));
    }
}

#[test]
fn an_empty_close_reads_as_1005_and_is_echoed_empty() {
    let echo = Echo::default();
    let mut server = MemoryChannel::new((WebSocket::server(), echo.clone()));
    server.receive(frame(FIN | CLOSE, ""));
    assert_eq!(echo.notes(), ["active", "close 1005 "]);
    assert_eq!(server.take_output(), b"\x88\x00");
}

#[test]
fn the_close_code_fits_the_reason() {
    let mut closed = server();
    act(&mut closed, |cx| {
        cx.close();
        Ok(())
    });
    assert_eq!(closed.take_output(), farewell(1000));

    let mut drained = server();
    drained.drain();
    assert_eq!(drained.take_output(), farewell(1001));

    let mut idle = server();
    act(&mut idle, |cx| {
        cx.set_idle(Idle::Reader, Duration::from_secs(1));
        Ok(())
    });
    idle.advance(Duration::from_secs(1));
    assert_eq!(idle.take_output(), farewell(1001));

    let mut failed = server();
    act(&mut failed, |_| Err("a secret".into()));
    assert_eq!(failed.take_output(), farewell(1011));
}

#[test]
fn a_handlers_own_close_is_the_last_frame() {
    let mut server = server();
    act(&mut server, |cx| cx.write(Close::new(3001, "shutdown")));
    assert_eq!(server.take_output(), b"\x88\x0a\x0b\xb9shutdown");
    server.receive(frame(FIN | PING, ""));
    act(&mut server, |cx| cx.write(Close::new(1000, "")));
    assert!(!server.is_output_closed());
    server.receive(close_frame(3001, ""));
    assert_eq!(server.take_output(), b"");
    assert!(server.is_output_closed());
}

#[test]
fn data_cannot_follow_a_close() {
    let mut server = server();
    act(&mut server, |cx| {
        cx.write(Close::new(1000, ""))?;
        assert!(cx.write("late").is_err());
        cx.write(&Frame::text("late"))
    });
    assert_eq!(server.take_output(), farewell(1000));
    assert_eq!(failure::<WriteError, _>(server), WriteError::AfterClose);
}

#[test]
fn a_close_must_have_a_valid_code_and_a_reason_of_123_bytes_at_most() {
    for (code, length, error) in [
        (1000, 124, WriteError::ReasonTooLong),
        (1006, 0, WriteError::BadCloseCode(1006)),
        (1005, 1, WriteError::BadCloseCode(1005)),
    ] {
        let mut server = server();
        act(&mut server, move |cx| cx.write(Close::new(code, &"x".repeat(length))));
        assert_eq!(server.take_output(), farewell(1011));
        assert_eq!(failure::<WriteError, _>(server), error);
    }
    let mut server = server();
    act(&mut server, |cx| cx.write(Close::new(1000, &"x".repeat(123))));
    assert_eq!(server.take_output()[..2], [FIN | CLOSE, 125]);
}
