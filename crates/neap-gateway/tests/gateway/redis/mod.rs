//! Nodes that share a Redis server. Each test starts its own, so `redis-server` must be on `PATH`.

mod access;
mod audit;
mod costs;
mod cut_off;
mod data_loss;
mod layout;
mod nodes;
mod outages;
mod pace;
mod presence;
mod proxy;
mod server;
mod troubleshooting;
mod upgrade;

use serde_json::{Value, json};

use crate::harness::Client;
use crate::signing::{attempt, call, log_in, member, present, signed_in, sorted};

/// Channels named `room:...` have members and no history, so that no epoch concerns their clients.
const ROOMS: &str = "clients.personal_channel = false
[channels.namespaces.room]
history_size = 0
force_recovery = false
presence = true
join_leave = true
force_push_join_leave = true
allow_subscribe_for_client = true
";

/// The next message that is no ping.
fn next(client: &mut Client) -> Value {
    for _ in 0..2 {
        match client.next().unwrap() {
            ping if ping == json!({}) => client.send(ping),
            message => return message,
        }
    }
    panic!("nothing but pings came");
}
