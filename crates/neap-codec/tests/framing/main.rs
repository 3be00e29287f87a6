//! The framing codecs on a `MemoryChannel`.

mod cost;
mod delimiters;
mod lengths;
mod properties;
mod rig;
#[path = "../codec/support.rs"]
#[allow(dead_code, reason = "each test binary uses a part of it")]
mod support;
