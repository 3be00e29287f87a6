//! Certificates made for one test.

use neap_codec::tls::rustls::pki_types::CertificateDer;
use neap_codec::tls::{Pem, TlsAcceptor, TlsAcceptorBuilder, TlsConnector, TlsConnectorBuilder};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub(crate) struct Authority(pub(crate) CertifiedIssuer<'static, KeyPair>);

pub(crate) struct Leaf {
    pub(crate) der: CertificateDer<'static>,
    pub(crate) chain_text: String,
    pub(crate) key_text: String,
}

impl Authority {
    pub(crate) fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub(crate) fn issue(&self, name: &str) -> Leaf {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        let signed = params.signed_by(&key, &self.0).unwrap();
        Leaf { der: signed.der().clone(), chain_text: signed.pem(), key_text: key.serialize_pem() }
    }

    pub(crate) fn roots(&self) -> Pem {
        Pem::bytes(self.0.pem())
    }

    pub(crate) fn connector(&self) -> TlsConnectorBuilder {
        TlsConnector::builder(self.roots())
    }
}

impl Leaf {
    pub(crate) fn chain(&self) -> Pem {
        Pem::bytes(&*self.chain_text)
    }

    pub(crate) fn key(&self) -> Pem {
        Pem::bytes(&*self.key_text)
    }

    pub(crate) fn acceptor(&self) -> TlsAcceptorBuilder {
        TlsAcceptor::builder(self.chain(), self.key())
    }
}
