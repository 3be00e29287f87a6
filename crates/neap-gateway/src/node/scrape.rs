//! Reads a node's counters and state into Prometheus's text format. It waits for no loop.

use neap::{DrainSettings, LoopStats, Phase};
use neap_engine::{CallStats, DURATION_BUCKETS};
use prometheus::core::Collector;
use prometheus::{
    Counter, CounterVec, Gauge, GaugeVec, Opts, Registry, Result, TextEncoder, proto,
};

use crate::consumers::Consumer;
use crate::transport::Shared;

const PHASES: [Phase; 9] = [
    Phase::Starting,
    Phase::Serving,
    Phase::Announce,
    Phase::Unbind,
    Phase::Notify,
    Phase::Force,
    Phase::Settle,
    Phase::StopLoops,
    Phase::StopDependencies,
];

pub(super) fn scrape(node: &Shared, consumers: &[Consumer]) -> Result<String> {
    let page = Page(Registry::new_custom(Some("neap".into()), None)?);
    page.server(node)?;
    page.loops(&node.server.stats())?;
    page.clients(node)?;
    let engine = node.engine.stats();
    page.engine(&engine, node.engine.is_reachable())?;
    page.namespaces(node)?;
    page.backend(node)?;
    page.writers(node)?;
    page.consumers(consumers)?;
    let mut families = page.0.gather();
    families.push(engine_durations(&engine));
    families.sort_by(|a, b| a.name().cmp(b.name()));
    TextEncoder::new().encode_to_string(&families)
}

/// The engine counts these on each thread, since all threads would contend for one `Histogram`.
fn engine_durations(stats: &CallStats) -> proto::MetricFamily {
    let (mut histogram, mut below) = (proto::Histogram::default(), 0);
    let buckets = DURATION_BUCKETS.iter().zip(stats.durations).map(|(bound, count)| {
        below += count;
        let mut bucket = proto::Bucket::default();
        bucket.set_upper_bound(bound.as_secs_f64());
        bucket.set_cumulative_count(below);
        bucket
    });
    histogram.set_bucket(buckets.collect());
    histogram.set_sample_count(stats.durations.iter().sum());
    histogram.set_sample_sum(stats.total_duration.as_secs_f64());
    let (mut metric, mut family) = (proto::Metric::default(), proto::MetricFamily::default());
    metric.set_histogram(histogram);
    family.set_name("neap_engine_request_duration_seconds".into());
    family.set_help("Time until the engine has answered a request.".into());
    family.set_field_type(proto::MetricType::HISTOGRAM);
    family.set_metric(vec![metric]);
    family
}

struct Page(Registry);

impl Page {
    fn server(&self, node: &Shared) -> Result<()> {
        let help = "Always 1, with the gateway's version as a label.";
        let build = self.add(GaugeVec::new(Opts::new("build_info", help), &["version"])?)?;
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1.0);

