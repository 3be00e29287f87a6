//! The certificates of the client listeners and the API.

use std::net::SocketAddr;

use neap::codec::tls::{Pem, TlsAcceptor};

use crate::settings::{Settings, SettingsError, Tls};

/// One entry for each listener, in the order of the settings, and a last one for the API.
#[derive(Debug)]
pub(super) struct Certificates(Vec<Option<Certificate>>);

#[derive(Debug)]
struct Certificate {
    /// The key of its setting, such as `api.tls`.
    key: String,
    address: SocketAddr,
    files: Tls,
    acceptor: TlsAcceptor,
}

impl Certificates {
    /// The error is one line that names the setting and the file.
    pub(super) fn load(settings: &Settings) -> Result<Self, SettingsError> {
        let each = settings.tls_files().map(|(key, address, files)| {
            let Some(files) = files.cloned() else { return Ok(None) };
            Ok(Some(Certificate { acceptor: read(&key, &files)?, key, address, files }))
        });
        each.collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn of_listener(&self, index: usize) -> Option<TlsAcceptor> {
        Some(self.0[index].as_ref()?.acceptor.clone())
    }

    pub(super) fn of_api(&self) -> Option<TlsAcceptor> {
        Some(self.0.last()?.as_ref()?.acceptor.clone())
    }

    /// Reads every certificate again, and returns the step that puts them all in use.
    ///
    /// The paths come from `fresh`, for each setting that still has its key and address there.
    pub(super) fn renew(&self, fresh: &Settings) -> Result<impl FnOnce() + use<>, SettingsError> {
        let mut renewed = Vec::new();
        for Certificate { key, address, files, acceptor } in self.0.iter().flatten() {
            let same = fresh.tls_files().find(|(other, at, _)| other == key && at == address);
            let files = same.and_then(|(.., files)| files).unwrap_or(files);
            renewed.push((acceptor.clone(), read(key, files)?));
        }
        Ok(move || renewed.iter().for_each(|(acceptor, newer)| acceptor.replace(newer)))
    }
}

fn read(key: &str, files: &Tls) -> Result<TlsAcceptor, SettingsError> {
    let acceptor = TlsAcceptor::builder(Pem::file(&files.cert), Pem::file(&files.key)).build();
    let acceptor = acceptor.map_err(|error| SettingsError::new(key, error))?;
    Ok(if files.movable { acceptor.movable() } else { acceptor })
}
