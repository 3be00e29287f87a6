//! The records of a movable TLS connection, against those of rustls.

mod client;

use std::time::Instant;

use neap_channel::{Context, Handler, MemoryChannel, Raw, Result};
use neap_codec::tls::Tls;

use client::{Client, SERVER, SUITES, Suite};

/// The two count a long run of records without text in different ways.
const MAX_STEPS: usize = 12;
const MAX_WARNINGS: usize = 4;

const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const DATA: u8 = 23;

/// A movable connection echoes the same text as one in rustls, and ends the same way, although it
/// moves in the middle of every record.
///
/// The first byte chooses the cipher. Each further step is a kind, a number, a length, and that many
/// bytes.
pub fn check(input: &[u8]) -> usize {
    let Some((&suite, script)) = input.split_first() else { return 0 };
    let suite = SUITES[usize::from(suite) % SUITES.len()];
    let [movable, expected] = [true, false].map(|is_movable| run(suite, script, is_movable));
    assert_eq!(movable, expected);
    expected.echo.len()
}

#[derive(Debug, PartialEq)]
struct Outcome {
    echo: Vec<u8>,
    is_orderly: bool,
}

struct Echo;

impl Handler for Echo {
    type Stage = Raw;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, text: &[u8]) -> Result {
        cx.write(text)
    }

    fn export(&self, _: Instant) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}

fn run(suite: Suite, mut script: &[u8], is_movable: bool) -> Outcome {
    let pipeline = |tls: Tls| (tls.require_close_notify(), Raw, Echo);
    let acceptor = if is_movable { SERVER.0.clone().movable() } else { SERVER.0.clone() };
    let mut server = MemoryChannel::new(pipeline(acceptor.accept()));
    let (mut client, mut unsent) = Client::connect(suite, |hello| {
        server.receive(hello);
        server.take_output()
    });
    let (mut echo, mut warnings) = (Vec::new(), 0);
    for _ in 0..MAX_STEPS {
        let Some(&[kind, number, length]) = script.split_off(..3) else { break };
        let bytes = script.split_off(..script.len().min(length.into())).unwrap_or_default();
        warnings += usize::from(bytes.starts_with(&[1, 90]));
        if warnings > MAX_WARNINGS {
            break;
        }
        // The first records arrive together with the end of the handshake.
        let cut = unsent.len() + usize::from(number);
        // RFC 8446, section 5.4, makes an empty handshake record fatal, but rustls skips it. So rustls
        // gets a record without a type in its place, which it does refuse.
        unsent.extend(match !is_movable && is_empty_handshake(kind, bytes) {
            true => client.seal(vec![0]),
            false => records(&mut client, kind, number, bytes),
        });
        let (head, tail) = unsent.split_at(cut.min(unsent.len()));
        server.receive(head);
        if is_movable && server.closing_reason().is_none() {
            server = server.hand_over(|_| Ok(pipeline(Tls::moved()))).expect("it is at rest");
        }
        server.receive(tail);
        unsent.clear();
        echo.extend(client.read(&server.take_output()));
    }
    server.receive([unsent, client.seal(vec![1, 0, ALERT])].concat());
    server.receive_eof();
    echo.extend(client.read(&server.take_output()));
    Outcome { echo, is_orderly: server.close_reason().expect("both sides have ended").is_orderly() }
}

fn is_empty_handshake(kind: u8, bytes: &[u8]) -> bool {
    match (kind % 8, bytes) {
        (5, []) => true,
        (6, [HANDSHAKE, padding @ ..]) => padding.iter().all(|&byte| byte == 0),
        _ => false,
    }
}

fn records(client: &mut Client, kind: u8, number: u8, bytes: &[u8]) -> Vec<u8> {
    let size = usize::from(number);
    match kind % 8 {
        0 => client.seal([bytes, &[DATA]].concat()),
        1 => client.seal([bytes, &[DATA], &vec![0; 65 * size]].concat()),
        // These lie on both sides of the limits on a record's text and on its length.
        2 => client.seal([&vec![7; 16_380 + size], &[DATA][..]].concat()),
        3 => {
            let message = [24, 0, 0, 1, number % 2];
            let (head, tail) = message.split_at(size / 2 % 5);
            let parts = [head, tail].into_iter().filter(|part| !part.is_empty());
            let records =
                parts.flat_map(|part| client.seal([part, &[HANDSHAKE]].concat())).collect();
            client.update_key();
            records
        }
        4 => client.seal([bytes, &[ALERT]].concat()),
        5 => client.seal([bytes, &[HANDSHAKE]].concat()),
        6 => client.seal(bytes.into()),
        _ => {
            let mut record = client.seal([bytes, &[DATA]].concat());
            // rustls does not authenticate the type and the version in the header, so they stay.
            let at = 3 + size % (record.len() - 3);
            record[at] ^= 1 << (kind >> 5);
            record
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Most steps are valid, so that a script gets somewhere before it fails.
    fn step() -> impl Strategy<Value = Vec<u8>> {
        let kind = prop_oneof![8 => prop::sample::select(&[0, 1, 3][..]), 1 => any::<u8>()];
        let number = prop_oneof![0..10_u8, any::<u8>()];
        (kind, number, prop::collection::vec(any::<u8>(), 0..6)).prop_map(
            |(kind, number, bytes)| [vec![kind, number, bytes.len() as u8], bytes].concat(),
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_movable_connection_does_as_rustls_does(suite: u8, steps in prop::collection::vec(step(), 0..MAX_STEPS)) {
            check(&[vec![suite], steps.concat()].concat());
        }
    }
}
