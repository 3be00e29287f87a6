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
mod shared_pace;
mod shed;
mod signals;
mod status;

pub(crate) use coordinator::Coordinator;
pub(crate) use count_guard::CountGuard;
pub(crate) use hooks::Hook;
pub use report::{DrainReport, HookOutcome, HookReport, Phase, PhaseReport, Progress, Unmoved};
pub use settings::DrainSettings;
pub(crate) use settings::LONGEST;
pub(crate) use shared_pace::SharedPace;
pub(crate) use shed::shed;
pub use shed::{ShedOutcome, ShedReport};
pub(crate) use signals::SignalWatch;
pub(crate) use status::{Config, Status};
