//! The client of `rpc`. It sends all its calls at once, and prints the answers as they come:
//! `rpc_client 127.0.0.1:7000 roots.pem localhost 900 20 300`.

use futures::{SinkExt, StreamExt};
use neap::codec::framing::LengthField;
use neap::codec::tls::{Pem, TlsConnector};
use neap::{Bridge, Connector, Result};

async fn call() -> Result {
    let [_, address, roots, name, calls @ ..] = &Vec::from_iter(std::env::args())[..] else {
        return Err("usage: rpc_client ADDRESS ROOTS.pem SERVER_NAME MILLIS...".into());
    };
    let tls = TlsConnector::builder(Pem::file(roots)).build()?.connect(name)?;
    let (bridge, mut server) = Bridge::<_, Vec<u8>, String>::new();
    Connector::new().connect(address.as_str(), (tls, LengthField::new(1024), bridge)).await?;

    for (id, millis) in calls.iter().enumerate() {
        server.send(format!("{id} {millis}")).await?;
    }
    for _ in calls {
        let answer = server.next().await.ok_or("the server left before the last answer")??;
        println!("{}", answer.escape_ascii());
    }
    Ok(())
}

fn main() -> Result {
    neap::run(call)
}
