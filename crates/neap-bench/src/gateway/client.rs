//! One WebSocket client that waits for the answers to its commands.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};
use socket2::{SockFilter, SockRef};
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{Message, WebSocket};

/// A connection that has logged in.
pub(crate) struct Client<S = TcpStream> {
    pub(super) socket: WebSocket<S>,
    last_id: u64,
}

impl<S: Read + Write> Client<S> {
    /// Logs in anonymously. `read_bytes` is the size of the read buffer.
    pub(crate) fn open(address: SocketAddr, stream: S, read_bytes: usize) -> Result<Self> {
        Self::open_as(address, stream, read_bytes, json!({}))
    }

    /// The same, with `login` as the request of its `connect` command.
    pub(crate) fn open_as(
        address: SocketAddr,
        stream: S,
        read_bytes: usize,
        login: Value,
    ) -> Result<Self> {
        let (socket, _) = tungstenite::client::client_with_config(
            format!("ws://{address}/connection/websocket"),
            stream,
            Some(WebSocketConfig::default().read_buffer_size(read_bytes)),
        )
        .map_err(|error| anyhow!("the handshake failed: {error}"))?;
        let mut client = Self { socket, last_id: 0 };
        client.call("connect", login)?;
        Ok(client)
    }

    pub(crate) fn into_socket(self) -> WebSocket<S> {
        self.socket
    }

    /// Waits for a message that answers no command.
    pub(crate) fn read(&mut self) -> tungstenite::Result<Message> {
        self.socket.read()
    }

    /// Sends a message that gets no answer.
    pub(crate) fn send(&mut self, message: Message) -> tungstenite::Result<()> {
        self.socket.send(message)
    }

    pub(crate) fn call(&mut self, method: &str, request: Value) -> Result<Value> {
        Ok(self.call_all(method, [request])?.swap_remove(0))
    }

    /// Sends the commands in one message, and returns their results. Anything else is an error.
    pub(crate) fn call_all(
        &mut self,
        method: &str,
        requests: impl IntoIterator<Item = Value>,
    ) -> Result<Vec<Value>> {
        let first = self.last_id + 1;
        let command = |(id, request)| json!({ "id": id, method: request }).to_string();
        let commands: Vec<_> = (first..).zip(requests).map(command).collect();
        self.last_id += commands.len() as u64;
        self.socket.send(Message::text(commands.join("\n")))?;

        let mut results = Vec::with_capacity(commands.len());
        while results.len() < commands.len() {
            let message = self.socket.read()?;
            ensure!(message.is_text(), "{method} was answered with {message:?}");
            for line in message.to_text()?.lines() {
                let mut reply: Value = serde_json::from_str(line)?;
                let is_next = reply["id"] == first + results.len() as u64;
                ensure!(is_next && reply[method].is_object(), "{method} was answered with {line}");
                results.push(reply[method].take());
            }
        }
        Ok(results)
    }
}

impl Client {
    /// Has the kernel drop every packet that arrives, as if the network had gone.
    pub(crate) fn drop_packets(&self) -> Result<()> {
        // This is the BPF instruction `ret #0`.
        let drop_all = SockFilter::new(6, 0, 0, 0);
        Ok(SockRef::from(self.socket.get_ref()).attach_filter(&[drop_all])?)
    }
}
