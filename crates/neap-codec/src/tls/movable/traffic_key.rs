//! The protection of one direction's records (sections 5.2, 5.3, 7.2 and 7.3).

use aws_lc_rs::aead::{self, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hkdf::{self, KeyType, Prk};
use rustls::{ConnectionTrafficSecrets, Error};
use zeroize::Zeroizing;

use super::HEADER_BYTES;

pub(super) const TAG_BYTES: usize = 16;
const MAX_SECRET_BYTES: usize = 48;
const MAX_KEY_BYTES: usize = 32;

/// A cipher suite of TLS 1.3, with its number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u16)]
pub(super) enum Cipher {
    Aes128Gcm = 0x1301,
    Aes256Gcm = 0x1302,
    ChaCha20Poly1305 = 0x1303,
}

impl Cipher {
    pub(super) fn from_number(number: u16) -> Option<Self> {
        let all = [Self::Aes128Gcm, Self::Aes256Gcm, Self::ChaCha20Poly1305];
        all.into_iter().find(|cipher| *cipher as u16 == number)
    }

    pub(super) fn secret_bytes(self) -> usize {
        self.hkdf().len()
    }

    fn hkdf(self) -> hkdf::Algorithm {
        match self {
            Self::Aes128Gcm | Self::ChaCha20Poly1305 => hkdf::HKDF_SHA256,
            Self::Aes256Gcm => hkdf::HKDF_SHA384,
        }
    }

    fn aead(self) -> &'static aead::Algorithm {
        match self {
            Self::Aes128Gcm => &aead::AES_128_GCM,
            Self::Aes256Gcm => &aead::AES_256_GCM,
            Self::ChaCha20Poly1305 => &aead::CHACHA20_POLY1305,
        }
    }

    /// How many records one key may seal (section 5.5).
    fn max_records(self) -> u64 {
        match self {
            Self::Aes128Gcm | Self::Aes256Gcm => 1 << 24,
            Self::ChaCha20Poly1305 => u64::MAX,
        }
    }
}

/// It is not `Clone`, because two copies would use the same sequence numbers.
pub(super) struct TrafficKey {
    cipher: Cipher,
    secret: Zeroizing<[u8; MAX_SECRET_BYTES]>,
    /// The number of the next record.
    sequence: u64,
    /// This and `context` are made on first use, which keeps that work out of a hand-over's pause.
    derived: Option<Derived>,
    context: Option<LessSafeKey>,
}

struct Derived {
    key: Zeroizing<[u8; MAX_KEY_BYTES]>,
    iv: Zeroizing<[u8; NONCE_LEN]>,
}

impl TrafficKey {
    /// Returns `None` if `secret` does not have the cipher's length.
    pub(super) fn new(cipher: Cipher, secret: &[u8], sequence: u64) -> Option<Self> {
        (secret.len() == cipher.secret_bytes()).then(|| {
            let blank = Zeroizing::new([0; MAX_SECRET_BYTES]);
            let mut key = Self { cipher, secret: blank, sequence, derived: None, context: None };
            key.secret[..secret.len()].copy_from_slice(secret);
            key
        })
    }

    pub(super) fn cipher(&self) -> Cipher {
        self.cipher
    }

    pub(super) fn secret(&self) -> &[u8] {
        &self.secret[..self.cipher.secret_bytes()]
    }

    pub(super) fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Whether the next record is the last that this key may seal.
    pub(super) fn is_nearly_used_up(&self) -> bool {
        self.sequence >= self.cipher.max_records() - 1
    }

    /// Whether rustls was using the key that this secret gives.
    pub(super) fn matches(&mut self, extracted: &ConnectionTrafficSecrets) -> bool {
        use ConnectionTrafficSecrets::{Aes128Gcm, Aes256Gcm, Chacha20Poly1305};
        let (Aes128Gcm { key, iv } | Aes256Gcm { key, iv } | Chacha20Poly1305 { key, iv }) =
            extracted
        else {
            return false;
        };
        let key_bytes = self.cipher.aead().key_len();
        let own = self.derived.get_or_insert_with(|| Derived::new(self.cipher, &self.secret));
        verify_slices_are_equal(&own.key[..key_bytes], key.as_ref()).is_ok()
            && verify_slices_are_equal(&*own.iv, iv.as_ref()).is_ok()
    }

