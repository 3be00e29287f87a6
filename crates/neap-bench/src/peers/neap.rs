//! neap: its public API with default settings.

use std::time::{Duration, Instant};

use neap::codec::framing::LengthField;
use neap::codec::websocket::{Message, WebSocket};
use neap::executor::Timer;
use neap::{Context, Handler, Pipeline, Server};

use super::Args;

const TIMER_PERIOD: Duration = Duration::from_secs(25);

pub(super) fn serve<P: Pipeline>(
    args: &Args,
    pipeline: impl Fn() -> P + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let server = Server::builder().threads(args.loops).listen(super::ANY_PORT, pipeline).start()?;
    let (timers, start) = (args.timers, Instant::now());
    let set_timers = move || (1..=timers).for_each(|n| tick(start + TIMER_PERIOD * n / timers));
    server.workers().next().call(set_timers).wait()?;
    super::announce(server.local_addr());
    println!("{}", server.wait());
    Ok(())
}

fn tick(at: Instant) {
    Timer::at(at, move || tick(at + TIMER_PERIOD));
}

pub(super) fn echo() -> impl Pipeline {
    (LengthField::new(size_of::<u32>() + super::MAX_BODY), Echo)
}

pub(super) fn echo_websocket() -> impl Pipeline {
    (WebSocket::accept(), WebSocketEcho)
}

struct Echo;

impl Handler for Echo {
    type Stage = LengthField;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, body: &[u8]) -> neap::Result {
        cx.write(body)
    }
}

struct WebSocketEcho;

impl Handler for WebSocketEcho {
    type Stage = WebSocket;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, message: Message) -> neap::Result {
        match message {
            Message::Text(_) | Message::Binary(_) => cx.write(message),
            _ => Ok(()),
        }
    }
}
