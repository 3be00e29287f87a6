//! A WebSocket subscriber with permessage-deflate, which tungstenite does not have.

use std::io::{BufReader, Cursor, Read, Write};
use std::net::TcpStream;

use anyhow::{Result, ensure};
use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use tungstenite::Utf8Bytes;
use tungstenite::handshake::client::generate_key;
use tungstenite::protocol::frame::coding::{Data, OpCode};
use tungstenite::protocol::frame::{Frame, FrameHeader};

use super::http::expect_head;
use super::subscriber::{READ_BYTES, Receiver};

/// The gateway sends a shorter message as it is.
pub(crate) const SHORTEST_COMPRESSED: usize = 128;
const FLUSH_BYTES: usize = 4;
/// The end of a flush, which a sender leaves out, and then an empty last block.
const ENDING: &[u8] = &[0, 0, 0xff, 0xff, 1, 0, 0, 0xff, 0xff];

/// The frame in which a server sends `text` compressed.
pub(crate) fn deflated_frame(text: &str) -> Result<Frame> {
    let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes())?;
    let mut payload = encoder.flush_finish()?;
    payload.truncate(payload.len() - FLUSH_BYTES);
    let mut frame = Frame::message(payload, OpCode::Data(Data::Text), true);
    frame.header_mut().rsv1 = true;
    Ok(frame)
}

pub(crate) struct DeflateSubscriber(BufReader<TcpStream>);

impl DeflateSubscriber {
    /// Makes the offer that Chromium makes, and sends `commands`.
    pub(crate) fn open(mut stream: TcpStream, commands: &str) -> Result<Self> {
        let request = format!(
            "GET /connection/websocket HTTP/1.1\r\nHost: localhost\r\n\
             Connection: Upgrade\r\nUpgrade: websocket\r\n\
             Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {}\r\n\
             Sec-WebSocket-Extensions: permessage-deflate; client_max_window_bits\r\n\r\n",
            generate_key()
        );
        stream.write_all(request.as_bytes())?;
        let mut reader = BufReader::with_capacity(READ_BYTES, stream);
        let terms = expect_head(&mut reader, 101, "sec-websocket-extensions")?;
        // Each message is inflated by itself.
        ensure!(terms.contains("server_no_context_takeover"), "the server's terms are {terms}");

        let mut frame = Frame::message(commands.to_owned(), OpCode::Data(Data::Text), true);
        frame.header_mut().mask = Some(fastrand::u32(..).to_ne_bytes());
        let mut bytes = Vec::new();
        frame.format(&mut bytes)?;
        reader.get_mut().write_all(&bytes)?;
        Ok(Self(reader))
    }

    /// Adds the next frame's payload to `payload`.
    fn read_frame(&mut self, payload: &mut Vec<u8>) -> Result<FrameHeader> {
        let (header, length) = self.read_header()?;
        self.0.by_ref().take(length).read_to_end(payload)?;
        Ok(header)
    }

    fn read_header(&mut self) -> Result<(FrameHeader, u64)> {
        let mut bytes = Vec::new();
        loop {
            let mut byte = [0];
            self.0.read_exact(&mut byte)?;
            bytes.extend(byte);
            if let Some(header) = FrameHeader::parse(&mut Cursor::new(&bytes))? {
                return Ok(header);
            }
        }
    }
}

impl Receiver for DeflateSubscriber {
    /// A long message that is not compressed is an error, so that the row measures what it says.
    fn read(&mut self) -> Result<Utf8Bytes> {
        let mut payload = Vec::new();
        let header = self.read_frame(&mut payload)?;
        ensure!(header.opcode == OpCode::Data(Data::Text), "{header:?} came in place of a text");
        // Centrifugo cuts a long message into fragments.
        let mut is_final = header.is_final;
        while !is_final {
            is_final = self.read_frame(&mut payload)?.is_final;
        }
        if !header.rsv1 {
            ensure!(
                payload.len() < SHORTEST_COMPRESSED,
                "{} bytes came uncompressed",
                payload.len()
            );
            return Ok(payload.try_into()?);
        }
        let mut text = String::new();
        DeflateDecoder::new(payload.chain(ENDING)).read_to_string(&mut text)?;
        Ok(text.into())
    }
}
