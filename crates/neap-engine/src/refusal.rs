//! Tells the operator why clients are turned away, without letting them flood the log.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use futures::future::Either;
use neap::LogThrottle;
use tracing::field::{debug, display};

use crate::{About, TraceKind, Tracer};

/// Each thread logs each cause at most this often.
const PERIOD: Duration = Duration::from_secs(1);

const MAX_NAME_BYTES: usize = 256;

/// A cause, and the setting that would change it. Neither holds a client's text.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Refusal {
    pub cause: &'static str,
    pub setting: &'static str,
}

thread_local! {
    static THROTTLE: LogThrottle<Refusal> = const { LogThrottle::new(1, PERIOD) };
}

tokio::task_local! {
    static EXAMPLE: RefCell<Example>;
}

/// Whom the refusals concern that happen during some work. The code that refuses need not know.
#[derive(Debug, Clone)]
pub struct Example {
    pub about: About<'static>,
    pub tracer: Tracer,
}

impl Example {
    /// An example that names nobody, until it is amended.
    pub fn blank(tracer: &Tracer) -> Self {
        Self { about: About::default(), tracer: tracer.clone() }
    }

    /// Takes the example of the running work along into `future`, which another task will run.
    pub fn carry_into<F: Future>(future: F) -> impl Future<Output = F::Output> {
        match EXAMPLE.try_with(|example| example.borrow().clone()) {
            Ok(example) => Either::Left(example.during_future(future)),
            Err(_) => Either::Right(future),
        }
    }

    pub fn during<T>(self, work: impl FnOnce() -> T) -> T {
        EXAMPLE.sync_scope(self.into(), work)
    }

    pub fn during_future<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        EXAMPLE.scope(self.into(), future)
    }

    /// Adds to the example of the work that is running, if it has one.
    pub fn amend(change: impl FnOnce(&mut About<'static>)) {
        _ = EXAMPLE.try_with(|example| change(&mut example.borrow_mut().about));
    }
}

impl Refusal {
    pub const fn new(cause: &'static str, setting: &'static str) -> Self {
        Self { cause, setting }
    }

    /// Logs it with the [`Example`] of the work that is running, if there is one.
    pub fn log(self, now: Instant) {
        let logged = EXAMPLE.try_with(|example| {
            let Example { about, tracer } = &*example.borrow();
            self.log_about(about, tracer, now);
        });
        logged.unwrap_or_else(|_| self.write(&About::default(), now));
    }

    /// A trace gets every refusal, including those that the log only counts.
    pub fn log_about(self, about: &About, tracer: &Tracer, now: Instant) {
        if tracer.wants(about) {
            let Self { cause, setting } = self;
            tracer.record(about, TraceKind::Refusal, &format_args!("{cause} ({setting})"), b"");
        }
        self.write(about, now);
    }

    fn write(self, About { user, client, channel, address }: &About, now: Instant) {
        let Some(suppressed) = THROTTLE.with(|throttle| throttle.admit(self, now)) else { return };
        // A client chooses these names, so they are cut short and escaped.
        let [user, channel] = [user, channel].map(|name| {
            (!name.is_empty()).then(|| debug(&name[..name.floor_char_boundary(MAX_NAME_BYTES)]))
        });
        let (count, client, address) = (suppressed + 1, client.map(display), address.map(display));
        tracing::warn!(
            setting = self.setting,
            count,
            user,
            client,
            channel,
            address,
            "refused: {}",
            self.cause
        );
    }
}
