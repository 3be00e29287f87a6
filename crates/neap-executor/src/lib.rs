//! Single-threaded executors and groups of them, with timers and a bounded graceful shutdown.
