// The README's examples need both modules.
#![cfg_attr(feature = "websocket", doc = include_str!("../README.md"))]
#![cfg_attr(not(feature = "websocket"), doc = "Protocol stages for neap pipelines.")]

#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "websocket")]
pub mod websocket;
