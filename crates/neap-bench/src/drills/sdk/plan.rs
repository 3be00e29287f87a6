//! How each of the SDK's clients connects, and what it asks for.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::traffic::Filter;

/// The names are the SDK's.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Transport {
    Websocket,
    HttpStream,
    Sse,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Wire {
    transport: Transport,
    protobuf: bool,
    compressed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum View {
    Whole,
    Deltas,
    Filtered,
}

/// All that the gateway offers to the SDK.
const WIRES: [Wire; 7] = [
    Wire { transport: Transport::Websocket, protobuf: false, compressed: false },
    Wire { transport: Transport::Websocket, protobuf: true, compressed: false },
    Wire { transport: Transport::Websocket, protobuf: false, compressed: true },
    Wire { transport: Transport::Websocket, protobuf: true, compressed: true },
    Wire { transport: Transport::HttpStream, protobuf: false, compressed: false },
    Wire { transport: Transport::HttpStream, protobuf: true, compressed: false },
    Wire { transport: Transport::Sse, protobuf: false, compressed: false },
];
const VIEWS: [View; 3] = [View::Whole, View::Deltas, View::Filtered];

/// So many clients have every view on every wire.
pub(super) const KINDS: u32 = (WIRES.len() * VIEWS.len()) as u32;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Kind {
    pub(super) wire: Wire,
    pub(super) view: View,
}

impl Kind {
    pub(super) fn of(client: usize) -> Self {
        Self { wire: WIRES[client / VIEWS.len() % WIRES.len()], view: VIEWS[client % VIEWS.len()] }
    }
}

pub(super) fn filter_of(client: usize) -> Option<Filter> {
    (Kind::of(client).view == View::Filtered).then(|| Filter::nth(client / VIEWS.len()))
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transport = match self.wire.transport {
            Transport::Websocket if self.wire.compressed => "compressed WebSocket",
            Transport::Websocket => "WebSocket",
            Transport::HttpStream => "HTTP stream",
            Transport::Sse => "SSE",
        };
        let encoding = if self.wire.protobuf { "Protobuf" } else { "JSON" };
        let view = match self.view {
            View::Whole => "",
            View::Deltas => " with deltas",
            View::Filtered => " with a filter",
        };
        write!(f, "{transport} in {encoding}{view}")
    }
}
