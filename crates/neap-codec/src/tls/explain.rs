//! Plain sentences for rustls's errors, whose own messages often show only a variant's name.

use std::borrow::Cow;

use rustls::{AlertDescription as Alert, CertificateError, Error};

/// Why a handshake or a record failed.
pub(super) fn failure(error: &Error) -> Cow<'static, str> {
    match error {
        Error::InvalidCertificate(error) => {
            format!("the peer's certificate {}", certificate(error)).into()
        }
        Error::AlertReceived(alert) => refusal(*alert),
        Error::InvalidMessage(_) => {
            "the peer's bytes are not valid TLS; see that both sides use TLS on this port".into()
        }
        Error::PeerIncompatible(_) => {
            "the peer has no version, cipher or signature scheme in common with this side; \
             it needs TLS 1.2 or 1.3 with ECDHE"
                .into()
        }
        Error::InappropriateMessage { .. }
        | Error::InappropriateHandshakeMessage { .. }
        | Error::InvalidEncryptedClientHello(_)
        | Error::PeerMisbehaved(_) => "the peer broke the protocol".into(),
        Error::InvalidCertRevocationList(_) => "a revocation list cannot be used".into(),
        Error::InconsistentKeys(_) => "the key does not match the certificate".into(),
        other => other.to_string().into(),
    }
}

/// Why a certificate or a key from a file cannot be used.
pub(super) fn unusable(error: &Error) -> Cow<'static, str> {
    match error {
        Error::InvalidCertificate(error) => {
            format!("the certificate {}", certificate(error)).into()
        }
        _ => "the key is damaged or of an unsupported kind; use RSA with 2,048 to 8,192 bits, \
              ECDSA on the named curve P-256, P-384 or P-521, or Ed25519"
            .into(),
    }
}

/// The rest of a sentence that begins with "the certificate".
fn certificate(error: &CertificateError) -> Cow<'static, str> {
    use CertificateError::*;
    let text = match error {
        NotValidForNameContext { expected, .. } => {
            let name = expected.to_str();
            return format!(
                "is not for {name}; connect by a name in its subjectAltName, or add this one there"
            )
            .into();
        }
        NotValidForName => "is for another name; connect by a name in its subjectAltName",
        BadEncoding => "is damaged; export it again",
        Expired | ExpiredContext { .. } => "has expired; renew it, or correct this machine's clock",
        NotValidYet | NotValidYetContext { .. } => "is not valid yet; check both machines' clocks",
        Revoked => "has been revoked; replace it",
        UnknownIssuer | BadSignature => {
            "is not signed by a trusted authority; trust the CA that issued it, and have the peer \
             send any intermediate certificates"
        }
        InvalidPurpose | InvalidPurposeContext { .. } => {
            "is not for this use; its extendedKeyUsage needs serverAuth for a server, and \
             clientAuth for a client"
        }
        UnsupportedSignatureAlgorithmContext { .. }
        | UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "has an unsupported signature, such as one with SHA-1; issue it again with SHA-256"
        }
        UnhandledCriticalExtension => CRITICAL_EXTENSION,
        UnknownRevocationStatus | ExpiredRevocationList | ExpiredRevocationListContext { .. } => {
            "is covered by no current revocation list; renew the list"
        }
        Other(other) => match other.0.downcast_ref() {
            Some(webpki::Error::CaUsedAsEndEntity) => {
                "is marked as a CA's, as `openssl req -x509` does by default; make it again with \
                 `-addext basicConstraints=critical,CA:FALSE` and a subjectAltName, or use it to \
                 sign a separate certificate"
            }
            Some(webpki::Error::EndEntityUsedAsCa) => {
                "is signed by a certificate that is not marked as a CA's; give that one \
                 basicConstraints=CA:TRUE"
            }
            Some(webpki::Error::UnsupportedCertVersion) => {
                "is X.509 version 1; issue it again with a subjectAltName, which makes it version 3"
            }
            Some(webpki::Error::UnsupportedCriticalExtension) => CRITICAL_EXTENSION,
            Some(_) => INVALID,
            // An error from the program's own verifier keeps its message.
            None => return format!("was refused: {other}").into(),
        },
        _ => INVALID,
    };
    text.into()
}

const CRITICAL_EXTENSION: &str = "has an unknown critical extension; issue it again without that";
const INVALID: &str = "is not valid; `openssl verify -x509_strict` may show why";

fn refusal(alert: Alert) -> Cow<'static, str> {
    let text = match alert {
        Alert::CertificateRequired => "the peer requires a client certificate; configure one",
        Alert::UnknownCA => "the peer does not trust the CA that issued this side's certificate",
        Alert::CertificateExpired => "the peer says that this side's certificate has expired",
        Alert::BadCertificate
        | Alert::UnsupportedCertificate
        | Alert::CertificateRevoked
        | Alert::CertificateUnknown => "the peer refused this side's certificate",
        Alert::HandshakeFailure | Alert::InsufficientSecurity => {
            "the peer refused the handshake; it may need a client certificate, or other ciphers"
        }
        Alert::ProtocolVersion => "the peer supports neither TLS 1.2 nor 1.3",
        Alert::UnrecognisedName => "the peer has no certificate for this server name",
        Alert::NoApplicationProtocol => "the peer supports none of the offered ALPN protocols",
        other => {
            return format!("the peer ended the connection with alert {}", u8::from(other)).into();
        }
    };
    text.into()
}

/// What to do about a file in which no usable section was found, judged by what it holds.
pub(super) fn remedy(bytes: &[u8]) -> Option<&'static str> {
    const PASSPHRASE: &str = "remove its passphrase with `openssl pkey -in OLD -out NEW`";
    const MARKS: [(&str, &str); 7] = [
        ("-----\\n", "it has `\\n` in place of line breaks"),
        ("ENCRYPTED PRIVATE KEY-", PASSPHRASE),
        ("Proc-Type: 4,ENCRYPTED", PASSPHRASE),
        ("OPENSSH PRIVATE KEY-", "this is an SSH key, so make one with `openssl genpkey`"),
        ("CERTIFICATE REQUEST-", "this is a signing request, so use the certificate issued for it"),
        ("TRUSTED CERTIFICATE-", "convert it with `openssl x509 -in OLD -out NEW`"),
        ("PKCS7-", "convert it with `openssl pkcs7 -print_certs`"),
    ];
    match bytes {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Some("it is UTF-16, so save it as UTF-8"),
        // An ASN.1 sequence of more than 127 bytes.
        [0x30, 0x80..=0x83, ..] => Some(
            "it is binary, so convert it with `openssl x509 -inform der`, \
             `openssl pkey -inform der` or `openssl pkcs12 -nodes`",
        ),
        _ => {
            let text = String::from_utf8_lossy(bytes);
            MARKS.into_iter().find(|(mark, _)| text.contains(mark)).map(|(_, remedy)| remedy)
        }
    }
}
