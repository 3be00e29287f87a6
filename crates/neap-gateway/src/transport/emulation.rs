//! `POST /emulation`, which carries the commands of a client whose transport only receives.

use std::sync::Arc;

use bytes::Bytes;
use neap::codec::http::Response;
use neap_engine::PostedCommands;
use prost::Message;
use serde::Deserialize;
use uuid::Uuid;

use super::worker::Shared;

/// A request whose body is still arriving. In that state it can move in an upgrade.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Post {
    #[prost(bool, tag = "1")]
    pub(super) is_protobuf: bool,
    /// The page's origin, which has been allowed.
    #[prost(string, optional, tag = "2")]
    pub(super) origin: Option<String>,
    #[prost(bytes = "vec", tag = "3")]
    pub(super) body: Vec<u8>,
}

#[derive(PartialEq, Message, Deserialize)]
struct Envelope {
    #[prost(string, tag = "1")]
    node: String,
    #[prost(string, tag = "2")]
    session: String,
    #[prost(bytes = "vec", tag = "3")]
    #[serde(deserialize_with = "text_as_bytes")]
    data: Vec<u8>,
}

fn text_as_bytes<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
    String::deserialize(from).map(String::into_bytes)
}

/// The longest body. In JSON the commands are a string, where each byte may need a backslash.
pub(super) fn max_body(max_message: usize) -> usize {
    max_message.saturating_mul(2).saturating_add(1024)
}

impl Post {
    /// The node and the commands that the body names, or else the status that refuses it.
    pub(super) fn parse(&self, max_message: usize) -> Result<(Uuid, PostedCommands), u16> {
        let envelope = match self.is_protobuf {
            true => Envelope::decode(&self.body[..]).ok(),
            false => serde_json::from_slice(&self.body).ok(),
        };
        let Envelope { node, session, data } = envelope.ok_or(400_u16)?;
        let (Ok(node), Ok(session)) = (node.parse(), session.parse()) else { return Err(404) };
        match data.len() {
            0 => Err(400),
            length if length > max_message => Err(413),
            _ => Ok((node, PostedCommands { session, commands: Bytes::from(data) })),
        }
    }
}

/// Returns the status to answer with. It is the same whether or not the node has the session.
pub(super) async fn forward(shared: Arc<Shared>, node: Uuid, posted: PostedCommands) -> u16 {
    // Anybody may post, and Redis's queue also carries the publications.
    let permit = (node != shared.uid).then(|| shared.forwards.try_acquire()).transpose();
    let Ok(_permit) = permit else { return 503 };
    match shared.engine.call(|it| it.cluster.forward(node, posted)).await {
        Ok(true) => 204,
        Ok(false) => 404,
        Err(_) => 503,
    }
}

pub(super) fn response(status: u16) -> Response<'static> {
    let cause = match status {
        400 => "the body must have `node`, `session`, and the commands in `data`\n",
        404 => "no such node or session; take both from the reply to `connect`\n",
        413 => "the commands are longer than clients.max_message\n",
        503 => "the commands cannot be passed on at the moment\n",
        _ => return Response::new(status),
    };
    Response::new(status).text(cause)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn both_encodings_give_the_commands_and_any_other_body_a_status(
            data in "[ -~é\n]{1,80}",
            junk: Vec<u8>,
        ) {
            let (node, session) = (Uuid::from_u128(1), Uuid::from_u128(2));
            let json = json!({"node": node.to_string(), "session": session.to_string(), "data": data});
            let envelope = Envelope { node: node.into(), session: session.into(), data: data.clone().into() };
            for (is_protobuf, body) in [(false, json.to_string().into_bytes()), (true, envelope.encode_to_vec())] {
                prop_assert!(body.len() <= max_body(data.len()));
                let mut post = Post { is_protobuf, origin: None, body };
                let posted = PostedCommands { session, commands: data.clone().into() };
                prop_assert_eq!(post.parse(data.len()), Ok((node, posted)));
                prop_assert_eq!(post.parse(data.len() - 1), Err(413));
                post.body = junk.clone();
                prop_assert!(matches!(post.parse(100), Err(400 | 404)));
            }
        }
    }
}
