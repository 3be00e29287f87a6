//! A gateway with its backend in the same program: `cargo run -p neap-gateway --example embedded`.
//! A client that calls `shout` has its payload published to the channel `chat`.

use neap_gateway::backend::{Backend, Call, ConnectRequest, Credentials, Failure};
use neap_gateway::backend::{Event, Rejection, RpcRequest};
use neap_gateway::{Bytes, Gateway, GatewayHandle};

struct App(GatewayHandle);

impl Backend for App {
    fn calls(&self) -> Vec<Call> {
        vec![Call::Connect, Call::Rpc, Call::Events]
    }

    /// Believes the name that a client gives. A real one checks a cookie, or `request.data`.
    async fn connect(&self, request: ConnectRequest) -> Result<Option<Credentials>, Failure> {
        Ok(Some(Credentials::new(request.name)))
    }

    async fn rpc(&self, request: RpcRequest) -> Result<Bytes, Failure> {
        if request.method != "shout" {
            return Err(Rejection::error(404, "no such method").into());
        }
        let published = self.0.publish("chat", request.data).await?;
        Ok(format!(r#"{{"offset":{}}}"#, published.offset).into())
    }

    async fn events(&self, events: Vec<Event>) -> Result<(), Failure> {
        for event in events {
            println!("{:?}: {:?}", event.user, event.kind);
        }
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let builder = Gateway::builder().dev().settings("backend.timeout = '5s'").drain_on_signals();
    let app = App(builder.handle());
    let goodbye = || {
        println!("the last event is in: close the database here");
        Ok(())
    };
    let gateway = builder.backend(app).on_stop("database", goodbye).start()?;
    println!("listening on {}", gateway.local_addrs()[0]);
    println!("{}", gateway.wait());
    Ok(())
}
