// The README's examples need both modules.
#![cfg_attr(feature = "websocket", doc = include_str!("../README.md"))]
#![cfg_attr(not(feature = "websocket"), doc = "Protocol stages for neap pipelines.")]

#[cfg(feature = "framing")]
pub mod framing;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "json")]
pub mod json;
#[cfg(feature = "logging")]
pub mod logging;
#[cfg(feature = "protobuf")]
pub mod protobuf;
#[cfg(feature = "proxy")]
pub mod proxy;
#[cfg(feature = "throttle")]
pub mod throttle;
#[cfg(feature = "tls")]
pub mod tls;
#[cfg(feature = "websocket")]
pub mod websocket;
