//! "Hello" over HTTP/1.1: axum on neap and on tokio, neap's own stage, and bare hyper.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::routing::get;
use axum::serve::ListenerExt;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use neap::codec::http::{HttpServer, RequestPart, Response};
use neap::{Bytes, Context, Handler, Pipeline};
use tokio::net::{TcpSocket, TcpStream};
use tokio::signal::unix::{SignalKind, signal};

use super::Args;

pub(crate) const HELLO: &str = "hello\n";

/// The same routes as the first two of the `axum` example.
fn app() -> Router {
    let work = async || {
        tokio::time::sleep(Duration::from_millis(50)).await;
        "done\n"
    };
    Router::new().route("/", get(async || HELLO)).route("/work", get(work)).with_state(())
}

pub(super) fn axum_on_neap(args: &Args) -> Result<()> {
    super::neap::serve(args, neap_tokio::serve(app()))
}

/// It shares its port with a successor, and shuts down gracefully on SIGTERM.
#[tokio::main(flavor = "current_thread")]
pub(super) async fn axum_on_tokio(address: SocketAddr) -> Result<()> {
    let (socket, mut terminate) = (TcpSocket::new_v4()?, signal(SignalKind::terminate())?);
    socket.set_reuseport(true)?;
    socket.bind(address)?;
    let listener = socket.listen(4096)?;
    super::announce(listener.local_addr()?);
    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    let stop = async move { _ = terminate.recv().await };
    Ok(axum::serve(listener, app()).with_graceful_shutdown(stop).await?)
}

/// It sends no `Date`, since neap's stage does not.
pub(super) async fn hyper(stream: TcpStream) -> Result<()> {
    let hello = service_fn(|_| async {
        let mut response = hyper::Response::new(Full::new(Bytes::from_static(HELLO.as_bytes())));
        let text = HeaderValue::from_static("text/plain; charset=utf-8");
        response.headers_mut().insert(CONTENT_TYPE, text);
        Ok::<_, Infallible>(response)
    });
    let mut builder = http1::Builder::new();
    // For a short body, one copy is cheaper than a vectored write.
    builder.auto_date_header(false).writev(false);
    Ok(builder.serve_connection(TokioIo::new(stream), hello).await?)
}

pub(super) fn stage() -> impl Pipeline {
    (HttpServer::new(), Hello)
}

struct Hello;

impl Handler for Hello {
    type Stage = HttpServer;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, part: RequestPart) -> neap::Result {
        match part {
            RequestPart::End(_) => cx.write(Response::new(200).text(HELLO)),
            _ => Ok(()),
        }
    }
}
