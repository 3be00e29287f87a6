//! The API of a process that has handed over: it accepts no more, and passes calls on.

use std::future::pending;
use std::net::SocketAddr;

use axum::Json;
use axum::response::{IntoResponse, Response};
use axum::serve::Listener;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::request::Parts;
use http::{HeaderValue, header};
use neap_engine::ENGINE_TIMEOUT;
use neap_protocol::Error;
use tokio::net::{TcpListener, TcpStream};

use super::context::Api;
use crate::methods::{Answer, Empty};

/// Accepts until another process has taken over.
pub(crate) struct ApiListener {
    socket: Option<TcpListener>,
    address: SocketAddr,
    superseded: BoxFuture<'static, ()>,
}

impl ApiListener {
    pub(crate) fn new(socket: TcpListener, api: &Api) -> Self {
        let superseded = api.gate.superseded().boxed();
        Self { socket: Some(socket), address: api.address, superseded }
    }
}

impl Listener for ApiListener {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        if let Some(socket) = &mut self.socket {
            // In this order, so that it never accepts a call that it has passed on itself.
            tokio::select! {
                biased;
                () = &mut self.superseded => self.socket = None,
                accepted = Listener::accept(socket) => return accepted,
            }
        }
        pending().await
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        Ok(self.address)
    }
}

/// For a request on a connection that was kept alive. The answer ends that connection.
pub(super) async fn forward(api: &Api, request: Parts, body: Bytes) -> Response {
    let refusal = |_| Json(Answer::<Empty>::Error(Error::internal())).into_response();
    let mut response = relay(api.address, request, body).await.unwrap_or_else(refusal);
    response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    response
}

async fn relay(api: SocketAddr, request: Parts, body: Bytes) -> reqwest::Result<Response> {
    let Parts { method, uri, mut headers, .. } = request;
    headers.remove(header::TRANSFER_ENCODING);
    // With no roots, it does not read the system's.
    let client =
        reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(ENGINE_TIMEOUT).build()?;
    let path = uri.path_and_query().map_or("/", |path| path.as_str());
    let answer = client
        .request(method, format!("http://{api}{path}"))
        .headers(headers)
        .body(body)
        .send()
        .await?;
    Ok((answer.status(), answer.headers().clone(), answer.bytes().await?).into_response())
}