        let progress = node.server.progress();
        let help = "1 for the phase that the node is in.";
        let phases = self.add(GaugeVec::new(Opts::new("drain_phase", help), &["phase"])?)?;
        for phase in PHASES {
            let label = phase.to_string().replace(' ', "_");
            phases.with_label_values(&[label]).set((phase == progress.phase).into());
        }
        if let Some(capacity) = DrainSettings::from(&node.settings.drain).capacity() {
            let help = "Connections that drain.rate moves within drain.deadline.";
            self.gauge("drain_capacity_connections", help, capacity)?;
        }
        self.gauge("connections", "Open connections, logged in or not.", progress.open)
    }

    fn loops(&self, loops: &[LoopStats]) -> Result<()> {
        let sum = |field: fn(&LoopStats) -> u64| loops.iter().map(field).sum();
        self.total("connections_opened_total", "Connections accepted.", sum(|it| it.opened))?;
        self.total(
            "connections_closed_total",
            "Connections that have ended.",
            sum(|it| it.opened - it.connections),
        )?;
        self.total("received_bytes_total", "Bytes from clients.", sum(|it| it.bytes_read))?;
        self.total("sent_bytes_total", "Bytes to clients.", sum(|it| it.bytes_written))?;

        let counters = |name, help| self.add(CounterVec::new(Opts::new(name, help), &["loop"])?);
        let busy = counters("loop_busy_seconds_total", "Time that a loop spent working.")?;
        let rebuilds = counters("selector_rebuilds_total", "Selectors that a loop replaced.")?;
        let help = "How long a loop's current turn has kept new events waiting.";
        let lag = self.add(GaugeVec::new(Opts::new("loop_lag_seconds", help), &["loop"])?)?;
        for (number, stats) in loops.iter().enumerate() {
            let label = [number.to_string()];
            busy.with_label_values(&label).inc_by(stats.executor.busy.as_secs_f64());
            rebuilds.with_label_values(&label).inc_by(stats.reactor.rebuilds as f64);
            lag.with_label_values(&label).set(stats.executor.lag.as_secs_f64());
        }
        Ok(())
    }

    fn clients(&self, Shared { metrics, admission, settings, .. }: &Shared) -> Result<()> {
        self.add(metrics.commands.clone())?;
        self.add(metrics.deliveries.clone())?;
        self.add(metrics.recoveries.clone())?;
        self.add(metrics.disconnects.clone())?;
        let help = "Clients that the node admits.";
        self.gauge("connections_limit", help, admission.max_connections())?;
        self.gauge("queued_bytes", "Output that waits for clients.", admission.queued_bytes())?;
        let help = "The setting clients.max_total_queue.";
        self.gauge("queued_bytes_limit", help, settings.clients.max_total_queue.0)
    }

    fn engine(&self, stats: &CallStats, is_up: bool) -> Result<()> {
        self.total(
            "publications_total",
            "Publications that were acknowledged.",
            stats.publications,
        )?;
        self.total(
            "engine_failures_total",
            "Requests that got a temporary error.",
            stats.failures,
        )?;
        self.gauge("engine_pending_requests", "Requests that wait for the engine.", stats.pending)?;
        self.gauge("engine_up", "0 while Redis is out of reach.", is_up.into())
    }

    fn namespaces(&self, node: &Shared) -> Result<()> {
        let mut totals = node.engine.traffic().namespaces();
        // Each series starts at zero, or `rate` would miss its first rise.
        for name in node.live.load().channels.namespaces.keys().map(String::as_str).chain([""]) {
            totals.entry(name.into()).or_default();
        }
        let measures = [
            ("namespace_publications_total", "Publications that were acknowledged."),
            ("namespace_deliveries_total", "Publications passed to a subscriber."),
            ("namespace_delivered_bytes_total", "About how many bytes were passed to subscribers."),
        ];
        for (measure, (name, help)) in measures.into_iter().enumerate() {
            let counters = self.add(CounterVec::new(Opts::new(name, help), &["namespace"])?)?;
            for (namespace, totals) in &totals {
                counters.with_label_values(&[namespace]).inc_by(totals[measure] as f64);
            }
        }
        Ok(())
    }

    fn backend(&self, Shared { backend, events, .. }: &Shared) -> Result<()> {
        self.add(backend.metrics().durations.clone())?;
        self.add(backend.metrics().failures.clone())?;
        self.gauge("queued_events", "Events that wait for the backend.", events.queued())?;
        self.total("dropped_events_total", "Events that an overflow cost.", events.dropped())
    }

    fn writers(&self, node: &Shared) -> Result<()> {
        let up = self.by_topic("producer_up", "0 while a queue cannot be written to.")?;
        let waiting = self.by_topic("producer_waiting_bytes", "Writes that wait for a queue.")?;
        let writes = self.by_outcome("producer_writes_total", "Writes to a queue.")?;
        for (topic, writer) in node.writers.iter() {
            let (topic, stats) = (&*topic.to_string(), writer.stats());
            up.with_label_values(&[topic]).set(stats.fault.is_none().into());
            waiting.with_label_values(&[topic]).set(stats.waiting_bytes as f64);
            for (outcome, count) in [("written", stats.written), ("failed", stats.failed)] {
                writes.with_label_values(&[topic, outcome]).inc_by(count as f64);
            }
        }
        Ok(())
    }

    fn consumers(&self, consumers: &[Consumer]) -> Result<()> {
        let up = self.by_topic("consumer_up", "0 while a consumer makes no progress.")?;
        let lag = self.by_topic("consumer_lag_messages", "Messages that wait for the group.")?;
        let messages = self.by_outcome("consumer_messages_total", "Attempts to run a message.")?;
        for consumer in consumers {
            let (topic, stats) = (&*consumer.topic.to_string(), consumer.stats());
            up.with_label_values(&[topic]).set(stats.fault.is_none().into());
            stats.lag.inspect(|&count| lag.with_label_values(&[topic]).set(count as f64));
            for (outcome, count) in [
                ("done", stats.done),
                ("suppressed", stats.repeats),
                ("set_aside", stats.set_aside),
                ("retried", stats.retries),
            ] {
                messages.with_label_values(&[topic, outcome]).inc_by(count as f64);
            }
        }
        Ok(())
    }

    fn by_topic(&self, name: &str, help: &str) -> Result<GaugeVec> {
        self.add(GaugeVec::new(Opts::new(name, help), &["topic"])?)
    }

    fn by_outcome(&self, name: &str, help: &str) -> Result<CounterVec> {
        self.add(CounterVec::new(Opts::new(name, help), &["topic", "outcome"])?)
    }

    fn gauge(&self, name: &str, help: &str, value: usize) -> Result<()> {
        self.add(Gauge::new(name, help)?).map(|gauge| gauge.set(value as f64))
    }

    fn total(&self, name: &str, help: &str, value: u64) -> Result<()> {
        self.add(Counter::new(name, help)?).map(|counter| counter.inc_by(value as f64))
    }

    fn add<C: Collector + Clone + 'static>(&self, collector: C) -> Result<C> {
        self.0.register(Box::new(collector.clone())).map(|()| collector)
    }
}
