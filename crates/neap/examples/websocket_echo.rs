//! A WebSocket echo server that drains on SIGTERM or Ctrl-C. `cargo xtask conformance` runs the
//! Autobahn suite against it.

use neap::codec::websocket::{Message, WebSocket};
use neap::{Context, Handler, Limits, Listener, Result, Server};

/// The longest message of the suite.
const MAX_MESSAGE_BYTES: usize = 16 * 1024 * 1024;

struct Echo;

impl Handler for Echo {
    type Stage = WebSocket;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, message: Message) -> Result {
        match message {
            Message::Text(_) | Message::Binary(_) => cx.write(message),
            _ => Ok(()),
        }
    }
}

fn main() -> Result {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:9001".into());
    let limits = Limits::default().max_queued(2 * MAX_MESSAGE_BYTES).back_pressure();
    let listener = Listener::from(address).limits(limits);
    let server = Server::builder()
        .listen(listener, || {
            (WebSocket::accept().allow_deflate().max_message_bytes(MAX_MESSAGE_BYTES), Echo)
        })
        .drain_on_signals()
        .start()?;
    println!("listening on {}", server.local_addr());
    println!("{}", server.wait());
    Ok(())
}
