//! The executor alone: counts the words of standard input on every core, without a lock.
//!
//! Each word belongs to one loop, which alone keeps its count.
//!
//! ```sh
//! cargo run -p neap-executor --example word_count < README.md
//! ```

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::error::Error;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;
use std::{io, thread};

use neap_executor::{Builder, DEFAULT_SHUTDOWN_TIMEOUT, Rejected};

thread_local! {
    static COUNTS: RefCell<HashMap<String, u64>> = RefCell::default();
}

fn count(word: String) {
    COUNTS.with_borrow_mut(|counts| *counts.entry(word).or_default() += 1);
}

fn main() -> Result<(), Box<dyn Error>> {
    let group = Builder::new().name("counter").build_group()?;
    let loops = group.iter().as_slice();
    let hasher = RandomState::new();

    for line in io::stdin().lines() {
        for mut word in line?.split_whitespace().map(str::to_lowercase) {
            let owner = &loops[hasher.hash_one(&word) as usize % loops.len()];
            // The queue is bounded: a loop that falls behind slows the reader down.
            while let Err((cause, returned)) = owner.execute_with(word, count) {
                if cause != Rejected::Full {
                    return Err(cause.into());
                }
                word = returned;
                thread::yield_now();
            }
        }
    }

    let mut totals = Vec::new();
    for executor in &group {
        // A full queue would refuse the call.
        while executor.stats().queued > 0 {
            thread::yield_now();
        }
        totals.extend(executor.call(|| COUNTS.take()).wait()?);
    }
    totals.sort_by_key(|(word, count)| (Reverse(*count), word.clone()));
    for (word, count) in totals.iter().take(10) {
        println!("{count:>8} {word}");
    }

    eprintln!("{}", group.shutdown_gracefully(Duration::ZERO, DEFAULT_SHUTDOWN_TIMEOUT).wait());
    Ok(())
}
