//! The drain. A coordinator thread runs the phases, while each worker loop gives notice to its own
//! connections. They share the [`Status`].

mod admin;
mod coordinator;
mod count_guard;
mod hooks;
mod notices;
mod pace;
mod report;
mod settings;
mod signals;
mod status;

pub(crate) use coordinator::Coordinator;
pub(crate) use count_guard::CountGuard;
pub(crate) use hooks::Hook;
pub use report::{DrainReport, HookOutcome, HookReport, Phase, PhaseReport, Progress};
pub use settings::DrainSettings;
pub(crate) use signals::SignalWatch;
pub(crate) use status::Status;
