//! A chat room: each line goes to everybody. Try it with `nc 127.0.0.1 7000` in two terminals.

use std::sync::Arc;

use neap::codec::framing::Lines;
use neap::{Context, Drain, Error, Group, Handler, Limits, Result, Server};

const MAX_LINE: usize = 1024;

/// A member who leaves this much unread is dropped, so that nobody waits for the slowest.
const MAX_UNREAD: usize = 256 * 1024;

struct Member {
    room: Group<Arc<str>>,
}

impl Handler for Member {
    type Stage = Lines;
    type Event = Arc<str>;

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        self.room.join(cx.handle());
        cx.write(format!("* welcome, {} here", self.room.len()))
    }

    fn read(&mut self, cx: &mut Context<Self>, text: &str) -> Result {
        let name = cx.peer_addr().ok_or("a member has no address")?;
        // Control characters could take over the others' terminals.
        let text = text.replace(char::is_control, " ");
        // The line is made once, and every member shares it.
        let line = format!("{name}: {text}");
        if line.len() > MAX_LINE {
            cx.write("* not sent: the line is too long")
        } else if self.room.broadcast(line.into()).is_err() {
            cx.write("* not sent: the room is too busy")
        } else {
            Ok(())
        }
    }

    fn event(&mut self, cx: &mut Context<Self>, line: Arc<str>) -> Result {
        cx.write(&*line)
    }

    fn error(&mut self, cx: &mut Context<Self>, error: Error) -> Result {
        cx.write(format!("* not sent: {error}"))
    }

    fn drain(&mut self, cx: &mut Context<Self>) -> Result<Drain> {
        cx.write("* the server is stopping, goodbye")?;
        cx.close();
        Ok(Drain::Notified)
    }
}

fn main() -> Result {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7000".into());
    let room = Group::new();
    let server = Server::builder()
        .limits(Limits::default().max_queued(MAX_UNREAD))
        .listen(address, move || (Lines::new(MAX_LINE), Member { room: room.clone() }))
        .drain_on_signals()
        .start()?;
    println!("listening on {}", server.local_addr());
    println!("{}", server.wait());
    Ok(())
}
