//! The real binary, driven over loopback.

mod api;
mod cli;
mod clients;
mod drain;
mod harness;
