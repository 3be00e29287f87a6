//! The plain data that several layers pass to each other.

mod batch;
mod call;
mod capability;
mod contacts;
mod delta;
mod event;
mod filter;
mod format;
mod fossil;
mod frames;
mod payload;
mod readiness;
mod result_fields;
mod terms;
mod view;

pub(crate) use batch::{Batch, BatchKind, Variant};
pub use call::Call;
pub(crate) use call::{is_reserved, signing_key};
pub use capability::Capability;
pub(crate) use contacts::{Contact, ContactKey, MAX_CONTACTS, StatusPush, statuses_json};
pub(crate) use event::Subject;
pub use event::{Event, EventKind};
pub(crate) use filter::Filter;
pub(crate) use format::Format;
pub(crate) use frames::{Frames, SseEvent};
pub(crate) use payload::{is_json, with_null_for_binary};
pub(crate) use readiness::readiness;
pub(crate) use result_fields::{OptIns, ResultFields};
pub use terms::{Approval, Credentials, Extension, Grant, Overrides};
pub(crate) use view::View;

/// The most items in one page of a list.
pub(crate) const MAX_PAGE: usize = 10_000;
