//! The benchmarks' load generators. Each compares every byte that it receives.

mod echo;
mod flood;
mod http;
mod subscriber;

pub(crate) use echo::{EchoLoad, Framing, Shape};
pub(crate) use http::HttpCaller;
pub(crate) use subscriber::{Subscriber, websocket};
