//! Loads the Lua script, and builds and reads its calls.

use std::sync::LazyLock;

use anyhow::{Result, bail};
use redis::{Cmd, ServerError, Value};
use sha1_smol::Sha1;
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use super::batch::{Call, Outcome};
use super::client::Op;
use super::connection::Connection;
use super::shard::Shard;
use super::subscriptions::Topic;
use super::{RedisStore, millis};
use crate::Epoch;

const PERMISSIONS: &str = include_str!("script/permissions.lua");

const STREAMS: &str = concat!(
    include_str!("script/prelude.lua"),
    include_str!("script/sizes.lua"),
    include_str!("script/streams.lua"),
);

const OTHER_OPERATIONS: &str = concat!(
    include_str!("script/presence.lua"),
    include_str!("script/roster.lua"),
    include_str!("script/cluster.lua"),
    include_str!("script/peers.lua"),
    include_str!("script/events.lua"),
);

const USERS_AND_STATUS: &str = concat!(
    include_str!("script/users.lua"),
    include_str!("script/changes.lua"),
    include_str!("script/status.lua"),
);
const MAIN: &str = include_str!("script/main.lua");

/// Redis makes all of a script's functions anew in each call, and the other operations would add
/// half to the cost of a single publication. So a call uses the first of these that has all it needs.
static SCRIPTS: LazyLock<[Script; 3]> = LazyLock::new(|| {
    [
        Script::new(&[STREAMS, MAIN]),
        Script::new(&[STREAMS, OTHER_OPERATIONS, MAIN]),
        Script::new(&[STREAMS, OTHER_OPERATIONS, USERS_AND_STATUS, MAIN]),
    ]
});

struct Script {
    source: String,
    hash: String,
    operations: Vec<&'static str>,
}

impl Script {
    fn new(parts: &[&'static str]) -> Self {
        let source = parts.concat();
        let definitions =
            parts.iter().flat_map(|part| part.split("\nfunction operations.").skip(1));
        let mut operations: Vec<_> = definitions.filter_map(|it| it.split('(').next()).collect();
        operations.sort_unstable();
        Self { hash: Sha1::from(&source).digest().to_string(), source, operations }
    }

    fn for_call(call: &Call) -> &'static Self {
        let [smaller @ .., full] = &*SCRIPTS;
        let has_all = |script: &&Self| {
            call.ops.iter().all(|it| script.operations.binary_search(&it.op.name).is_ok())
        };
        smaller.iter().find(has_all).unwrap_or(full)
    }
}

impl RedisStore {
    /// A missing permission should fail the start, and not the first client who needs it.
    pub(super) async fn load_script(&self, shard: &Shard, connection: &Connection) -> Result<()> {
        let load = |source: &str| redis::cmd("SCRIPT").arg("LOAD").arg(source).clone();
        let hash: String = connection.query(&load(PERMISSIONS)).await?;
        let mut check = redis::cmd("EVALSHA");
        check.arg(hash).arg(0).arg(self.names.is_cluster());
        check.arg(format!("{}top:{{any}}", self.names.key_prefix));
        check.arg(self.names.topics(&Topic::Channel("any".into()))).arg(&self.events_stream);
        connection.query::<()>(&check).await?;
        for script in &*SCRIPTS {
            connection.query::<()>(&load(&script.source)).await?;
        }
        if !self.names.is_cluster() {
            // It fails on a replica.
            let nothing = self.script_call(shard, &Call::new(0, Outcome::Done));
            self.read_script_reply(shard, connection.query(&nothing).await?)?;
        }
        Ok(())
    }

    /// `prelude.lua` describes the arguments.
    pub(super) fn script_call(&self, shard: &Shard, call: &Call) -> Cmd {
        let mut keys: Vec<_> = call.ops.iter().flat_map(|it| &it.keys.used).collect();
        keys.sort_unstable();
        keys.dedup();
        let guard = call.ops.iter().find_map(|it| it.keys.guard.as_ref());
        let mut command = Cmd::with_capacity(24 + 10 * call.ops.len(), 1024);
        command.arg("EVALSHA").arg(&Script::for_call(call).hash);
        command.arg(keys.len() + usize::from(guard.is_some())).arg(guard).arg(keys);

        let mut uid = [0; Hyphenated::LENGTH];
        command.arg(&self.names.key_prefix).arg(&self.names.topic_prefix);
        command.arg(&*self.names.uid.hyphenated().encode_lower(&mut uid));
        command.arg(&fresh_epoch().letters()[..]).arg(millis(self.blank_lease)).arg(call.is_large);
        let (topology, master) = (self.topology(), shard.master.lock());
        command.arg(&master.replid).arg(master.replid_read_at);
        let has_imported = master.has_imported(call.slot);
        command.arg(if has_imported { &topology.live_replids } else { "" });
        let exempt = (!has_imported).then_some(master.replid.as_str());
        command.arg(self.first_sightings.lock().earliest_epoch(call.slot, exempt));
        for Op { name, arguments } in call.ops.iter().map(|pending| &pending.op) {
            command.arg(name).arg(arguments.len()).arg(arguments);
        }
        command
    }

    /// Returns the results of as many of the call's operations as have fitted into the reply.
    pub(super) fn read_script_reply(&self, shard: &Shard, reply: Value) -> Result<Vec<Value>> {
        let mut parts = reply.into_sequence().unwrap_or_default().into_iter();
        let Some(Value::Array(results)) = parts.next() else {
            bail!("the script's reply is malformed");
        };
        if let (Some(Value::BulkString(replid)), Some(Value::Int(now))) =
            (parts.next(), parts.next())
        {
            self.note_replid(shard, &String::from_utf8_lossy(&replid), now as u64);
            shard.master.lock().replid_read_at = now as u64;
        }
        Ok(results)
    }
}

fn fresh_epoch() -> Epoch {
    thread_local! {
        /// It is seeded by the system's randomness, so that no two nodes or starts agree.
        static RANDOM: std::cell::RefCell<fastrand::Rng> = {
            let (high, low) = Uuid::new_v4().as_u64_pair();
            fastrand::Rng::with_seed(high ^ low).into()
        };
    }
    RANDOM.with_borrow_mut(Epoch::random)
}

/// Whether `result` acknowledges a publication that has got a position.
pub(super) fn is_stored_publication(op: &Op, result: &Value) -> bool {
    op.name == "publish" && matches!(result, Value::BulkString(position) if !position.is_empty())
}

/// The error as Redis wrote it. Its own `Display` shows the name of a Rust type.
pub(super) fn in_words(error: &ServerError) -> String {
    format!("{} {}", error.code(), error.details().unwrap_or_default())
}
