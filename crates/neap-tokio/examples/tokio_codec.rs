//! A `tokio_util` codec as a stage, and a tokio timer in a handler. Try it with `nc 127.0.0.1 7000`:
//! each line is a number of milliseconds to wait.

use std::time::Duration;

use neap::{Context, Handler, Limits, Result, Server};
use neap_tokio::TokioCodec;
use tokio_util::codec::LinesCodec;

struct Alarm;

impl Handler for Alarm {
    type Stage = TokioCodec<LinesCodec, String>;
    type Event = u16;

    fn read(&mut self, cx: &mut Context<Self>, line: String) -> Result {
        let Ok(millis) = line.trim().parse::<u16>() else {
            return cx.write("send a number from 0 to 65535");
        };
        // The wait ends early if the client leaves.
        cx.wait_cancellable(async move {
            tokio::time::sleep(Duration::from_millis(millis.into())).await;
            millis
        });
        Ok(())
    }

    fn event(&mut self, cx: &mut Context<Self>, millis: u16) -> Result {
        cx.write(format!("{millis} ms have passed"))
    }
}

#[tokio::main]
async fn main() -> Result {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:7000".into());
    let runtime = tokio::runtime::Handle::current();
    let server = Server::builder()
        .on_loop_start(move || neap_tokio::enter(&runtime))
        .limits(Limits::default().back_pressure())
        .listen(address, || (TokioCodec::new(LinesCodec::new_with_max_length(1024)), Alarm))
        .drain_on_signals()
        .start()?;
    println!("listening on {}", server.local_addr());
    println!("{}", server.closed().await);
    Ok(())
}
