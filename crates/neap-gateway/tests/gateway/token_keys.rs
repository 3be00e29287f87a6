//! Separate keys for subscription tokens, and the claim that names the user.

use jsonwebtoken::{EncodingKey, Header};
use serde_json::{Value, json};

use crate::harness::{Client, Gateway};

fn token(secret: &str, claims: Value) -> String {
    let key = EncodingKey::from_secret(secret.as_bytes()).unwrap();
    jsonwebtoken::encode(&Header::default(), &claims, &key).unwrap()
}

fn connect(gateway: &Gateway, token: String) -> Result<Client, u16> {
    let mut client = Client::open(gateway);
    client.send(json!({"id": 1, "connect": {"token": token}}));
    client.next().map(|_| client).map_err(|(code, _)| code)
}

#[test]
fn each_kind_of_token_has_its_own_key_and_claims() {
    let gateway = Gateway::start(
        "channels.default.join_leave = false
        auth.user_id_claim = 'uid'
        auth.disallow_anonymous_connection_tokens = true
        auth.subscription = { hmac_secret = 'for rooms', audience = 'rooms' }",
    );
    for (secret, claims) in
        [("for rooms", json!({"uid": "ann"})), ("neap-dev", json!({"sub": "ann"}))]
    {
        assert_eq!(connect(&gateway, token(secret, claims)).err(), Some(3500));
    }
    let mut ann =
        connect(&gateway, token("neap-dev", json!({"uid": "ann", "sub": "bob"}))).unwrap();
    for (secret, audience, error) in [
        ("neap-dev", "rooms", json!(103)),
        ("for rooms", "other", json!(103)),
        ("for rooms", "rooms", Value::Null),
    ] {
        let token = token(secret, json!({"sub": "ann", "channel": "$room", "aud": audience}));
        ann.send(json!({"id": 2, "subscribe": {"channel": "$room", "token": token}}));
        assert_eq!(ann.next().unwrap()["error"]["code"], error);
    }
}
