//! A TCP proxy that reads from each side only as fast as the other side takes it.
//!
//! `cargo run --example proxy -- 127.0.0.1:7001 127.0.0.1:7000`

use std::time::Duration;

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
    Flushed,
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
        cx.set_write_timeout(Duration::from_secs(60));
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
            // A peer that takes no more may have said why, so reading goes on after a failed write.
            Event::Data(bytes) => _ = cx.write(bytes),
            Event::Writable(true) => cx.resume(),
            Event::Writable(false) => cx.pause(),
            Event::Eof => cx.close_output(),
            // A close gives a slow reader only seconds, so it waits for the queue.
            Event::Gone => {
                let flushed = cx.flushed();
                cx.wait(flushed.map(|_| Event::Flushed));
            }
            Event::Flushed => cx.close(),
        }
        Ok(())
    }

    fn closed(&mut self, _: &mut Context<Self>, reason: &CloseReason) {
        match self {
            Self::Linked(_) => _ = self.tell_other(Event::Gone),
            Self::Dialling(_) => eprintln!("no upstream: {reason}"),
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
