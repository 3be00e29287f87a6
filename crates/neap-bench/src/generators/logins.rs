//! Clients that log in together, as after a restart, and leave again.

use std::io::{BufReader, Write};
use std::net::SocketAddr;

use anyhow::Result;
use tungstenite::WebSocket;
use tungstenite::client::IntoClientRequest;
use tungstenite::handshake::client::generate_request;
use tungstenite::protocol::{Role, WebSocketConfig};

use super::http::expect_head;
use super::subscriber::{READ_BYTES, Receiver, Subscriber};
use crate::process::WAIT_LIMIT;
use crate::sys;

/// Each client sends one of `logins`, and closes when it has read `answer`. All of them take each
/// step before any takes the next.
pub(crate) fn log_in_together(address: SocketAddr, logins: &[String], answer: &str) -> Result<()> {
    let request = format!("ws://{address}/connection/websocket").into_client_request()?;
    let (handshake, _) = generate_request(request)?;
    let mut streams = Vec::new();
    for _ in logins {
        let stream = streams.push_mut(sys::connect(address, 0, WAIT_LIMIT)?);
        stream.write_all(&handshake)?;
    }
    let config = WebSocketConfig::default().read_buffer_size(READ_BYTES);
    let mut clients = Vec::new();
    for (stream, login) in streams.into_iter().zip(logins) {
        // Nothing follows the head until the login is sent, so the buffer can be dropped.
        expect_head(&mut BufReader::new(&stream), 101, "sec-websocket-accept")?;
        let socket = WebSocket::from_raw_socket(stream, Role::Client, Some(config));
        clients.push_mut(Subscriber(socket)).send(login.clone())?;
    }
    clients.iter_mut().try_for_each(|client| client.skip_to(answer))
}
