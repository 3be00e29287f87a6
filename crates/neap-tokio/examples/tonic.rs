//! A tonic service that drains at a steady pace, and is upgraded in place: start it twice.
//!
//! It serves gRPC's standard health check. Add your own generated servers with `add_service`.

use neap::{HandOver, Result, Server};
use tonic::service::Routes;

#[tokio::main]
async fn main() -> Result {
    let mut args = std::env::args().skip(1);
    let address = args.next().unwrap_or("127.0.0.1:50051".into());
    let socket = args.next().unwrap_or("tonic.sock".into());

    let (_reporter, health) = tonic_health::server::health_reporter();
    let server = Server::builder()
        .listen(address, neap_tokio::serve(Routes::new(health).prepare()))
        .hand_over(HandOver::listeners_only(socket))
        .drain_on_signals()
        .start()?;
    println!("listening on {}", server.local_addr());
    println!("{}", server.closed().await);
    Ok(())
}
