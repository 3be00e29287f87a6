//! The crate as its users see it: through `MemoryChannel`, and through `driver` where a test needs
//! several channels or a scripted transport.

mod bridging;
mod cancelling;
mod closing;
mod codecs;
mod deadlines;
mod draining;
mod driving;
mod errors;
mod groups;
mod handles;
mod idling;
mod limiting;
mod model;
mod panics;
mod pausing;
mod probe;
mod reading;
mod rig;
mod stages;
mod upgrading;
mod waiting;
mod writing;
