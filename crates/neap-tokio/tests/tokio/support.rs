use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use neap::{DrainSettings, Server, ServerBuilder};

/// Longer than anything should take, so that a hang fails a test and does not freeze it.
pub(crate) const TEST_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) const ANY_PORT: &str = "127.0.0.1:0";

/// Its drain starts at once, and has no time limit that a loaded machine could meet. A connection
/// that answered it with `Notified` would be forced straight away.
pub(crate) fn builder() -> ServerBuilder {
    let drain = DrainSettings::default().announce(Duration::ZERO).grace(Duration::ZERO);
    Server::builder().threads(2).drain(drain.deadline(TEST_TIMEOUT))
}

pub(crate) struct Client(pub(crate) BufReader<TcpStream>);

impl Client {
    pub(crate) fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        Self(BufReader::new(stream))
    }

    pub(crate) fn send(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    pub(crate) fn get(&mut self, path: &str) {
        self.send(&request(path));
    }

    /// Reads up to the end of a line that contains `text`.
    pub(crate) fn read_through(&mut self, text: &str) -> String {
        let mut all = String::new();
        while !all.contains(text) {
            assert_ne!(self.0.read_line(&mut all).unwrap(), 0, "no {text:?} in {all:?}");
        }
        all
    }

    pub(crate) fn rest(mut self) -> String {
        let mut rest = String::new();
        self.0.read_to_string(&mut rest).unwrap();
        rest
    }
}

pub(crate) fn request(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n")
}
