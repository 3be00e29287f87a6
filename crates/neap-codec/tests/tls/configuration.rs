use std::fs;

use neap_codec::tls::rustls::ServerConfig;
use neap_codec::tls::rustls::crypto::aws_lc_rs;
use neap_codec::tls::rustls::server::ResolvesServerCertUsingSni;
use neap_codec::tls::{ConfigError, Pem, TlsAcceptor, TlsConnector};

use crate::pki::Authority;
use crate::support::*;

fn certificate_of(acceptor: &TlsAcceptor) -> Vec<u8> {
    join(client(), acceptor.accept()).0.tls().peer_certificates[0].to_vec()
}

#[test]
fn a_reload_reaches_clones_and_spares_open_connections_and_a_failed_one_changes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let [chain, key] = ["chain.pem", "key.pem"].map(|name| directory.path().join(name));
    fs::write(&chain, &SERVER.chain_text).unwrap();
    fs::write(&key, &SERVER.key_text).unwrap();
    let settings = TlsAcceptor::builder(Pem::file(&chain), Pem::file(&key));
    let acceptor = settings.build().unwrap();
    let clone = acceptor.clone();
    let reload = || settings.build().map(|newer| acceptor.replace(&newer));
    let (mut client, mut server) = join(client(), clone.accept());

    let renewed = AUTHORITY.issue(NAME);
    fs::write(&chain, &renewed.chain_text).unwrap();
    assert!(matches!(reload(), Err(ConfigError::KeyMismatch { .. })));
    assert_eq!(certificate_of(&clone), *SERVER.der);

    fs::write(&key, &renewed.key_text).unwrap();
    reload().unwrap();
    assert_eq!(certificate_of(&clone), *renewed.der);
    client.write("still here");
    pump(&mut client, &mut server);
    assert_eq!(server.bytes(), b"still here");
}

#[test]
fn a_client_that_is_no_longer_trusted_cannot_resume_its_session() {
    let trusting = |roots| SERVER.acceptor().require_client_certificate(roots).build().unwrap();
    let (acceptor, ada) = (trusting(AUTHORITY.roots()), AUTHORITY.issue("ada"));
    let connector = AUTHORITY.connector().certificate(ada.chain(), ada.key()).build().unwrap();
    let connect = || join(connector.connect(NAME).unwrap(), acceptor.accept()).1;
    for _first_then_resumed in 0..2 {
        assert_eq!(connect().tls().peer_certificates, [&ada.der[..]]);
    }
    acceptor.replace(&trusting(Authority::new("successor").roots()));
    assert!(!connect().seen.borrow().is_active);
}

#[test]
fn joined_files_with_byte_order_marks_crlf_and_comments_work() {
    let saved = |text: &str| format!("\u{feff}{text}\n# note\n\n").replace('\n', "\r\n");
    let all = [&SERVER.chain_text, &AUTHORITY.0.pem(), &SERVER.key_text].map(|text| saved(text));
    let all = Pem::bytes(all.concat());
    let acceptor = TlsAcceptor::builder(all.clone(), all).build().unwrap();
    let (client, _) = join(client(), acceptor.accept());
    assert_eq!(client.tls().peer_certificates, [&SERVER.der[..], &AUTHORITY.0.der()[..]]);
}

