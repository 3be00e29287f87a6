//! The benchmarks' load generators. Each compares every byte that it receives.

mod deflate;
mod echo;
mod flood;
mod http;
mod logins;
mod stream;
mod subscriber;

pub(crate) use deflate::{DeflateSubscriber, SHORTEST_COMPRESSED, deflated_frame};
pub(crate) use echo::{EchoLoad, Framing, Shape};
pub(crate) use http::HttpCaller;
pub(crate) use logins::log_in_together;
pub(crate) use stream::StreamSubscriber;
pub(crate) use subscriber::{Receiver, Subscriber, websocket};
