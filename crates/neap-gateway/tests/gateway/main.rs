//! The real binary, driven over loopback.

mod activation;
mod addresses;
mod admin;
mod api;
mod api_connections;
mod api_input;
mod backend;
mod backend_replies;
mod backend_routes;
mod chat;
mod cli;
mod clients;
mod dashboard;
mod drain;
mod embedding;
mod events;
mod harness;
mod importing;
mod installing;
mod limits;
mod metrics;
mod mock;
mod one_way;
mod payloads;
mod peer;
mod permissions;
mod presence;
mod queues;
#[cfg(feature = "__queue-tests")]
mod real_queues;
#[cfg(feature = "redis-tests")]
mod redis;
mod restart;
mod signing;
mod streams;
mod token_keys;
mod tokens;
mod transports;
mod troubleshooting;
mod upgrade;
