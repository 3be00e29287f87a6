//! Lets tests and the fuzz targets reach the link. It is no part of the API.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use neap_channel::driver::Exported;
use parking_lot::Mutex;

use super::connections::{self, Decoder};
use super::link::Link;
use super::shared_output::SharedOutput;
use super::wire::Message;

/// The connections that a successor finds in `stream`, which must fit in a socket.
pub fn receive_connections(stream: &[u8]) -> Vec<Exported> {
    let (mut link, mut predecessor) = pair();
    predecessor.write_all(stream).expect("the link is open");
    drop(predecessor);
    let (mut decoder, mut found) = (Decoder::default(), Vec::new());
    while let Ok((message, _)) = link.receive() {
        match message {
            Message::Block(block) => decoder.add(block),
            Message::Connections(batch) => found.extend(decoder.decode(batch).unwrap_or_default()),
            _ => {}
        }
    }
    found
}

/// The stream in which a predecessor sends `connections`, which must fit in a socket.
pub fn send_connections(connections: Vec<Exported>) -> Vec<u8> {
    let (link, mut successor) = pair();
    let shared = SharedOutput::find(connections.iter().flat_map(|it| it.unsent.clone()).collect());
    connections::send(
        &Mutex::new(link),
        &shared,
        false,
        connections.into_iter().map(|it| (it, None)),
    )
    .expect("the link is open");
    let mut stream = Vec::new();
    successor.read_to_end(&mut stream).expect("the link was closed in order");
    stream
}

fn pair() -> (Link, UnixStream) {
    let (ours, theirs) = UnixStream::pair().expect("there are descriptors to spare");
    (Link::new(ours, None).expect("both ends are this process's"), theirs)
}
