//! A TCP proxy that reads from each side only as fast as the other side takes it.
//!
//! `cargo run --example proxy -- 127.0.0.1:7001 127.0.0.1:7000`

use futures::FutureExt;
use neap::{Address, CloseReason, ConnectError, Connector, Context, Handle, Handler, Raw};
use neap::{Result, Server};

/// What one side tells the other.
enum Event {
    Connected(Result<Handle<Event>, ConnectError>),
    Data(Vec<u8>),
    Writable(bool),
    Eof,
    Gone,
}

/// Either side of a pair. The client's side starts with an address, and the other with a handle.
enum Side {
    Dialling(Address),
    Linked(Handle<Event>),
}

impl Side {
    fn tell_other(&self, event: Event) -> Result {
        match self {
            // If the other side has ended, its last data may still be on its way here.
            Self::Linked(other) if !other.is_closed() => Ok(other.send(event)?),
            _ => Ok(()),
        }
    }
}

impl Handler for Side {
    type Stage = Raw;
    type Event = Event;

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        match self {
            Self::Dialling(upstream) => {
                let side = Self::Linked(cx.handle());
                let connecting = Connector::new().connect(upstream.clone(), side);
                cx.wait(connecting.map(Event::Connected));
            }
            // The client may leave at any time, even before it has heard of this connection.
            Self::Linked(client) => cx.spawn(client.closed().map(|()| Event::Gone)),
        }
        Ok(())
    }

    fn read(&mut self, _: &mut Context<Self>, bytes: &[u8]) -> Result {
        self.tell_other(Event::Data(bytes.to_vec()))
    }

    fn writability(&mut self, cx: &mut Context<Self>) -> Result {
        self.tell_other(Event::Writable(cx.is_writable()))
    }

    fn end_of_input(&mut self, _: &mut Context<Self>) -> Result {
        self.tell_other(Event::Eof)
    }

    fn event(&mut self, cx: &mut Context<Self>, event: Event) -> Result {
        match event {
            Event::Connected(upstream) => {
                *self = Self::Linked(upstream?);
                // The upstream may have spoken first, and a lot.
                self.writability(cx)?;
            }
            Event::Data(bytes) => cx.write(bytes)?,
            Event::Writable(true) => cx.resume(),
            Event::Writable(false) => cx.pause(),
            Event::Eof => cx.close_output(),
            Event::Gone => cx.close(),
        }
        Ok(())
    }

    fn closed(&mut self, _: &mut Context<Self>, reason: &CloseReason) {
        match (self, reason) {
            // Both directions have ended, so the other side ends too once its output is sent.
            (_, CloseReason::Peer) => {}
            (Self::Linked(other), _) => other.close(),
            (Self::Dialling(_), _) => eprintln!("no upstream: {reason}"),
        }
    }
}

fn main() -> Result {
    let mut args = std::env::args().skip(1);
    let (address, upstream) =
        args.next().zip(args.next()).ok_or("usage: proxy ADDRESS UPSTREAM")?;
    let upstream = Address::from(upstream);
    let side = move || Side::Dialling(upstream.clone());
    let server = Server::builder().listen(address, side).drain_on_signals().start()?;
    println!("listening on {}", server.local_addr());
    println!("{}", server.wait());
    Ok(())
}
