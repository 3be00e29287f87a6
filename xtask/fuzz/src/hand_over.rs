//! What a process reads from the one that it replaces.

use neap::__fuzz::{receive_connections, send_connections};
use neap::Stage;
use neap::codec::websocket::WebSocket;
use neap_gateway::__fuzz::{reexport_client, repack_last_parcel};

use crate::websocket::Peer;

/// Less than a socket holds, since nothing reads it while it is written.
const MAX_INPUT: usize = 16 << 10;

/// Whatever is accepted can be passed on to the next process, which finds the same.
///
/// The input is tried as the link's stream, as one message of it, as a connection's parts between
/// commas, as a client's session, and as the gateway's last parcel.
pub fn check(input: &[u8]) -> usize {
    let input = &input[..input.len().min(MAX_INPUT)];
    let message = [&(input.len() as u64).to_be_bytes(), input].concat();
    let mut connections = [receive_connections(input), receive_connections(&message)].concat();
    let received = connections.len();

    // Few changes to a message keep its nested lengths right, and these parts have none.
    let mut parts = input.split(|&byte| byte == b',').map(<[u8]>::to_vec);
    let mut part = || parts.next().unwrap_or_default();
    let mut made = connections.first().cloned().unwrap_or_default();
    made.stages = vec![(part().into(), part())];
    (made.handler, made.unsent, made.is_active) =
        (part(), vec![part().into()], input.len() % 2 == 1);
    connections.push(made);

    let mut passed_on = receive_connections(&send_connections(connections.clone()));
    // Where one entry of output ends and the next begins may change on the way.
    for connection in passed_on.iter_mut().chain(&mut connections) {
        connection.unsent = vec![connection.unsent.concat().into()];
    }
    assert_eq!(passed_on, connections);
    let stages = connections.iter().flat_map(|connection| &connection.stages);
    let imported: usize = stages.map(|(state, input)| check_websocket(state, input)).sum();
    received + imported + settles(reexport_client, input) + settles(repack_last_parcel, input)
}

/// One move may tidy the state, and the next must change nothing.
fn settles(pass_on: fn(&[u8]) -> Option<Vec<u8>>, state: &[u8]) -> usize {
    let Some(once) = pass_on(state) else { return 0 };
    assert_eq!(pass_on(&once), Some(once));
    1
}

/// A stage that has moved twice makes the same of its `input` as one that has moved once.
fn check_websocket(state: &[u8], input: &[u8]) -> usize {
    let import = |state: &[u8]| {
        let mut stage = WebSocket::server();
        stage.import(state).map(|()| stage)
    };
    let Ok(once) = import(state) else { return 0 };
    let twice = import(&once.export().expect("it can move again")).expect("it is its own state");
    assert_eq!(Peer::new(twice).finish([input]), Peer::new(once).finish([input]));
    1
}
