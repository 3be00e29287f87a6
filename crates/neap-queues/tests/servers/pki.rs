//! Certificates for a server on 127.0.0.1 and for its client.

use std::fs;
use std::path::Path;

use neap_queues::Tls;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// Writes `ca.pem`, and a `.pem` and a `.key` for `server` and `client`. Returns the client's files.
pub(crate) fn write(home: &Path) -> Tls {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    fs::write(home.join("ca.pem"), authority.pem()).unwrap();
    for name in ["server", "client"] {
        let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &authority).unwrap();
        fs::write(home.join(format!("{name}.pem")), certificate.pem()).unwrap();
        fs::write(home.join(format!("{name}.key")), key.serialize_pem()).unwrap();
    }
    let [ca, cert, key] = ["ca.pem", "client.pem", "client.key"].map(|it| Some(home.join(it)));
    Tls { ca, cert, key }
}
