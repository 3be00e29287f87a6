//! Looks into the state of a TLS connection that moves. `neap-codec` describes that state's format.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use neap::codec::tls::Tls;
use neap::{Chunk, Input, Payload, Result, Stage, Wire};

/// Where the state says which key update is due, and the value for one that asks the peer for its own.
const DUE_UPDATE: (usize, u8) = (3, 2);

/// A stage for an imported connection. It prints a hash of each secret, which shows a key update.
pub(super) struct Watched {
    pub(super) tls: Tls,
    /// Go and Chromium begin no key update, and the server would first do so after 16 million records.
    pub(super) update_keys: bool,
}

impl Stage for Watched {
    type In<'a> = Chunk<'a>;
    type Out<'a> = Payload<'a>;

    fn import(&mut self, state: &[u8]) -> Result {
        let (receiving, sending) = state[5..].split_at((state.len() - 5) / 2);
        let hash = |key: &[u8]| BuildHasherDefault::<DefaultHasher>::new().hash_one(&key[8..]);
        println!("keys {} {}", hash(receiving), hash(sending));
        let mut state = state.to_vec();
        if self.update_keys {
            state[DUE_UPDATE.0] = DUE_UPDATE.1;
        }
        self.tls.import(&state)
    }

    fn decode<'a>(&mut self, input: &mut Input<'a>, wire: &mut Wire) -> Result<Option<Chunk<'a>>> {
        self.tls.decode(input, wire)
    }

    fn encode(&mut self, bytes: Payload<'_>, wire: &mut Wire) -> Result {
        self.tls.encode(bytes, wire)
    }

    fn flush(&mut self, wire: &mut Wire) -> Result {
        self.tls.flush(wire)
    }

    fn export(&self) -> Option<Vec<u8>> {
        self.tls.export()
    }
}
