//! Signed-in clients, and what the API says of them.

use jsonwebtoken::{EncodingKey, Header};
use serde_json::{Value, json};

use crate::harness::{Client, Gateway};

/// The whole answer, be it a result or an error.
pub(crate) fn attempt(node: &Gateway, method: &str, request: Value) -> Value {
    node.call(method, request.to_string()).send().unwrap().json().unwrap()
}

#[track_caller]
pub(crate) fn call(node: &Gateway, method: &str, request: Value) -> Value {
    let mut answer = attempt(node, method, request);
    assert!(answer["result"].is_object(), "{method}: {answer}");
    answer["result"].take()
}

/// Returns the client's id, or the code of the error or the close.
pub(crate) fn log_in(client: &mut Client, user: &str, device: &str) -> Result<String, u64> {
    let (claims, key) =
        (json!({"sub": user, "device": device}), EncodingKey::from_secret(b"neap-dev"));
    let token = jsonwebtoken::encode(&Header::default(), &claims, &key.unwrap()).unwrap();
    client.send(json!({"id": 1, "connect": {"token": token}}));
    let reply = client.next().map_err(|(code, _)| code)?;
    let id = reply["connect"]["client"].as_str().map(String::from);
    id.ok_or_else(|| reply["error"]["code"].as_u64().unwrap())
}

pub(crate) fn signed_in(node: &Gateway, user: &str, device: &str) -> (Client, String) {
    let mut client = Client::open(node);
    let id = log_in(&mut client, user, device).unwrap();
    (client, id)
}

/// A user's phone in `channel`, and its id.
pub(crate) fn member(node: &Gateway, user: &str, channel: &str) -> (Client, String) {
    let (mut client, id) = signed_in(node, user, "phone");
    client.send(json!({"id": 2, "subscribe": {"channel": channel}}));
    let reply = client.next().unwrap();
    assert!(reply["subscribe"].is_object(), "{reply}");
    (client, id)
}

/// The sorted ids of a channel's members, unless the node cannot tell.
pub(crate) fn present(node: &Gateway, channel: &str) -> Option<Vec<String>> {
    let answer = attempt(node, "presence", json!({"channel": channel}));
    let members = answer.get("result")?["presence"].as_object().into_iter().flatten();
    Some(sorted(members.map(|(id, _)| id)))
}

pub(crate) fn sorted<'a>(ids: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let mut ids: Vec<_> = ids.into_iter().cloned().collect();
    ids.sort();
    ids
}