#[test]
fn errors_name_the_file_and_the_cause_and_quote_no_key() {
    let directory = tempfile::tempdir().unwrap();
    let message = |chain: &str, key: &str| {
        let [chain, key] = [("chain.pem", chain), ("key.pem", key)].map(|(name, text)| {
            fs::write(directory.path().join(name), text).unwrap();
            Pem::file(directory.path().join(name))
        });
        let error = TlsAcceptor::builder(chain, key).build().unwrap_err().to_string();
        error.replace(&format!("{}/", directory.path().display()), "")
    };
    let section = |kind| format!("-----BEGIN {kind}-----\nAAAA\n-----END {kind}-----\n");
    let (chain, key) = (&*SERVER.chain_text, &*SERVER.key_text);
    let foreign = AUTHORITY.issue(NAME).key_text;
    for (message, expected) in [
        (message(key, chain), "chain.pem has no certificate"),
        (message(chain, ""), "key.pem has no private key"),
        (message(chain, &section("ENCRYPTED PRIVATE KEY")), "key.pem has no private key"),
        (message(&chain[..99], key), "chain.pem is not valid PEM: a section has no END line"),
        (message(chain, &(key.replace('\n', " ") + "x")), "key.pem is not valid PEM: a BEGIN"),
        (message(&section("CERTIFICATE"), key), "cannot use chain.pem: "),
        (message(chain, &section("PRIVATE KEY")), "cannot use key.pem: "),
        (message(chain, &foreign), "the key in key.pem does not match the first certificate in"),
    ] {
        assert!(message.starts_with(expected) && !message.contains(&key[40..60]), "{message}");
    }

    let missing = TlsConnector::builder(Pem::file(directory.path().join("roots.pem"))).build();
    assert!(missing.unwrap_err().to_string().contains("roots.pem: No such file"));
}

#[test]
fn what_other_tools_write_is_refused_with_the_remedy() {
    let section = |kind| format!("-----BEGIN {kind}-----\nAAAA\n-----END {kind}-----\n");
    let (chain, key) = (&*SERVER.chain_text, &*SERVER.key_text);
    let utf16: Vec<_> =
        format!("\u{feff}{chain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let legacy = section("RSA PRIVATE KEY").replace("AAAA", "Proc-Type: 4,ENCRYPTED\n\nAAAA");
    let chains = [
        (SERVER.der.to_vec(), "-inform der"),
        (utf16, "UTF-16"),
        (section("CERTIFICATE REQUEST").into(), "signing request"),
        (section("PKCS7").into(), "openssl pkcs7"),
        (section("TRUSTED CERTIFICATE").into(), "openssl x509"),
        (section("CERTIFICATE").into(), "damaged"),
        (chain.replace('\n', "\\n").into(), "line breaks"),
        ((AUTHORITY.0.pem() + chain).into(), "before any"),
    ];
    let keys = [
        (section("ENCRYPTED PRIVATE KEY"), "openssl pkey"),
        (legacy, "openssl pkey"),
        (section("OPENSSH PRIVATE KEY"), "SSH"),
        (section("PRIVATE KEY"), "2,048"),
    ];
    let chains = chains.map(|(chain, remedy)| (Pem::bytes(chain), Pem::bytes(key), remedy));
    let keys = keys.map(|(key, remedy)| (Pem::bytes(chain), Pem::bytes(key), remedy));
    for (chain, key, remedy) in chains.into_iter().chain(keys) {
        let message = TlsAcceptor::builder(chain, key).build().unwrap_err().to_string();
        assert!(message.contains(remedy), "{remedy}: {message}");
    }
}

#[test]
fn debug_output_has_no_key() {
    assert_eq!(format!("{:?}", SERVER.key()), r#"Pem("<PEM in memory>")"#);
}

#[test]
fn bad_names_are_refused() {
    let empty = SERVER.acceptor().protocols(["h2", ""]).build();
    assert!(matches!(empty, Err(ConfigError::BadProtocol(0))));
    let long = AUTHORITY.connector().protocols(["x".repeat(256)]).build();
    assert!(matches!(long, Err(ConfigError::BadProtocol(256))));
    let with_port = AUTHORITY.connector().build().unwrap().connect("neap.test:443");
    assert!(matches!(with_port, Err(ConfigError::BadServerName(_))));
}

#[test]
fn a_rustls_configuration_is_checked_before_the_first_connection() {
    let adjusted = |adjust: fn(&mut ServerConfig)| {
        let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(std::sync::Arc::new(ResolvesServerCertUsingSni::new()));
        adjust(&mut config);
        TlsAcceptor::from_config(config)
    };
    assert!(adjusted(|_| {}).is_ok());
    let early = adjusted(|config| config.max_early_data_size = 1);
    assert!(matches!(early, Err(ConfigError::EarlyData)));
    let tiny = adjusted(|config| config.max_fragment_size = Some(1));
    assert!(matches!(tiny, Err(ConfigError::Refused(_))));
}
