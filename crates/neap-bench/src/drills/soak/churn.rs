//! Clients that come, use channels that nobody has used before, and go.

use std::net::Shutdown;

use anyhow::{Result, ensure};
use serde_json::json;
use tungstenite::Message;
use tungstenite::protocol::CloseFrame;
use tungstenite::protocol::frame::coding::CloseCode;

use super::target::{Target, await_end, close_code, fresh_name};
use crate::gateway::Client;

/// The positions of so many channels take more than `max_history`.
const ABANDONED_CHANNELS: usize = 6000;

/// Fills `max_history` with the positions of unused channels at once. The churn would take long to.
pub(super) fn fill_history(target: &Target) -> Result<()> {
    let look_up = |_| json!({ "history": { "channel": fresh_name("visit:") } });
    let commands: Vec<_> = (0..ABANDONED_CHANNELS).map(look_up).collect();
    let (status, body) = target.post("/api/batch", &json!({ "commands": commands }).to_string())?;
    ensure!(status == 200 && !body.contains("\"error\""), "filling history got {body:.200}");
    Ok(())
}

pub(super) fn leave_cleanly(target: &Target) -> Result<()> {
    let mut socket = visit(target)?.into_socket();
    socket.close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() }))?;
    let code = close_code(&mut socket)?;
    ensure!(code == 1000, "a normal close was answered with {code}");
    socket.get_ref().shutdown(Shutdown::Write)?;
    Ok(await_end(socket.get_ref())?)
}

/// Half of the time, the reset races with a subscription.
pub(super) fn leave_by_reset(target: &Target) -> Result<()> {
    let mut socket = visit(target)?.into_socket();
    if fastrand::bool() {
        let command = json!({ "id": 99, "subscribe": { "channel": fresh_name("visit:") } });
        socket.send(Message::text(command.to_string()))?;
    }
    Ok(())
}

fn visit(target: &Target) -> Result<Client> {
    let mut client = target.sign_in()?;
    let channels = [(); 3].map(|()| json!({ "channel": fresh_name("visit:") }));
    client.call_all("subscribe", channels.clone())?;
    for (method, channel) in ["presence", "history", "unsubscribe"].into_iter().zip(channels) {
        client.call(method, channel)?;
    }
    // Not to a new channel: its position would be kept for 30 days, at the cost of history.
    client.call("publish", json!({ "channel": "visit:guestbook", "data": "hello" }))?;
    Ok(client)
}
