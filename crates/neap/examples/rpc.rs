//! An RPC server over TLS, for `rpc_client`. Run it as `rpc ADDRESS CHAIN.pem KEY.pem`.
//!
//! A call is a frame with an id and a number of milliseconds to sleep. Calls run side by side, and
//! each is answered under its id when it ends.
//!
//! There is no drain code here. On SIGTERM or Ctrl-C a connection stops reading, finishes what it
//! has spawned, and then closes. So a call that got no answer never ran, and is safe to repeat.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use neap::codec::framing::LengthField;
use neap::codec::tls::{Pem, TlsAcceptor};
use neap::{Context, Handler, Limits, Result, Server};

static EXECUTED: AtomicU64 = AtomicU64::new(0);

async fn execute(id: u64, millis: u16) -> String {
    EXECUTED.fetch_add(1, Ordering::Relaxed);
    neap::executor::sleep(Duration::from_millis(millis.into())).await;
    format!("{id} slept {millis} ms")
}

struct Rpc;

impl Handler for Rpc {
    type Stage = LengthField;
    type Event = String;

    fn read(&mut self, cx: &mut Context<Self>, call: &[u8]) -> Result {
        let (id, millis) = str::from_utf8(call)?.split_once(' ').ok_or("expected `ID MILLIS`")?;
        cx.spawn(execute(id.parse()?, millis.parse()?));
        Ok(())
    }

    fn event(&mut self, cx: &mut Context<Self>, answer: String) -> Result {
        cx.write(answer)
    }
}

fn main() -> Result {
    let [_, address, chain, key] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: rpc ADDRESS CHAIN.pem KEY.pem".into());
    };
    let tls = TlsAcceptor::builder(Pem::file(chain), Pem::file(key)).build()?;
    let pipeline = move || (tls.accept(), LengthField::new(1024), Rpc);
    let server = Server::builder()
        .limits(Limits::default().back_pressure())
        .listen(address.as_str(), pipeline)
        .drain_on_signals()
        .start()?;
    println!("listening on {}", server.local_addr());
    println!("{}", server.wait());
    println!("executed {} calls", EXECUTED.load(Ordering::Relaxed));
    Ok(())
}
