//! A subscriber on an HTTP stream, or on server-sent events.

use std::io::{BufReader, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use tungstenite::Utf8Bytes;

use super::http::{expect_head, read_chunk};
use super::subscriber::{READ_BYTES, Receiver};

pub(crate) struct StreamSubscriber {
    reader: BufReader<TcpStream>,
    is_sse: bool,
    /// The chunks that have come, as far as they have not been handed on.
    body: Vec<u8>,
}

impl StreamSubscriber {
    pub(crate) fn http_stream(stream: TcpStream, commands: &str) -> Result<Self> {
        let request = format!(
            "POST /connection/http_stream HTTP/1.1\r\nHost: localhost\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{commands}",
            commands.len()
        );
        Self::open(stream, &request, false)
    }

    pub(crate) fn sse(stream: TcpStream, commands: &str) -> Result<Self> {
        let url = Url::parse_with_params("http://localhost", [("cf_connect", commands)])?;
        let query = url.query().unwrap_or_default();
        let request = format!("GET /connection/sse?{query} HTTP/1.1\r\nHost: localhost\r\n\r\n");
        Self::open(stream, &request, true)
    }

    fn open(mut stream: TcpStream, request: &str, is_sse: bool) -> Result<Self> {
        stream.write_all(request.as_bytes())?;
        let mut reader = BufReader::with_capacity(READ_BYTES, stream);
        let coding = expect_head(&mut reader, 200, "transfer-encoding")?;
        ensure!(coding == "chunked", "the body is {coding}");
        Ok(Self { reader, is_sse, body: Vec::new() })
    }

    fn read_until(&mut self, end: &str) -> Result<String> {
        loop {
            if let Some(length) = self.body.windows(end.len()).position(|it| it == end.as_bytes()) {
                let piece = self.body.drain(..length + end.len()).take(length);
                return Ok(String::from_utf8(piece.collect())?);
            }
            ensure!(read_chunk(&mut self.reader, &mut self.body)? > 0, "the stream has ended");
        }
    }
}

impl Receiver for StreamSubscriber {
    fn read(&mut self) -> Result<Utf8Bytes> {
        if !self.is_sse {
            return Ok(self.read_until("\n")?.into());
        }
        let event = self.read_until("\n\n")?;
        // The stream starts with an empty line.
        let data = event.trim_start_matches("\r\n").strip_prefix("data: ");
        Ok(data.with_context(|| format!("{event:?} is no event"))?.into())
    }
}
