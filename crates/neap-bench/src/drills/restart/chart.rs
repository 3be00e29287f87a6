//! Draws runs side by side as an SVG, all on the same scales.

use std::time::Instant;

use super::Mode;
use super::runner::Run;
use crate::svg::{NEUTRAL_COLOR, document, text};
use crate::traffic::Totals;

const NODE_COLORS: [&str; 3] = ["#3987e5", "#1a9e77", "#b066d9"];
const RECONNECT_COLOR: &str = "#e0622d";

const COLUMN_WIDTH: f64 = 450.0;
const HEIGHT: f64 = 490.0;
const LEFT: f64 = 52.0;
const PLOT_WIDTH: f64 = 375.0;
const PLOT_HEIGHT: f64 = 145.0;
const CONNECTIONS_TOP: f64 = 88.0;
const RECONNECTS_TOP: f64 = 292.0;

/// From zero to a round number.
#[derive(Clone, Copy)]
struct Axis {
    step: f64,
    end: f64,
}

impl Axis {
    fn covering(values: impl Iterator<Item = f64>) -> Self {
        const MOST_STEPS: f64 = 6.0;
        let most = values.fold(MOST_STEPS, f64::max);
        let power = 10_f64.powf((most / MOST_STEPS).log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|factor| factor * power);
        let step = steps.into_iter().find(|step| step * MOST_STEPS >= most).unwrap_or(10.0 * power);
        Self { step, end: (most / step).ceil() * step }
    }

    fn ticks(self) -> impl Iterator<Item = f64> {
        (0..).map(move |n| f64::from(n) * self.step).take_while(move |&tick| tick <= self.end)
    }
}

struct Plot {
    top: f64,
    time: Axis,
    value: Axis,
}

pub(super) fn draw(runs: &[Run], rate: u32) -> String {
    let samples = || runs.iter().flat_map(|run| run.samples.iter().map(move |it| (run, it)));
    let seconds = || samples().map(|(run, sample)| seconds(run, sample.time));
    let time = Axis { end: seconds().fold(1.0, f64::max), ..Axis::covering(seconds()) };
    let counts = samples().flat_map(|(_, it)| &it.backends).map(|it| it.connections.into());
    let connections = Plot { top: CONNECTIONS_TOP, time, value: Axis::covering(counts) };
    let peaks = runs.iter().map(|run| run.stats.reconnect_peak() as f64).chain([rate.into()]);
    let reconnects = Plot { top: RECONNECTS_TOP, time, value: Axis::covering(peaks) };

    let mut svg = Vec::new();
    for (index, run) in runs.iter().enumerate() {
        svg.push(format!("<g transform='translate({})'>", COLUMN_WIDTH * index as f64));
        svg.extend(heading(run));
        svg.extend(connections.frame(run, "Connections"));
        svg.extend(connections.nodes(run));
        svg.extend(reconnects.frame(run, "Reconnects per second"));
        svg.extend(reconnects.reconnects(run, rate));
        let caption = "Seconds. A node is draining or down where shaded.";
        svg.push(text(LEFT + PLOT_WIDTH / 2.0, HEIGHT - 14.0, "text-anchor='middle'", caption));
        svg.push("</g>".into());
    }
    let title = "Connections per node and reconnects per second while nodes restart";
    document(COLUMN_WIDTH * runs.len() as f64, HEIGHT, title, &svg)
}

fn seconds(run: &Run, time: Instant) -> f64 {
    run.samples.first().map_or(0.0, |first| (time - first.time).as_secs_f64())
}

/// Coloured words that end at `x`.
fn label(x: f64, y: f64, color: &str, words: &str) -> String {
    text(x, y, &format!("text-anchor='end' font-weight='bold' fill='{color}'"), words)
}

