//! This system has no test server yet.

pub(super) fn start() -> Box<dyn super::Server> {
    panic!("postgres has no test server yet")
}
