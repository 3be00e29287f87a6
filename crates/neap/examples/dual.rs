//! One port that serves TLS and plain text. Run it as `dual 127.0.0.1:7000 CHAIN.pem KEY.pem`, and
//! try both `nc 127.0.0.1 7000` and `openssl s_client 127.0.0.1:7000`.

use neap::codec::framing::Lines;
use neap::codec::tls::{Pem, TlsAcceptor};
use neap::{Context, Handler, Limits, Result, Server};

struct Echo;

impl Handler for Echo {
    type Stage = Lines;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, line: &str) -> Result {
        let way = if cx.tls().is_some() { "encrypted" } else { "plain" };
        cx.write(format!("{way}: {line}"))
    }
}

fn main() -> Result {
    let [_, address, chain, key] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: dual ADDRESS CHAIN.pem KEY.pem".into());
    };
    let tls = TlsAcceptor::builder(Pem::file(chain), Pem::file(key)).build()?;
    let pipeline = move || (tls.detect(), Lines::new(4096), Echo);
    let server = Server::builder()
        .limits(Limits::default().back_pressure())
        .listen(address.as_str(), pipeline)
        .drain_on_signals()
        .start()?;
    println!("listening on {}", server.local_addr());
    println!("{}", server.wait());
    Ok(())
}
