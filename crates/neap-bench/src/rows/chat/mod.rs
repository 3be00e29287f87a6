//! What the chat features cost, with each engine.

pub(super) mod changes;
mod login;
pub(crate) mod members;
pub(super) mod pages;
pub(super) mod revoked;
mod server;
pub(super) mod watching;
