#![doc = include_str!("../README.md")]

mod acceptor;
mod bind;
mod builder;
mod driver;
mod health;
mod reactor;
mod registered;
mod selector;
mod stats;
mod sys;

pub use acceptor::{Acceptor, Admission};
pub use bind::{bind, bind_with};
pub use builder::Builder;
pub use neap_executor as executor;
pub use reactor::Reactor;
pub use registered::{Registered, Watcher};
pub use socket2;
pub use stats::Stats;
