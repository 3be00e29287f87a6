//! This system has no test server yet.

pub(super) fn start() -> Box<dyn super::Server> {
    panic!("rocketmq has no test server yet")
}
