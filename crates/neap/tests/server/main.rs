//! Servers on real sockets.

#[cfg(feature = "framing")]
mod chat;
mod clients;
mod drain;
mod examples;
mod relays;
mod serving;
mod stopping;
mod support;
mod transports;
#[cfg(feature = "websocket")]
mod websocket_echo;
