//! Signs a call as [Standard Webhooks](https://www.standardwebhooks.com) specifies.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

/// The value of `webhook-signature`.
pub(super) fn sign(key: &[u8], id: &str, timestamp: u64, body: &[u8]) -> String {
    let mut mac = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, key));
    mac.update(format!("{id}.{timestamp}.").as_bytes());
    mac.update(body);
    format!("v1,{}", BASE64_STANDARD.encode(mac.sign()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::signing_key;

    /// The example that the Standard Webhooks libraries test with.
    #[test]
    fn a_signature_matches_the_reference_libraries() {
        let key = signing_key("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
        let body = br#"{"test": 2432232314}"#;
        let signature = sign(&key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_330, body);
        assert_eq!(signature, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
    }

    #[test]
    fn only_a_prefixed_secret_is_base64() {
        assert_eq!(signing_key("YWJj").unwrap(), b"YWJj");
        assert_eq!(signing_key("whsec_YWI").unwrap(), b"ab");
        assert!(signing_key("whsec_not base64").is_err());
        assert!(signing_key("whsec_").is_err());
    }
}
