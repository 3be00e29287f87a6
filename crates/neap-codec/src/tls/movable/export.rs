//! [`Records`] as bytes, for another process. Numbers are big-endian.
//!
//! | Bytes | Field |
//! |---|---|
//! | 1 | The version, 1 |
//! | 2 | The number of the cipher suite |
//! | 1 | The key update that is due: 0 for none, 1 for an answer, 2 for one that asks for an answer |
//! | 1 | How many bytes of the peer's key update have arrived |
//! | 8, and 32 or 48 | The sequence number and the traffic secret for receiving |
//! | 8, and 32 or 48 | The same for sending |

use bytes::{Buf, BufMut};

use super::records::{DueUpdate, KEY_UPDATE_HEAD, Records};
use super::traffic_key::{Cipher, TrafficKey};

const VERSION: u8 = 1;
const MAX_BYTES: usize = 5 + 2 * (8 + 48);

impl Records {
    pub(crate) fn export(&self) -> Option<Vec<u8>> {
        self.is_at_rest().then(|| {
            // A vector that grew would leave a copy of a secret behind.
            let mut state = Vec::with_capacity(MAX_BYTES);
            state.put_u8(VERSION);
            state.put_u16(self.sending.cipher() as u16);
            state.put_slice(&[self.due_update as u8, self.key_update_bytes]);
            for key in [&self.receiving, &self.sending] {
                state.put_u64(key.sequence());
                state.put_slice(key.secret());
            }
            state
        })
    }

    pub(crate) fn import(state: &[u8]) -> Option<Box<Self>> {
        let [VERSION, high, low, due, key_update_bytes, ref keys @ ..] = *state else {
            return None;
        };
        let (cipher, mut keys) = (Cipher::from_number(u16::from_be_bytes([high, low]))?, keys);
        let mut take_key = || {
            let sequence = keys.try_get_u64().ok()?;
            TrafficKey::new(cipher, keys.split_off(..cipher.secret_bytes())?, sequence)
        };
        let mut records = Self::new(take_key()?, take_key()?);
        records.due_update =
            *[DueUpdate::None, DueUpdate::Answer, DueUpdate::Own].get(usize::from(due))?;
        records.key_update_bytes = key_update_bytes;
        let is_valid = keys.is_empty() && usize::from(key_update_bytes) <= KEY_UPDATE_HEAD.len();
        is_valid.then_some(records)
    }
}
