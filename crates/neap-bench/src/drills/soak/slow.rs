//! A subscriber that reads nothing until the gateway has given up on it.

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::target::{Target, close_code, fresh_name};
use crate::process::WAIT_LIMIT;
use crate::sys;

const SLOW: u16 = 3008;
/// Just under the most that `max_queue` allows.
const PUBLICATION_BYTES: usize = 60 << 10;
/// Far more than `max_queue` and the kernel's buffers hold.
const MAX_PUBLICATIONS: usize = 300;

pub(super) fn stall(target: &Target) -> Result<()> {
    let socket = sys::load_socket(target.listener, 0)?;
    // With loopback's large segments, the kernel would buffer megabytes for each reader.
    socket.set_tcp_mss(1400)?;
    socket.connect_timeout(&target.listener.into(), WAIT_LIMIT)?;
    socket.set_read_timeout(Some(WAIT_LIMIT))?;
    let mut client = target.sign_in_over(socket.into())?;
    let channel = fresh_name("flood:");
    client.call("subscribe", json!({ "channel": channel }))?;

    let publication = json!({ "channel": channel, "data": "x".repeat(PUBLICATION_BYTES) });
    for _ in 0..MAX_PUBLICATIONS {
        target.call("publish", &publication)?;
        let members = target.call("presence_stats", &json!({ "channel": channel }))?;
        if members["num_clients"].as_u64().unwrap_or(0) == 0 {
            let code = close_code(&mut client.into_socket())?;
            ensure!(code == SLOW, "it was closed with {code}");
            return Ok(());
        }
    }
    bail!("it was still subscribed after {MAX_PUBLICATIONS} publications")
}
