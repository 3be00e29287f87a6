//! Typed protocol pipelines and outbound buffering, without sockets or a clock.
