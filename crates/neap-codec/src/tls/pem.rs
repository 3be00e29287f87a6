use std::path::PathBuf;
use std::str::Utf8Chunk;
use std::{fmt, fs};

use rustls::RootCertStore;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::explain::remedy;
use super::{ConfigError, provider};

/// Where to find certificates or a private key in PEM form.
///
/// Sections of other kinds are skipped, so one file can hold both a chain and its key. A key is
/// PKCS #8, PKCS #1 or SEC1, without a passphrase.
#[derive(Clone)]
pub struct Pem(Source);

#[derive(Clone)]
enum Source {
    File(PathBuf),
    Bytes(Vec<u8>),
}

impl Pem {
    /// A file. It is read anew by each `build`, which blocks meanwhile.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Source::File(path.into()))
    }

    /// The text itself.
    pub fn bytes(text: impl Into<Vec<u8>>) -> Self {
        Self(Source::Bytes(text.into()))
    }

    pub(super) fn roots(&self) -> Result<RootCertStore, ConfigError> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            roots.add(certificate).map_err(|cause| self.unusable(cause))?;
        }
        Ok(roots)
    }

    /// Reads the text, without the byte-order marks that would hide a section from a PEM parser.
    /// This is for passing it to another library.
    pub fn read(&self) -> Result<Vec<u8>, ConfigError> {
        let bytes = match &self.0 {
            Source::Bytes(bytes) => bytes.clone(),
            Source::File(path) => fs::read(path)
                .map_err(|cause| ConfigError::Unreadable { origin: self.origin(), cause })?,
        };
        // Concatenated files can have a byte-order mark in the middle too.
        let chunks = bytes.utf8_chunks();
        let unmarked = |chunk: Utf8Chunk| {
            [chunk.valid().replace('\u{feff}', "").as_bytes(), chunk.invalid()].concat()
        };
        Ok(chunks.flat_map(unmarked).collect())
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
        let text = self.read()?;
        Some(self.sections(&text)?).filter(|certificates| !certificates.is_empty()).ok_or_else(
            || ConfigError::NoCertificate { origin: self.origin(), remedy: remedy(&text) },
        )
    }

    fn key(&self) -> Result<PrivateKeyDer<'static>, ConfigError> {
        let text = self.read()?;
        let first = self.sections(&text)?.into_iter().next();
        first.ok_or_else(|| ConfigError::NoKey { origin: self.origin(), remedy: remedy(&text) })
    }

    fn sections<T: PemObject>(&self, text: &[u8]) -> Result<Vec<T>, ConfigError> {
        T::pem_slice_iter(text).collect::<Result<_, _>>().map_err(|error| {
            // The parser's own messages quote the input, which may be a key.
            let cause = match error {
                pem::Error::MissingSectionEnd { .. } => "a section has no END line",
                pem::Error::IllegalSectionStart { .. } => "a BEGIN line is malformed",
                _ => "a section is encrypted, or is not base64",
            };
            ConfigError::Malformed { origin: self.origin(), cause, remedy: remedy(text) }
        })
    }

    fn unusable(&self, cause: rustls::Error) -> ConfigError {
        ConfigError::Unusable { origin: self.origin(), cause }
    }

    fn origin(&self) -> String {
        match &self.0 {
            // Quoting this path could show a key.
            Source::File(path) if path.to_string_lossy().contains("-----BEGIN") => {
                "<PEM text given in place of a file's path>".into()
            }
            Source::File(path) => path.display().to_string(),
            Source::Bytes(_) => "<PEM in memory>".into(),
        }
    }
}

impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pem").field(&self.origin()).finish()
    }
}

/// A certificate chain and the private key of its first certificate.
#[derive(Debug, Clone)]
pub(super) struct Identity {
    pub(super) chain: Pem,
    pub(super) key: Pem,
}

impl Identity {
    pub(super) fn load(&self) -> Result<CertifiedKey, ConfigError> {
        let Self { chain, key } = self;
        CertifiedKey::from_der(chain.certificates()?, key.key()?, &provider()).map_err(|cause| {
            match cause {
                rustls::Error::InconsistentKeys(_) => {
                    ConfigError::KeyMismatch { chain: chain.origin(), key: key.origin() }
                }
                rustls::Error::InvalidCertificate(_) => chain.unusable(cause),
                _ => key.unusable(cause),
            }
        })
    }
}
