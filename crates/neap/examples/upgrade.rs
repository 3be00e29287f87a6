//! A chat room that is upgraded in place. Start it, join with `nc 127.0.0.1 7000`, and start it
//! again in another terminal: the new process takes over, and nobody is disconnected.

use std::sync::Arc;
use std::time::Instant;

use neap::codec::framing::Lines;
use neap::{Context, Group, HandOver, Handler, Result, Server};

const MAX_LINE: usize = 1024;

struct Member {
    room: Group<Arc<str>>,
    /// The first line that it sent.
    name: String,
}

impl Handler for Member {
    type Stage = Lines;
    type Event = Arc<str>;

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        self.room.join(cx.handle());
        cx.write("* what is your name?")
    }

    fn read(&mut self, cx: &mut Context<Self>, text: &str) -> Result {
        let text = text.replace(char::is_control, " ");
        if self.name.is_empty() {
            self.name = text;
            return cx.write("* welcome");
        }
        let line = format!("{} via {}: {text}", self.name, std::process::id());
        self.room.broadcast(line.into()).or_else(|_| cx.write("* not sent: the room is too busy"))
    }

    fn event(&mut self, cx: &mut Context<Self>, line: Arc<str>) -> Result {
        cx.write(&line[..line.floor_char_boundary(MAX_LINE)])
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        Some(self.name.clone().into())
    }

    fn imported(&mut self, cx: &mut Context<Self>) -> Result {
        self.room.join(cx.handle());
        Ok(())
    }
}

fn main() -> Result {
    let mut args = std::env::args().skip(1);
    let address = args.next().unwrap_or("127.0.0.1:7000".into());
    let socket = args.next().unwrap_or("chat.sock".into());

    let room = Group::new();
    let member = move |name| (Lines::new(MAX_LINE), Member { room: room.clone(), name });
    let import = member.clone();
    let server = Server::builder()
        .listen(address, move || member(String::new()))
        .hand_over(HandOver::new(socket, move |name| Ok(import(str::from_utf8(name)?.into()))))
        .drain_on_signals()
        .start()?;
    println!("listening on {}", server.local_addr());
    println!("{}", server.wait());
    Ok(())
}
