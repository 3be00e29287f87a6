//! Servers on real sockets.

mod drain;
mod examples;
mod serving;
mod stopping;
mod support;
