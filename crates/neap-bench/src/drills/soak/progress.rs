//! Paces the soak's steps, and shows how far it has come.

use std::thread;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::usage::Usage;

/// A log gets a line for so many steps, in place of the bar.
const STEPS_PER_LINE: u64 = 10;

pub(super) struct Progress {
    bar: ProgressBar,
    step: Duration,
    last_step: Instant,
}

impl Progress {
    pub(super) fn start(duration: Duration, steps: u32) -> Self {
        let style = ProgressStyle::with_template("{prefix:11.bold} {wide_bar:.cyan/dim} {msg}");
        let bar = ProgressBar::new(steps.into()).with_style(style.expect("the template is valid"));
        Self { bar, step: duration / steps, last_step: Instant::now() }
    }

    /// Waits for the end of this step. One that took too long does not shorten the next.
    pub(super) fn wait(&mut self) {
        thread::sleep(self.step.saturating_sub(self.last_step.elapsed()));
        self.last_step = Instant::now();
    }

    pub(super) fn show(&self, phase: &'static str, deliveries: u64, usage: Usage) {
        let Self { bar, .. } = self;
        bar.inc(1);
        let (seconds, Usage { kilobytes, descriptors }) = (bar.elapsed().as_secs(), usage);
        let (minutes, seconds) = (seconds / 60, seconds % 60);
        let state = format!(
            "{minutes:>2}:{seconds:02}  {deliveries} deliveries, {kilobytes} kB, \
             {descriptors} descriptors"
        );
        if bar.is_hidden() && bar.position().is_multiple_of(STEPS_PER_LINE) {
            eprintln!("{phase:11} {state}");
        }
        bar.set_prefix(phase);
        bar.set_message(state);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
