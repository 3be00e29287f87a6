//! Checks two private modules by compiling their source here: `gate` against loom's primitives,
//! and `lifecycle` against a fake clock.

#[path = "../../src/gate.rs"]
mod gate;
#[expect(unreachable_pub, reason = "the library exports `State`")]
#[path = "../../src/lifecycle.rs"]
mod lifecycle;

mod interleavings;
mod transitions;

use neap_executor::Rejected;

mod sync {
    pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU8};
    pub(crate) use loom::sync::{Mutex, MutexGuard};
}
