//! A TLS server that tells each client who it is, and closes:
//! `whoami ADDRESS CLIENT_ROOTS.pem SITE.pem... [--proxy]`.
//!
//! Each site's file holds its chain and its key. With `--proxy`, a PROXY header comes before TLS,
//! as a load balancer sends it.

use neap::codec::proxy::Proxy;
use neap::codec::tls::{Pem, TlsAcceptor};
use neap::{Context, Handler, Raw, Result, Server};

struct Whoami;

impl Handler for Whoami {
    type Stage = Raw;
    type Event = ();

    fn active(&mut self, cx: &mut Context<Self>) -> Result {
        let address = cx.peer_addr().ok_or("no address")?;
        let tls = cx.tls().ok_or("no TLS")?;
        let name = tls.server_name.as_deref().unwrap_or("none");
        let protocol = tls.protocol.as_deref().unwrap_or(b"none").escape_ascii();
        let certificates = tls.peer_certificates.len();
        let facts = format!("name={name} protocol={protocol} certificates={certificates}");
        cx.write(format!("you are {address} {facts}\n"))?;
        cx.close();
        Ok(())
    }

    fn read(&mut self, _: &mut Context<Self>, _: &[u8]) -> Result {
        Ok(())
    }
}

fn main() -> Result {
    let mut args = Vec::from_iter(std::env::args());
    let proxied = args.pop_if(|last| last == "--proxy").is_some();
    let [_, address, client_roots, first_site, other_sites @ ..] = &args[..] else {
        return Err("usage: whoami ADDRESS CLIENT_ROOTS.pem SITE.pem... [--proxy]".into());
    };
    let mut settings = TlsAcceptor::builder(Pem::file(first_site), Pem::file(first_site))
        .request_client_certificate(Pem::file(client_roots))
        .protocols(["whoami"]);
    for site in other_sites {
        settings = settings.certificate(Pem::file(site), Pem::file(site));
    }
    let tls = settings.build()?;

    let pipeline = move || (proxied.then(Proxy::server), tls.accept(), Raw, Whoami);
    let server = Server::builder().listen(address.as_str(), pipeline).drain_on_signals().start()?;
    println!("listening on {}", server.local_addr());
    println!("{}", server.wait());
    Ok(())
}
