//! What `/metrics` reports. Every label takes its values from a fixed list or the settings, or
//! numbers the loops.

use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, exponential_buckets,
};

use crate::model::Call;

const VALID: &str = "names and labels are constants";

/// The label for each close code. An application's own codes are all [`OTHER`].
const REASONS: [(u32, &str); 17] = [
    (1009, "message_too_big"),
    (3000, "connection_closed"),
    (3001, "shutdown"),
    (3004, "internal_error"),
    (3005, "connection_expired"),
    (3006, "subscription_expired"),
    (3008, "slow"),
    (3010, "insufficient_state"),
    (3012, "no_pong"),
    (3013, "too_many_requests"),
    (3500, "invalid_token"),
    (3501, "bad_request"),
    (3503, "force_disconnect"),
    (3504, "replaced"),
    (3505, "channel_limit"),
    (3506, "inappropriate_protocol"),
    (3508, "not_available"),
];
const OTHER: &str = "other";

/// Something that a session counts.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Count {
    Command,
    Recovered,
    NotRecovered,
    /// With the close code.
    Disconnect(u32),
}

#[derive(Debug)]
pub(crate) struct ClientMetrics {
    pub(crate) deliveries: IntCounter,
    pub(crate) commands: IntCounter,
    pub(crate) recoveries: IntCounterVec,
    pub(crate) disconnects: IntCounterVec,
}

impl ClientMetrics {
    pub(crate) fn count(&self, count: Count) {
        match count {
            Count::Command => self.commands.inc(),
            Count::Recovered => self.recoveries.with_label_values(&["recovered"]).inc(),
            Count::NotRecovered => self.recoveries.with_label_values(&["gap"]).inc(),
            Count::Disconnect(code) => {
                let reason = REASONS.iter().find(|known| known.0 == code).map_or(OTHER, |it| it.1);
                self.disconnects.with_label_values(&[reason]).inc();
            }
        }
    }
}

impl Default for ClientMetrics {
    fn default() -> Self {
        Self {
            deliveries: counter("deliveries_total", "Publications passed to a subscriber."),
            commands: counter("commands_total", "Commands and pongs from clients."),
            recoveries: counters(
                Opts::new("recoveries_total", "Subscribes that asked for what they had missed."),
                "outcome",
                ["recovered", "gap"],
            ),
            disconnects: counters(
                Opts::new("disconnects_total", "Clients whose connection has ended."),
                "reason",
                REASONS.iter().map(|known| known.1).chain([OTHER]),
            ),
        }
    }
}

#[derive(Debug)]
pub(crate) struct BackendMetrics {
    pub(crate) durations: HistogramVec,
    pub(crate) failures: IntCounterVec,
}

impl BackendMetrics {
    pub(crate) fn duration(&self, call: Call) -> Histogram {
        self.durations.with_label_values(&[call.to_string()])
    }

    pub(crate) fn count_failure(&self, call: Call) {
        self.failures.with_label_values(&[call.to_string()]).inc();
    }
}

impl Default for BackendMetrics {
    fn default() -> Self {
        let help = "Time that the backend took over a call, up to backend.timeout.";
        let metrics = Self {
            durations: HistogramVec::new(latency("backend_call_duration_seconds", help), &["call"])
                .expect(VALID),
            failures: counters(
                Opts::new("backend_failures_total", "Calls that failed, or never got a turn."),
                "call",
                Call::ALL.map(|call| call.to_string()),
            ),
        };
        Call::ALL.into_iter().for_each(|call| drop(metrics.duration(call)));
        metrics
    }
}

fn counter(name: &str, help: &str) -> IntCounter {
    IntCounter::new(name, help).expect(VALID)
}

/// Each series starts at zero, or `rate` would miss its first rise.
fn counters(opts: Opts, label: &str, values: impl IntoIterator<Item: AsRef<str>>) -> IntCounterVec {
    let counters = IntCounterVec::new(opts, &[label]).expect(VALID);
    values.into_iter().for_each(|value| drop(counters.with_label_values(&[value.as_ref()])));
    counters
}

/// From 0.125 ms to 4.096 s.
fn latency(name: &str, help: &str) -> HistogramOpts {
    HistogramOpts::new(name, help).buckets(exponential_buckets(0.000_125, 2.0, 16).expect(VALID))
}
