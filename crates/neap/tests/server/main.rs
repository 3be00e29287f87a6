//! Servers on real sockets.

#[cfg(feature = "framing")]
mod admin;
mod cancelling;
mod chat;
mod clients;
mod drain;
mod examples;
#[cfg(feature = "framing")]
mod hand_over;
#[cfg(feature = "framing")]
mod hand_over_broadcasts;
mod loop_hooks;
mod reconnecting;
mod relays;
mod serving;
mod shedding;
mod stopping;
mod support;
#[cfg(all(feature = "framing", feature = "tls"))]
mod tls;
#[cfg(all(feature = "framing", feature = "tls", target_os = "linux"))]
mod tls_hand_over;
mod transports;
#[cfg(feature = "websocket")]
mod websocket_echo;
