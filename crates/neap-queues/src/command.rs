//! What a consumed message asks for.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::value::RawValue;

/// A method of the gateway's API, and the JSON of its request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Command {
    pub method: String,
    pub payload: Bytes,
}

impl Command {
    /// Reads `{"method":"publish","payload":{…}}`. The error quotes nothing of the message.
    pub fn parse(message: &Bytes) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            method: String,
            #[serde(borrow)]
            payload: &'a RawValue,
        }

        let Envelope { method, payload } = serde_json::from_slice(message).map_err(|error| {
            let place = format!("line {}, column {}", error.line(), error.column());
            format!("expected a JSON object with `method` and `payload`, at {place}")
        })?;
        Ok(Self { method, payload: message.slice_ref(payload.get().as_bytes()) })
    }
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
        fn a_command_keeps_its_payload_and_a_part_of_one_is_refused(
            method: String, text: String, cut: prop::sample::Index,
        ) {
            let payload = json!({"data": text});
            let message = Bytes::from(json!({"method": method, "payload": payload}).to_string());
            let expected = Command { method, payload: payload.to_string().into() };
            prop_assert_eq!(Command::parse(&message), Ok(expected));
            prop_assert!(Command::parse(&message.slice(..cut.index(message.len()))).is_err());
        }
    }
}