fn heading(run: &Run) -> [String; 2] {
    let Totals { lost, duplicated, reordered, .. } = Totals::of(&run.stats.records, &run.published);
    let outcome = format!("{lost} lost, {duplicated} duplicated, {reordered} reordered");
    [
        text(LEFT, 24.0, "font-size='16' font-weight='bold'", run.mode.title()),
        text(LEFT, 44.0, "font-size='13'", &outcome),
    ]
}

impl Plot {
    fn x(&self, seconds: f64) -> f64 {
        LEFT + PLOT_WIDTH * seconds / self.time.end
    }

    fn y(&self, value: f64) -> f64 {
        self.top + PLOT_HEIGHT * (1.0 - value / self.value.end)
    }

    fn line(&self, points: impl IntoIterator<Item = (f64, f64)>, attributes: &str) -> String {
        let point = |(time, value)| format!("{:.1},{:.1}", self.x(time), self.y(value));
        let points: Vec<_> = points.into_iter().map(point).collect();
        format!("<polyline fill='none' {attributes} points='{}'/>", points.join(" "))
    }

    fn level(&self, value: f64, attributes: &str) -> String {
        self.line(
            [(0.0, value), (self.time.end, value)],
            &format!("stroke='{NEUTRAL_COLOR}' {attributes}"),
        )
    }

    fn curve(&self, points: impl Iterator<Item = (f64, f64)>, color: &str) -> String {
        self.line(points, &format!("stroke='{color}' stroke-width='2' stroke-linejoin='round'"))
    }

    fn frame(&self, run: &Run, title: &str) -> Vec<String> {
        let mut parts = vec![text(LEFT, self.top - 10.0, "font-weight='bold'", title)];
        for (restart, color) in run.restarts.iter().zip(NODE_COLORS) {
            let [from, to] =
                [restart.signalled, restart.started].map(|at| self.x(seconds(run, at)));
            parts.push(format!(
                "<rect x='{from:.1}' y='{}' width='{:.1}' height='{PLOT_HEIGHT}' fill='{color}' \
                 opacity='0.12'/>",
                self.top,
                to - from
            ));
        }
        for tick in self.value.ticks() {
            parts.push(self.level(tick, "opacity='0.25'"));
            parts.push(text(
                LEFT - 6.0,
                self.y(tick) + 4.0,
                "text-anchor='end'",
                &tick.to_string(),
            ));
        }
        for tick in self.time.ticks() {
            let below = self.y(0.0) + 17.0;
            parts.push(text(self.x(tick), below, "text-anchor='middle'", &tick.to_string()));
        }
        parts
    }

    fn nodes(&self, run: &Run) -> Vec<String> {
        const LABEL_WIDTH: f64 = 58.0;
        let (count, mut parts) = (run.restarts.len(), Vec::new());
        for (node, color) in NODE_COLORS.into_iter().enumerate().take(count) {
            let samples = run.samples.iter();
            let points =
                samples.map(|it| (seconds(run, it.time), it.backends[node].connections.into()));
            parts.push(self.curve(points, color));
            let x = LEFT + PLOT_WIDTH - LABEL_WIDTH * (count - 1 - node) as f64;
            parts.push(label(x, self.top - 10.0, color, &format!("node {}", node + 1)));
        }
        parts
    }

    fn reconnects(&self, run: &Run, rate: u32) -> Vec<String> {
        let point = |time| (seconds(run, time), run.stats.reconnect_rate(time) as f64);
        let (right, peak) = (LEFT + PLOT_WIDTH, run.stats.reconnect_peak());
        let mut parts = vec![
            self.curve(run.samples.iter().map(|sample| point(sample.time)), RECONNECT_COLOR),
            label(right, self.top - 10.0, RECONNECT_COLOR, &format!("peak {peak}")),
        ];
        if matches!(run.mode, Mode::Paced | Mode::Single) {
            parts.push(self.level(rate.into(), "stroke-dasharray='4 3'"));
            parts.push(text(right - 80.0, self.top - 10.0, "text-anchor='end'", "- - drain rate"));
        }
        parts
    }
}
