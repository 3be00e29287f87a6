#![doc = include_str!("../README.md")]

mod acceptor;
mod driver;
mod health;
mod reactor;
mod registered;
mod selector;
mod sys;

pub use acceptor::{Acceptor, Admission, bind, bind_with};
pub use reactor::{Builder, Reactor, Stats};
pub use registered::{Registered, Watcher};
