//! Input that is wrong at each layer, and what the gateway must answer to it.

use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tungstenite::Message;

use super::target::{Target, await_end, close_code, dial};
use crate::drills::node::API_KEY;

/// Each request comes with the status that it must get.
const BAD_REQUESTS: [(&str, u16); 6] = [
    ("GET\r\n\r\n", 400),
    ("GET / HTTP/1.1\r\nHost: a\r\nno colon\r\n\r\n", 400),
    ("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: -1\r\n\r\n", 400),
    ("GET /nowhere HTTP/1.1\r\nHost: a\r\n\r\n", 404),
    ("DELETE / HTTP/1.1\r\nHost: a\r\n\r\n", 405),
    ("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 99999999999\r\n\r\n", 413),
];

/// Each frame comes with the close code that it must get.
/// A mask of zeros leaves the payload as it is.
const BAD_FRAMES: [(&str, &[u8], u16); 7] = [
    ("no mask", b"\x81\x02{}", 1002),
    ("a reserved bit", b"\xc1\x82\0\0\0\0{}", 1002),
    ("an unknown opcode", b"\x83\x80\0\0\0\0", 1002),
    ("a continuation of nothing", b"\x80\x80\0\0\0\0", 1002),
    ("a fragmented ping", b"\x09\x80\0\0\0\0", 1002),
    ("text that is not UTF-8", b"\x81\x82\0\0\0\0\xff\xfe", 1007),
    ("a length of 4 GiB", b"\x82\xff\0\0\0\x01\0\0\0\0\0\0\0\0", 1009),
];

/// Each command comes with the error code that it must get. From 3000 on, that is a close code.
const BAD_COMMANDS: [(&str, u16); 8] = [
    ("not JSON", 3501),
    (r#"{"id":2,"subscribe":{"channel":"#, 3501),
    (r#"{"id":"two"}"#, 3501),
    (r#"{"id":2,"connect":{}}"#, 3501),
    (r#"{"id":2,"subscribe":{}}"#, 3501),
    (r#"{"id":2,"subscribe":{"channel":"nowhere:a"}}"#, 102),
    (r#"{"id":2,"publish":{"channel":"room:0","data":{"number":1,"due":0}}}"#, 103),
    (r#"{"id":2,"rpc":{"method":"none"}}"#, 104),
];

/// API methods, each with a malformed body.
const BAD_BODIES: [(&str, &str); 6] = [
    ("publish", "not JSON"),
    ("publish", r#"{"channel":"room:0","data":"#),
    ("publish", r#"{"channel":7,"data":1}"#),
    ("broadcast", r#"{"channels":"room:0","data":1}"#),
    ("history", r#"{"channel":"room:0","limit":"all"}"#),
    ("batch", r#"{"commands":[]} and more"#),
];

fn any<T: Copy, const N: usize>(choices: [T; N]) -> T {
    choices[fastrand::usize(..N)]
}

/// Sends random bytes in place of a request or of frames. The gateway must end the connection.
pub(super) fn random_bytes(target: &Target) -> Result<()> {
    let mut stream = match fastrand::u8(..3) {
        0 => dial(target.listener)?,
        1 => dial(target.api.address)?,
        _ => target.sign_in()?.into_socket().into_inner(),
    };
    let mut bytes = vec![0; fastrand::usize(1..4096)];
    fastrand::fill(&mut bytes);
    stream.write_all(&bytes)?;
    // That fails if the gateway has reset the connection already.
    _ = stream.shutdown(Shutdown::Write);
    await_end(&stream).context("the connection did not end")
}

pub(super) fn bad_request(target: &Target) -> Result<()> {
    let (request, status) = any(BAD_REQUESTS);
    let (mut stream, mut line) = (dial(target.listener)?, String::new());
    stream.write_all(request.as_bytes())?;
    BufReader::new(stream).read_line(&mut line)?;
    ensure!(line.starts_with(&format!("HTTP/1.1 {status}")), "{request:?} got {line:?}");
    Ok(())
}

pub(super) fn bad_frame(target: &Target) -> Result<()> {
    let (flaw, frame, expected) = any(BAD_FRAMES);
    let mut socket = target.sign_in()?.into_socket();
    socket.get_mut().write_all(frame)?;
    let code = close_code(&mut socket).context(flaw)?;
    ensure!(code == expected, "a frame with {flaw} got {code}");
    Ok(())
}

pub(super) fn bad_command(target: &Target) -> Result<()> {
    let (command, expected) = any(BAD_COMMANDS);
    let mut socket = target.sign_in()?.into_socket();
    socket.send(Message::text(command))?;
    let code = match expected {
        3000.. => close_code(&mut socket).context(command)?.into(),
        _ => serde_json::from_str::<Value>(socket.read()?.to_text()?)?["error"]["code"].take(),
    };
    ensure!(code == expected, "{command} got {code}");
    Ok(())
}

pub(super) fn bad_body(target: &Target) -> Result<()> {
    let (method, body) = any(BAD_BODIES);
    let (status, answer) = target.post(&format!("/api/{method}"), body)?;
    ensure!(status == 400, "{method} with {body} got {status} {answer}");
    Ok(())
}

/// The start of a handshake, a frame, a fragmented message or an API call. The gateway holds that
/// for a while, maybe through a rebuild or an upgrade, and then gets an EOF or a reset.
pub(super) fn half_message(target: &Target) -> Result<()> {
    let signed_in = || anyhow::Ok(target.sign_in()?.into_socket().into_inner());
    let call = format!(
        "POST /api/publish HTTP/1.1\r\nHost: a\r\nX-API-Key: {API_KEY}\r\n\
         Content-Length: 60000\r\n\r\n"
    );
    let (mut stream, head): (_, &[u8]) = match fastrand::u8(..4) {
        0 => (dial(target.listener)?, b"GET /connection/websocket HTTP/1.1\r\nCookie: "),
        1 => (signed_in()?, b"\x81\xfe\xff\x00\0\0\0\0"),
        2 => (signed_in()?, b"\x01\x81\0\0\0\0{\x00\xfe\xf0\x00\0\0\0\0"),
        _ => (dial(target.api.address)?, call.as_bytes()),
    };
    stream.write_all(&[head, &vec![b'x'; fastrand::usize(..4096)]].concat())?;
    thread::sleep(Duration::from_millis(fastrand::u64(..400)));
    if fastrand::bool() {
        // That fails if a process that has been replaced has reset the API call.
        _ = stream.shutdown(Shutdown::Write);
        await_end(&stream).context("the connection did not end")?;
    }
    Ok(())
}
