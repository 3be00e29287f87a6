//! An echo server that drains on SIGTERM or Ctrl-C. Try it with `nc 127.0.0.1 7000`.

use neap::{Context, Handler, Limits, Raw, Result, Server};

struct Echo;

impl Handler for Echo {
    type Stage = Raw;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
        cx.write(bytes)
    }
}

fn main() -> Result {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7000".into());
    let limits = Limits::default().back_pressure();
    let server =
        Server::builder().limits(limits).listen(address, || Echo).drain_on_signals().start()?;
    println!("listening on {}", server.local_addr());
    println!("{}", server.wait());
    Ok(())
}
