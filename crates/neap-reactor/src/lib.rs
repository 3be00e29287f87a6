//! A self-healing I/O selector for neap-executor, on mio.
