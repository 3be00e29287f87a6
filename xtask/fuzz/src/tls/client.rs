//! A TLS 1.3 client that can seal any record, also one that no library would send.

use std::io::Read;
use std::sync::{Arc, LazyLock, OnceLock};

use aws_lc_rs::aead::{self, Aad, LessSafeKey, Nonce, UnboundKey};
use neap_codec::tls::rustls::crypto::tls13::OkmBlock;
use neap_codec::tls::rustls::crypto::{CryptoProvider, aws_lc_rs as provider, cipher};
use neap_codec::tls::rustls::{
    ClientConfig, ClientConnection, KeyLog, RootCertStore, SupportedCipherSuite,
};
use neap_codec::tls::{Pem, TlsAcceptor};

pub(super) type Suite = (SupportedCipherSuite, &'static aead::Algorithm);

pub(super) static SUITES: [Suite; 3] = [
    (provider::cipher_suite::TLS13_AES_128_GCM_SHA256, &aead::AES_128_GCM),
    (provider::cipher_suite::TLS13_AES_256_GCM_SHA384, &aead::AES_256_GCM),
    (provider::cipher_suite::TLS13_CHACHA20_POLY1305_SHA256, &aead::CHACHA20_POLY1305),
];

/// An acceptor, and the roots that trust it.
pub(super) static SERVER: LazyLock<(TlsAcceptor, Arc<RootCertStore>)> = LazyLock::new(|| {
    let made = rcgen::generate_simple_self_signed(["neap.test".into()]).expect("the name is valid");
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).expect("the certificate is valid");
    let (chain, key) = (Pem::bytes(made.cert.pem()), Pem::bytes(made.signing_key.serialize_pem()));
    (TlsAcceptor::builder(chain, key).build().expect("the key fits"), roots.into())
});

#[derive(Debug, Default)]
struct SendingSecret(OnceLock<Vec<u8>>);

impl KeyLog for SendingSecret {
    fn log(&self, label: &str, _: &[u8], secret: &[u8]) {
        if label == "CLIENT_TRAFFIC_SECRET_0" {
            self.0.get_or_init(|| secret.into());
        }
    }
}

/// rustls does its handshake and its reading.
pub(super) struct Client {
    connection: ClientConnection,
    suite: Suite,
    secret: Vec<u8>,
    sequence: u64,
}

impl Client {
    /// Returns the client and the last flight of its handshake. `exchange` gives the server's answer
    /// to the first.
    pub(super) fn connect(
        suite: Suite,
        exchange: impl FnOnce(&[u8]) -> Vec<u8>,
    ) -> (Self, Vec<u8>) {
        let (kx_groups, cipher_suites) = (vec![provider::kx_group::X25519], vec![suite.0]);
        let provider = CryptoProvider { cipher_suites, kx_groups, ..provider::default_provider() };
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions();
        let mut config = config
            .expect("it has a suite")
            .with_root_certificates(SERVER.1.clone())
            .with_no_client_auth();
        let log = Arc::<SendingSecret>::default();
        config.key_log = log.clone();
        let name = "neap.test".try_into().expect("the name is valid");
        let connection =
            ClientConnection::new(config.into(), name).expect("the settings are valid");
        let mut client = Self { connection, suite, secret: Vec::new(), sequence: 0 };
        let answer = exchange(&client.flight());
        client.read(&answer);
        client.secret.clone_from(log.0.get().expect("the handshake is over"));
        let last = client.flight();
        (client, last)
    }

    fn flight(&mut self) -> Vec<u8> {
        let mut records = Vec::new();
        while self.connection.write_tls(&mut records).is_ok_and(|count| count > 0) {}
        records
    }

    /// Returns the text in the server's records. An alert is the only error that they may cause.
    pub(super) fn read(&mut self, mut records: &[u8]) -> Vec<u8> {
        use neap_codec::tls::rustls::Error::AlertReceived;

        let mut text = Vec::new();
        while !records.is_empty() {
            let count = self.connection.read_tls(&mut records);
            assert!(count.is_ok_and(|count| count > 0), "records follow the end of the stream");
            let outcome = self.connection.process_new_packets();
            assert!(matches!(outcome, Ok(_) | Err(AlertReceived(_))), "{outcome:?}");
            _ = self.connection.reader().read_to_end(&mut text);
        }
        text
    }

    /// `inner` is the content, its type and any padding.
    pub(super) fn seal(&mut self, mut inner: Vec<u8>) -> Vec<u8> {
        let algorithm = self.suite.1;
        let key = UnboundKey::new(algorithm, &self.expand("key", algorithm.key_len()));
        let nonce = cipher::Nonce::new(&cipher::Iv::copy(&self.expand("iv", 12)), self.sequence);
        let header = cipher::make_tls13_aad(inner.len() + algorithm.tag_len());
        LessSafeKey::new(key.expect("the length is right"))
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce.0),
                Aad::from(header),
                &mut inner,
            )
            .expect("it is short");
        self.sequence += 1;
        [&header[..], &inner].concat()
    }

    pub(super) fn update_key(&mut self) {
        (self.secret, self.sequence) = (self.expand("traffic upd", self.secret.len()), 0);
    }

    fn expand(&self, label: &str, length: usize) -> Vec<u8> {
        let hkdf = self.suite.0.tls13().expect("the suites are TLS 1.3's").hkdf_provider;
        let (label, mut output) = (format!("tls13 {label}"), vec![0; length]);
        hkdf.expander_for_okm(&OkmBlock::new(&self.secret))
            .expand_slice(
                &[&[0, length as u8, label.len() as u8], label.as_bytes(), &[0]],
                &mut output,
            )
            .expect("it is short");
        output
    }
}
