//! An axum service that drains at a steady pace, and is upgraded in place. Start it, run
//! `curl -N 127.0.0.1:8080/events`, and start it again in another terminal.

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use axum::routing::get;
use axum::{Extension, Router};
use futures::{StreamExt, stream};
use neap::{HandOver, Result, Server};
use neap_tokio::Peer;
use tokio::time::sleep;

/// Stands for a call to a database.
async fn work() -> &'static str {
    sleep(Duration::from_millis(50)).await;
    "done\n"
}

/// Counts the seconds, until it is this client's turn to leave.
async fn events(Extension(peer): Extension<Peer>) -> impl IntoResponse {
    let seconds = stream::iter(0..).then(async |second: u64| {
        sleep(Duration::from_secs(second.min(1))).await;
        second.to_string()
    });
    let texts = seconds.take_until(peer.draining()).chain(stream::iter(["goodbye".to_owned()]));
    Sse::new(texts.map(|text| Ok::<_, Infallible>(Event::default().data(text))))
}

async fn websocket(
    upgrade: WebSocketUpgrade,
    Extension(peer): Extension<Peer>,
) -> impl IntoResponse {
    upgrade.on_upgrade(async |socket| _ = echo(socket, peer).await)
}

async fn echo(mut socket: WebSocket, peer: Peer) -> Result {
    loop {
        tokio::select! {
            message = socket.recv() => match message.transpose()? {
                Some(text @ Message::Text(_)) => socket.send(text).await?,
                Some(_) => {}
                None => return Ok(()),
            },
            () = peer.draining() => break,
        }
    }
    let goodbye = CloseFrame { code: close_code::RESTART, reason: "please reconnect".into() };
    Ok(socket.send(Message::Close(Some(goodbye))).await?)
}

#[tokio::main]
async fn main() -> Result {
    let mut args = std::env::args().skip(1);
    let address = args.next().unwrap_or("127.0.0.1:8080".into());
    let socket = args.next().unwrap_or("axum.sock".into());

    let app = Router::new()
        .route("/", get(async || "hello\n"))
        .route("/work", get(work))
        .route("/events", get(events))
        .route("/ws", get(websocket))
        .with_state(());
    let server = Server::builder()
        .listen(address, neap_tokio::serve(app))
        .hand_over(HandOver::listeners_only(socket))
        .drain_on_signals()
        .start()?;
    println!("listening on {}", server.local_addr());
    println!("{}", server.closed().await);
    Ok(())
}
