//! Subscribers that know what they are to receive.

use std::borrow::Cow;
use std::io::{Read, Write};
use std::net::SocketAddr;

use anyhow::{Context, Result, anyhow};
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{Message, Utf8Bytes, WebSocket};

/// The read buffer is small, because there are thousands of clients.
pub(super) const READ_BYTES: usize = 4096;

pub(crate) fn websocket<S: Read + Write>(
    address: SocketAddr,
    path: &str,
    stream: S,
) -> Result<WebSocket<S>> {
    let config = WebSocketConfig::default().read_buffer_size(READ_BYTES);
    tungstenite::client::client_with_config(format!("ws://{address}{path}"), stream, Some(config))
        .map(|(socket, _)| socket)
        .map_err(|error| anyhow!("the handshake failed: {error}"))
}

pub(crate) struct Subscriber<S>(pub(crate) WebSocket<S>);

impl<S: Read + Write> Subscriber<S> {
    pub(crate) fn send(&mut self, text: String) -> Result<()> {
        Ok(self.0.send(Message::text(text))?)
    }
}

impl<S: Read + Write> Receiver for Subscriber<S> {
    fn read(&mut self) -> Result<Utf8Bytes> {
        Ok(self.0.read()?.into_text()?)
    }
}

/// A subscriber over any transport.
pub(crate) trait Receiver {
    /// Waits for the next message.
    fn read(&mut self) -> Result<Utf8Bytes>;

    /// Reads messages up to one that holds `text`.
    fn skip_to(&mut self, text: &str) -> Result<()> {
        let mut seen = String::new();
        while !seen.contains(text) {
            let message =
                self.read().with_context(|| format!("no {text:?} came, only {seen:?}"))?;
            seen += message.as_str();
        }
        Ok(())
    }

    /// Reads `text`, in however many messages. The end of one may stand for a line break.
    fn expect(&mut self, mut text: &str) -> Result<()> {
        while !text.is_empty() {
            let message = self.read()?;
            let piece = &*without_epoch(&message);
            text = (text.strip_prefix(piece))
                .or_else(|| text.strip_prefix('\n')?.strip_prefix(piece))
                .with_context(|| format!("{piece:?} came in place of {text:?}"))?;
        }
        Ok(())
    }
}

/// Centrifugo names the epoch in a channel's first publication, and a subscriber cannot foresee it.
fn without_epoch(message: &str) -> Cow<'_, str> {
    let split = message.split_once(r#","epoch":""#);
    match split.and_then(|(before, rest)| Some((before, rest.split_once('"')?.1))) {
        Some((before, after)) => [before, after].concat().into(),
        None => message.into(),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use tungstenite::protocol::Role;

    use super::*;

    fn receive(messages: &[&str], expected: &str) -> Result<()> {
        let (near, far) = UnixStream::pair()?;
        let mut server = WebSocket::from_raw_socket(far, Role::Server, None);
        messages.iter().for_each(|text| server.send(Message::text(*text)).unwrap());
        drop(server);
        Subscriber(WebSocket::from_raw_socket(near, Role::Client, None)).expect(expected)
    }

    #[test]
    fn any_grouping_passes_and_any_other_text_fails() {
        receive(&["a\nb", "c"], "a\nb\nc").unwrap();
        for wrong in [&["a\nc", "b"][..], &["a", "b"], &["a", "a\nb\nc"], &["a\nb\nc\nd"]] {
            receive(wrong, "a\nb\nc").unwrap_err();
        }
    }
}
