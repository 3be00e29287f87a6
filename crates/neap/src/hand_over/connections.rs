//! Exported connections as messages on the link, and back.

use std::collections::HashMap;
use std::mem;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use bytes::Bytes;
use neap_channel::driver::Exported;
use parking_lot::Mutex;
use prost::Message as _;

use super::link::Link;
use super::shared_output::SharedOutput;
use super::wire::{Block, Connection, Connections, Message, Piece, Stage, Tls};
use super::{HandOverError, Outcome};
use crate::TlsInfo;
use crate::sys::MAX_DESCRIPTORS;

/// A message takes no further connection once it is this long. Both sides hold a message twice.
const MESSAGE_BYTES: usize = 1 << 20;

/// Sends the connections in batches, each after the shared blocks that it is the first to need.
pub(super) fn send<'a>(
    link: &Mutex<Link>,
    shared: &SharedOutput,
    is_admin: bool,
    mut connections: impl Iterator<Item = (Exported, Option<BorrowedFd<'a>>)>,
) -> Outcome {
    loop {
        let (mut list, mut sockets, mut bytes) = (Vec::new(), Vec::new(), 0);
        while list.len() < MAX_DESCRIPTORS
            && bytes < MESSAGE_BYTES
            && let Some((exported, socket)) = connections.next()
        {
            bytes += list.push_mut(encode(exported, shared)).encoded_len();
            sockets.extend(socket);
        }
        if list.is_empty() {
            return Ok(());
        }
        // The lock keeps another loop's batch from overtaking a block that is marked as sent.
        let mut link = link.lock();
        for &Piece { block: id, .. } in list.iter().flat_map(|connection| &connection.pieces) {
            if let Some(bytes) = shared.take_unsent(id as usize) {
                link.send(Message::Block(Block { id, bytes }), &[])?;
            }
        }
        link.send(Message::Connections(Connections { list, is_admin }), &sockets)?;
    }
}

fn encode(exported: Exported, shared: &SharedOutput) -> Connection {
    let Exported { peer, stages, tls, time_left, handler, is_active, unsent: entries, .. } =
        exported;
    let (mut unsent, mut pieces) = (Vec::new(), Vec::new());
    for entry in entries {
        if let Some((id, start)) = shared.locate(&entry) {
            let (block, start, length) = (id as u64, start as u64, entry.len() as u64);
            pieces.push(Piece { block, start, length, own: Vec::new() });
        } else {
            pieces.last_mut().map_or(&mut unsent, |piece| &mut piece.own).extend_from_slice(&entry);
        }
    }
    let peer = peer.map(|peer| peer.to_string()).unwrap_or_default();
    let stages =
        stages.into_iter().map(|(mut state, input)| Stage { state: mem::take(&mut state), input });
    let tls = tls.map(|TlsInfo { server_name, protocol, peer_certificates, .. }| {
        let peer_certificates = peer_certificates.into_iter().map(Vec::from).collect();
        Tls { server_name, protocol, peer_certificates }
    });
    let time_left = time_left.map(|time| time.as_millis() as u64);
    Connection {
        peer,
        stages: stages.collect(),
        handler,
        is_active,
        unsent,
        pieces,
        tls,
        time_left,
    }
}

/// The successor's side. It holds the blocks that have come so far.
#[derive(Debug, Default)]
pub(super) struct Decoder(HashMap<u64, Bytes>);

impl Decoder {
    pub(super) fn add(&mut self, Block { id, bytes }: Block) {
        self.0.insert(id, bytes);
    }

    pub(super) fn decode(&self, Connections { list, .. }: Connections) -> Outcome<Vec<Exported>> {
        list.into_iter().map(|connection| self.decode_one(connection)).collect()
    }

    fn decode_one(&self, connection: Connection) -> Outcome<Exported> {
        let Connection { peer, stages, handler, is_active, unsent, pieces, tls, time_left } =
            connection;
        let mut exported = Exported::default();
        exported.peer = peer.parse().ok();
        let take =
            |mut stage: Stage| (mem::take(&mut stage.state).into(), mem::take(&mut stage.input));
        exported.stages = stages.into_iter().map(take).collect();
        exported.tls = tls.map(|Tls { server_name, protocol, peer_certificates }| {
            let mut info = TlsInfo::default();
            (info.server_name, info.protocol) = (server_name, protocol);
            info.peer_certificates = peer_certificates.into_iter().map(Bytes::from).collect();
            info
        });
        exported.time_left = time_left.map(Duration::from_millis);
        (exported.handler, exported.is_active) = (handler, is_active);
        exported.unsent.push(unsent.into());
        for piece in pieces {
            let shared = self.slice(&piece).ok_or_else(|| {
                HandOverError::State("a connection refers to output that was not sent".into())
            })?;
            exported.unsent.extend([shared, piece.own.into()]);
        }
        exported.unsent.retain(|entry| !entry.is_empty());
        Ok(exported)
    }

    fn slice(&self, piece: &Piece) -> Option<Bytes> {
        let (block, end) = (self.0.get(&piece.block)?, piece.start.checked_add(piece.length)?);
        (end <= block.len() as u64).then(|| block.slice(piece.start as usize..end as usize))
    }
}
