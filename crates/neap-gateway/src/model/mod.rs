//! The plain data that several layers pass to each other.

mod batch;
mod call;
mod event;
mod format;
mod outcome;
mod payload;
mod readiness;
mod terms;

pub(crate) use batch::{Batch, News};
pub use call::Call;
pub(crate) use call::{is_reserved, signing_key};
pub(crate) use event::Subject;
pub use event::{Event, EventKind};
pub(crate) use format::{Format, Frames};
pub(crate) use outcome::Outcome;
pub(crate) use payload::{is_json, with_null_for_binary};
pub(crate) use readiness::readiness;
pub use terms::{Approval, Credentials, Extension, Grant, Overrides};
