use std::fmt;
use std::time::Duration;

/// Where a server is in its life. A drain passes through these in order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// The listeners are not open yet.
    #[default]
    Starting,
    /// No drain has begun.
    Serving,
    /// Readiness fails, but new clients are still served while the load balancer notices.
    Announce,
    /// The clients that the kernel has queued are accepted, and the listeners closed.
    Unbind,
    /// Batch by batch, connections get [`Handler::drain`](crate::Handler::drain). The others are
    /// served as usual.
    Notify,
    /// The last notices' grace period runs out. Whoever outlasts theirs is aborted, unless they have
    /// queued output still to take.
    Force,
    /// The last connections, and the work that handlers started, get time to end. Connections
    /// that the loops themselves opened are drained next, and then what is still open is aborted.
    Settle,
    /// The [admin listeners](crate::Listener::admin) and their connections close. The accepting
    /// loop stops, and then the workers.
    StopLoops,
    /// The stop hooks run, from the last registered to the first.
    StopDependencies,
    /// The report is ready.
    Stopped,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Starting => "starting",
            Self::Serving => "serving",
            Self::Announce => "announce",
            Self::Unbind => "unbind",
            Self::Notify => "notify",
            Self::Force => "force",
            Self::Settle => "settle",
            Self::StopLoops => "stop loops",
            Self::StopDependencies => "stop dependencies",
            Self::Stopped => "stopped",
        })
    }
}

/// A server at one moment, from [`ServerHandle::progress`](crate::ServerHandle::progress).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The phase that it is in.
    pub phase: Phase,
    /// The time since the drain was asked for.
    pub elapsed: Duration,
    /// The bound on `elapsed`, from the settings that the drain runs with. Zero until it begins.
    pub deadline: Duration,
    /// Accepted connections that are open.
    pub open: usize,
    /// How many connections went to a successor, if one has taken over. The drain is for the rest.
    pub handed_over: Option<usize>,
    /// How many were open when the listeners closed. This and the following are zero until then.
    pub connections: usize,
    /// Notices per second, or `None` if they are unpaced.
    pub planned_rate: Option<u32>,
    /// Connections that were given notice.
    pub notified: usize,
    /// Connections that ended by themselves, before or after their notice.
    pub left: usize,
    /// Connections that the drain aborted.
    pub forced: usize,
    /// Output that never reached the kernel, of any connection that has ended since then.
    pub unsent_bytes: usize,
}

/// How a drain went. It displays as a small table.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DrainReport {
    /// The final counts, and the time that the whole drain took.
    pub totals: Progress,
    /// Whether the waiting and the pacing were cut short.
    pub hurried: bool,
    /// Futures of handlers, and outgoing connections, that were unfinished when the loops stopped.
    pub unfinished_work: usize,
    /// The connections that a hand-over left to this drain, by cause.
    pub unmoved: Vec<Unmoved>,
    /// The seven phases, in order.
    pub phases: Vec<PhaseReport>,
    /// How the accepting loop and the workers ended.
    pub loops: neap_executor::Report,
    /// The stop hooks, in the order that they ran.
    pub hooks: Vec<HookReport>,
}

/// Connections that could not move to a successor, all for the same cause.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unmoved {
    /// How many they were.
    pub connections: usize,
    /// Why, for people to read. It names the stage or the handler, if that was the cause.
    pub cause: String,
}

/// One phase of a drain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct PhaseReport {
    /// The phase.
    pub phase: Phase,
    /// How long it lasted.
    pub took: Duration,
    /// False if it ran out of time, was hurried, or had a part that failed.
    pub finished: bool,
}

/// One stop hook.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HookReport {
    /// The name that it was registered with.
    pub name: String,
    /// How long it was waited for.
    pub took: Duration,
    /// How it ended.
    pub outcome: HookOutcome,
}

/// How a stop hook ended.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum HookOutcome {
    /// It returned `Ok`.
    Finished,
    /// It returned an error with this message.
    Failed(String),
    /// It panicked.
    Panicked,
    /// It had not returned when its time was up. Its thread is still running.
    TimedOut,
    /// No time was left to start it.
    Skipped,
}

impl DrainReport {
    /// Whether the handlers' work ended, every loop stopped and every hook finished. Forcing a
    /// client is no failure, and nor is work that a hurry abandoned.
    pub fn is_clean(&self) -> bool {
        (self.unfinished_work == 0 || self.hurried)
            && self.loops.is_clean()
            && self.hooks.iter().all(|hook| hook.outcome == HookOutcome::Finished)
    }
}

impl fmt::Display for DrainReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Progress { elapsed, connections, notified, left, forced, unsent_bytes, .. } =
            self.totals;
        let verdict = if self.is_clean() { "finished" } else { "failed" };
        if let Some(count) = self.totals.handed_over {
            writeln!(f, "handed over {count} connections")?;
        }
        for Unmoved { connections, cause } in &self.unmoved {
            writeln!(f, "  {connections} stayed: {cause}")?;
        }
        write!(f, "drain {verdict} in {:.3} s, ", elapsed.as_secs_f64())?;
        match self.totals.planned_rate {
            _ if self.hurried => writeln!(f, "hurried")?,
            Some(rate) => writeln!(f, "planned at {rate} notices a second")?,
            None => writeln!(f, "unpaced")?,
        }
        write!(f, "  connections: {connections} ({notified} notified, ")?;
        write!(f, "{left} left by themselves, {forced} forced); unsent bytes: {unsent_bytes}")?;
        for PhaseReport { phase, took, finished } in &self.phases {
            write!(f, "\n  {phase:<18}{:>8.3} s", took.as_secs_f64())?;
            match phase {
                _ if *finished => {}
                Phase::StopLoops => write!(f, "  {}", self.loops)?,
                Phase::StopDependencies => {}
                Phase::Settle if self.unfinished_work > 0 => {
                    write!(f, "  cut short; unfinished work: {}", self.unfinished_work)?;
                }
                _ => write!(f, "  cut short")?,
            }
        }
        self.hooks.iter().try_for_each(|HookReport { name, took, outcome }| {
            write!(f, "\n    {name:<16}{:>8.3} s  {outcome}", took.as_secs_f64())
        })
    }
}

impl fmt::Display for HookOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Finished => f.write_str("finished"),
            Self::Failed(message) => write!(f, "failed: {message}"),
            Self::Panicked => f.write_str("panicked"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Skipped => f.write_str("skipped"),
        }
    }
}
