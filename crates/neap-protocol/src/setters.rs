//! A method for each field, since no other crate can write a message as a literal.

use std::collections::BTreeMap;

use crate::*;

macro_rules! setters {
    ($message:ty { $($field:ident: $type:ty),* $(,)? }) => {
        impl $message {$(
            /// Sets the field of this name.
            #[inline]
            #[must_use]
            pub fn $field(mut self, $field: $type) -> Self {
                self.$field = $field.into();
                self
            }
        )*}
    };
}

setters!(Error { code: u32, message: impl Into<String>, temporary: bool });

setters!(Disconnect { code: u32, reason: impl Into<String>, reconnect: bool });

setters!(Command {
    id: u32,
    connect: impl Into<Option<ConnectRequest>>,
    subscribe: impl Into<Option<SubscribeRequest>>,
    unsubscribe: impl Into<Option<UnsubscribeRequest>>,
    publish: impl Into<Option<PublishRequest>>,
    presence: impl Into<Option<PresenceRequest>>,
    presence_stats: impl Into<Option<PresenceStatsRequest>>,
    history: impl Into<Option<HistoryRequest>>,
    send: impl Into<Option<SendRequest>>,
    rpc: impl Into<Option<RpcRequest>>,
    refresh: impl Into<Option<RefreshRequest>>,
    sub_refresh: impl Into<Option<SubRefreshRequest>>,
});

setters!(ConnectRequest {
    token: impl Into<String>,
    data: impl Into<Bytes>,
    subs: BTreeMap<String, SubscribeRequest>,
    name: impl Into<String>,
    version: impl Into<String>,
    headers: BTreeMap<String, String>,
});

setters!(SubscribeRequest {
    channel: impl Into<String>,
    token: impl Into<String>,
    recover: bool,
    epoch: impl Into<String>,
    offset: u64,
    data: impl Into<Bytes>,
    positioned: bool,
    recoverable: bool,
    join_leave: bool,
    delta: impl Into<String>,
    tf: impl Into<Option<FilterNode>>,
    flag: i64,
    r#type: i32,
});

setters!(FilterNode {
    op: impl Into<String>,
    key: impl Into<String>,
    cmp: impl Into<String>,
    val: impl Into<String>,
    vals: Vec<String>,
    nodes: Vec<FilterNode>,
});

setters!(UnsubscribeRequest { channel: impl Into<String> });

setters!(PublishRequest { channel: impl Into<String>, data: impl Into<Bytes>, r#type: i32 });

setters!(PresenceRequest { channel: impl Into<String> });

setters!(PresenceStatsRequest { channel: impl Into<String> });

setters!(HistoryRequest {
    channel: impl Into<String>,
    limit: i32,
    since: impl Into<Option<StreamPosition>>,
    reverse: bool,
});

setters!(StreamPosition { offset: u64, epoch: impl Into<String> });

setters!(SendRequest { data: impl Into<Bytes> });

setters!(RpcRequest { data: impl Into<Bytes>, method: impl Into<String> });

setters!(RefreshRequest { token: impl Into<String> });

setters!(SubRefreshRequest { channel: impl Into<String>, token: impl Into<String>, r#type: i32 });

setters!(Push {
    id: i64,
    channel: impl Into<String>,
    r#pub: impl Into<Option<Publication>>,
    join: impl Into<Option<Join>>,
    leave: impl Into<Option<Leave>>,
    unsubscribe: impl Into<Option<Unsubscribe>>,
    message: impl Into<Option<Message>>,
    subscribe: impl Into<Option<Subscribe>>,
    disconnect: impl Into<Option<Disconnect>>,
    refresh: impl Into<Option<Refresh>>,
});

setters!(Publication {
    data: impl Into<Bytes>,
    info: impl Into<Option<ClientInfo>>,
    offset: u64,
    tags: BTreeMap<String, String>,
    delta: bool,
});

setters!(ClientInfo {
    user: impl Into<String>,
    client: impl Into<String>,
    conn_info: impl Into<Bytes>,
    chan_info: impl Into<Bytes>,
});

setters!(Join { info: impl Into<Option<ClientInfo>> });

setters!(Leave { info: impl Into<Option<ClientInfo>> });

setters!(Unsubscribe { code: u32, reason: impl Into<String> });

setters!(Message { data: impl Into<Bytes> });

setters!(Subscribe {
    recoverable: bool,
    epoch: impl Into<String>,
    offset: u64,
    positioned: bool,
    data: impl Into<Bytes>,
});

setters!(Refresh { expires: bool, ttl: u32 });

setters!(Reply {
    id: u32,
    error: impl Into<Option<Error>>,
    push: impl Into<Option<Push>>,
    connect: impl Into<Option<ConnectResult>>,
    subscribe: impl Into<Option<SubscribeResult>>,
    unsubscribe: impl Into<Option<UnsubscribeResult>>,
    publish: impl Into<Option<PublishResult>>,
    presence: impl Into<Option<PresenceResult>>,
    presence_stats: impl Into<Option<PresenceStatsResult>>,
    history: impl Into<Option<HistoryResult>>,
    rpc: impl Into<Option<RpcResult>>,
    refresh: impl Into<Option<RefreshResult>>,
    sub_refresh: impl Into<Option<SubRefreshResult>>,
});

setters!(ConnectResult {
    client: impl Into<String>,
    version: impl Into<String>,
    expires: bool,
    ttl: u32,
    data: impl Into<Bytes>,
    subs: BTreeMap<String, SubscribeResult>,
    ping: u32,
    pong: bool,
    session: impl Into<String>,
    node: impl Into<String>,
    time: i64,
});

setters!(SubscribeResult {
    expires: bool,
    ttl: u32,
    recoverable: bool,
    epoch: impl Into<String>,
    publications: Vec<Publication>,
    recovered: bool,
    offset: u64,
    positioned: bool,
    data: impl Into<Bytes>,
    was_recovering: bool,
    delta: bool,
    id: i64,
});

setters!(PresenceResult { presence: BTreeMap<String, ClientInfo> });

setters!(PresenceStatsResult { num_clients: u32, num_users: u32 });

setters!(HistoryResult { publications: Vec<Publication>, epoch: impl Into<String>, offset: u64 });

setters!(RpcResult { data: impl Into<Bytes> });

setters!(RefreshResult {
    client: impl Into<String>,
    version: impl Into<String>,
    expires: bool,
    ttl: u32,
});

setters!(SubRefreshResult { expires: bool, ttl: u32 });
