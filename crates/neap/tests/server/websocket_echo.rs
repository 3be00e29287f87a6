//! The WebSocket example, with tungstenite as its client.

use std::net::TcpStream;

use rustix::process::Signal;
use tungstenite::Message;
use tungstenite::protocol::frame::coding::CloseCode;

use crate::support::*;

#[test]
fn messages_come_back_and_a_drain_says_going_away() {
    let echo = Example::start("websocket_echo");
    let stream = TcpStream::connect(echo.address).unwrap();
    stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    let (mut client, _) = tungstenite::client("ws://localhost/", stream).unwrap();
    for message in [Message::text("héllo"), Message::binary(vec![7; 2 << 20])] {
        client.send(message.clone()).unwrap();
        assert!(client.read().unwrap() == message);
    }

    echo.signal(Signal::TERM);
    let Message::Close(Some(close)) = client.read().unwrap() else { panic!("no close code") };
    assert_eq!(close.code, CloseCode::Away);
    drop(client);
    let report = echo.finish();
    assert!(report.contains("1 notified"), "{report}");
}
