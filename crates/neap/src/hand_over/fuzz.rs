//! Lets the fuzz targets reach the link. It is no part of the API.

use std::io::{Read, Write};
use std::iter;
use std::os::unix::net::UnixStream;

use neap_channel::driver::Exported;

use super::link::Link;
use super::wire::{Connections, Message};

/// The connections that a successor finds in `stream`, which must fit in a socket.
pub fn receive_connections(stream: &[u8]) -> Vec<Exported> {
    let (mut link, mut predecessor) = pair();
    predecessor.write_all(stream).expect("the link is open");
    drop(predecessor);
    let lists = iter::from_fn(|| link.receive().ok()).filter_map(|(message, _)| match message {
        Message::Connections(Connections { list }) => Some(list),
        _ => None,
    });
    lists.flatten().map(Exported::from).collect()
}

/// The stream in which a predecessor sends `connections`, which must fit in a socket.
pub fn send_connections(connections: Vec<Exported>) -> Vec<u8> {
    let (mut link, mut successor) = pair();
    let list = connections.into_iter().map(Into::into).collect();
    link.send(Message::Connections(Connections { list }), &[]).expect("the link is open");
    drop(link);
    let mut stream = Vec::new();
    successor.read_to_end(&mut stream).expect("the link was closed in order");
    stream
}

fn pair() -> (Link, UnixStream) {
    let (ours, theirs) = UnixStream::pair().expect("there are descriptors to spare");
    (Link::new(ours, None).expect("both ends are this process's"), theirs)
}