    /// Replaces the secret with its successor.
    pub(super) fn update(&mut self) {
        let mut next = Zeroizing::new([0; MAX_SECRET_BYTES]);
        let length = self.cipher.secret_bytes();
        expand_label(self.cipher, &self.secret, "traffic upd", &mut next[..length]);
        self.secret.copy_from_slice(&*next);
        (self.sequence, self.derived, self.context) = (0, None, None);
    }

    /// Frees the cipher's context, which takes 600 bytes and is quick to make again.
    pub(super) fn free_context(&mut self) {
        self.context = None;
    }

    /// Encrypts what follows the header of `record`, and appends the tag.
    pub(super) fn seal(&mut self, record: &mut Vec<u8>) -> Result<(), Error> {
        let (context, nonce) = self.next().ok_or(Error::EncryptError)?;
        let (header, body) = record.split_at_mut(HEADER_BYTES);
        let tag = context.seal_in_place_separate_tag(nonce, Aad::from(header), body);
        record.extend_from_slice(tag.map_err(|_| Error::EncryptError)?.as_ref());
        Ok(())
    }

    /// Decrypts `record` in place, and returns what is between its header and its tag.
    pub(super) fn open<'a>(&mut self, record: &'a mut [u8]) -> Result<&'a mut [u8], Error> {
        let (context, nonce) = self.next().ok_or(Error::DecryptError)?;
        let (header, body) = record.split_at_mut(HEADER_BYTES);
        context.open_in_place(nonce, Aad::from(header), body).map_err(|_| Error::DecryptError)
    }

    /// Uses up a sequence number. It is the only source of nonces, so none can come twice.
    fn next(&mut self) -> Option<(&LessSafeKey, Nonce)> {
        let sequence = self.sequence;
        self.sequence = sequence.checked_add(1)?;
        let Derived { key, iv } =
            self.derived.get_or_insert_with(|| Derived::new(self.cipher, &self.secret));
        let context = self.context.get_or_insert_with(|| {
            let aead = self.cipher.aead();
            let key = UnboundKey::new(aead, &key[..aead.key_len()]);
            LessSafeKey::new(key.expect("the key has the cipher's length"))
        });
        let nonce = rustls::crypto::cipher::Nonce::new(&(**iv).into(), sequence);
        Some((context, Nonce::assume_unique_for_key(nonce.0)))
    }
}

impl Derived {
    fn new(cipher: Cipher, secret: &[u8; MAX_SECRET_BYTES]) -> Self {
        let mut derived = Self { key: Zeroizing::default(), iv: Zeroizing::default() };
        expand_label(cipher, secret, "key", &mut derived.key[..cipher.aead().key_len()]);
        expand_label(cipher, secret, "iv", &mut *derived.iv);
        derived
    }
}

/// HKDF-Expand-Label with an empty context (section 7.1).
fn expand_label(cipher: Cipher, secret: &[u8; MAX_SECRET_BYTES], label: &str, output: &mut [u8]) {
    struct Length(usize);

    impl KeyType for Length {
        fn len(&self) -> usize {
            self.0
        }
    }

    const PREFIX: &[u8] = b"tls13 ";
    let lengths = [0, output.len() as u8, (PREFIX.len() + label.len()) as u8];
    Prk::new_less_safe(cipher.hkdf(), &secret[..cipher.secret_bytes()])
        .expand(&[&lengths, PREFIX, label.as_bytes(), &[0]], Length(output.len()))
        .and_then(|expanded| expanded.fill(output))
        .expect("the output is no longer than a hash");
}
