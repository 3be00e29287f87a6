//! A kept-alive HTTP connection whose calls can overlap with those of others, on one thread.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, bail, ensure};

use crate::gateway::DEV_SECRET;
use crate::process::WAIT_LIMIT;
use crate::sys;

fn read_head(reader: &mut impl BufRead) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        ensure!(reader.read_until(b'\n', &mut head)? > 0, "the server closed the connection");
    }
    Ok(head)
}

fn header<'a>(response: &httparse::Response<'_, 'a>, name: &str) -> Result<&'a str> {
    let found = response.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name));
    Ok(str::from_utf8(found.with_context(|| format!("a response has no {name}"))?.value)?)
}

/// Reads the head of a response, which must have `status`. Returns the value of the header `name`.
pub(super) fn expect_head(reader: &mut impl BufRead, status: u16, name: &str) -> Result<String> {
    let head = read_head(reader)?;
    let mut headers = [httparse::EMPTY_HEADER; 16];
    let mut response = httparse::Response::new(&mut headers);
    response.parse(&head)?;
    ensure!(response.code == Some(status), "the server answered {:?}", response.code);
    Ok(header(&response, name)?.into())
}

/// Adds the next chunk of a chunked body to `body`, and returns its length.
pub(super) fn read_chunk(reader: &mut impl BufRead, body: &mut Vec<u8>) -> Result<u64> {
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line)?;
    let Ok(httparse::Status::Complete((_, size))) = httparse::parse_chunk_size(&line) else {
        bail!("{:?} came in place of a chunk", String::from_utf8_lossy(&line));
    };
    reader.take(size).read_to_end(body)?;
    let mut end = [0; 2];
    reader.read_exact(&mut end)?;
    ensure!(&end == b"\r\n", "a chunk is longer than it says");
    Ok(size)
}

pub(crate) struct HttpCaller(BufReader<TcpStream>);

impl HttpCaller {
    pub(crate) fn open(address: SocketAddr) -> Result<Self> {
        Ok(Self(BufReader::new(sys::connect(address, 0, WAIT_LIMIT)?)))
    }

    /// Sends a request for each of `bodies` in one write, and does not wait.
    pub(crate) fn post(&mut self, path: &str, bodies: &[String]) -> Result<()> {
        let request = |body: &String| {
            format!(
                "POST {path} HTTP/1.1\r\nHost: localhost\r\nX-API-Key: {DEV_SECRET}\r\n\
                 Content-Length: {}\r\n\r\n{body}",
                body.len()
            )
        };
        Ok(self.0.get_mut().write_all(bodies.iter().map(request).collect::<String>().as_bytes())?)
    }

    /// Sends a request for `/`, and does not wait.
    pub(crate) fn get(&mut self) -> Result<()> {
        let request =
            "GET / HTTP/1.1\r\nHost: localhost\r\nUser-Agent: neap-bench\r\nAccept: */*\r\n\r\n";
        Ok(self.0.get_mut().write_all(request.as_bytes())?)
    }

    /// Waits for the next response, which must be a success.
    pub(crate) fn confirm(&mut self) -> Result<()> {
        self.body().map(drop)
    }

    /// The same, and returns its body.
    pub(crate) fn body(&mut self) -> Result<String> {
        let head = read_head(&mut self.0)?;
        let mut headers = [httparse::EMPTY_HEADER; 16];
        let mut response = httparse::Response::new(&mut headers);
        response.parse(&head)?;
        let mut body = Vec::new();
        if let Ok(length) = header(&response, "content-length") {
            self.0.by_ref().take(length.parse()?).read_to_end(&mut body)?;
        } else {
            while read_chunk(&mut self.0, &mut body)? > 0 {}
        }
        let body = String::from_utf8(body)?;
        let is_success = matches!(response.code, Some(200..300)) && !body.contains("\"error\"");
        ensure!(is_success, "the server answered {:?}: {body}", response.code);
        Ok(body)
    }
}
