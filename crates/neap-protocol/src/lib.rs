//! The messages of the neap gateway.
