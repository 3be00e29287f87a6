//! The drain. One thread, the conductor, walks through the phases, while each worker loop gives
//! notice to its own connections. They meet in the [`Status`].

mod conductor;
mod hooks;
mod notices;
mod pace;
mod report;
mod settings;
mod signals;
mod status;
mod ticket;

pub(crate) use conductor::Conductor;
pub(crate) use hooks::Hook;
pub use report::{DrainReport, HookOutcome, HookReport, Phase, PhaseReport, Progress};
pub use settings::DrainSettings;
pub(crate) use signals::SignalWatch;
pub(crate) use status::Status;
pub(crate) use ticket::Ticket;
