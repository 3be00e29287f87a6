//! A client's commands, in both encodings.

use neap_protocol::{Command, Encoding};

/// A command depends on its own bytes alone, a failure consumes nothing, and every command can be
/// written and read again in either encoding.
///
/// The input is one transport message, which is tried as both.
pub fn check(input: &[u8]) -> usize {
    let commands = [Encoding::Json, Encoding::Protobuf].map(|it| decode_all(it, input)).concat();
    let (mut protobuf, mut json, mut lines) = (Vec::new(), Vec::new(), 0);
    for command in &commands {
        Encoding::Protobuf.encode(command, &mut protobuf).unwrap();
        let before = json.len();
        match Encoding::Json.encode(command, &mut json) {
            Ok(()) => lines += 1,
            Err(_) => assert_eq!(json.len(), before, "a refused command was written in part"),
        }
    }
    assert_eq!(decode_all(Encoding::Protobuf, &protobuf), commands);

    // SDKs split at newlines, and give each line to a parser of their own.
    for line in json.split(|&byte| byte == b'\n').filter(|_| lines > 0) {
        serde_json::from_slice::<&serde_json::value::RawValue>(line).expect("a line is JSON");
    }
    // A payload loses its newlines once, and then stays as it is.
    let (read, mut again) = (decode_all(Encoding::Json, &json), Vec::new());
    read.iter().for_each(|command| Encoding::Json.encode(command, &mut again).unwrap());
    assert_eq!((read.len(), again), (lines, json));
    commands.len()
}

fn decode_all(encoding: Encoding, mut input: &[u8]) -> Vec<Command> {
    let mut commands = Vec::new();
    while !input.is_empty() {
        let before = input;
        let Ok(command) = encoding.decode::<Command>(&mut input) else {
            assert_eq!(input, before, "a failure consumed input");
            break;
        };
        let mut own = &before[..before.len() - input.len()];
        assert_eq!(encoding.decode::<Command>(&mut own).unwrap(), command, "alone");
        commands.push(command);
    }
    commands
}
