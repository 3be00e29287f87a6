//! Publishes into an embedded gateway from several threads, for the benchmark row `threads`.
//!
//! It is a program of its own so that it can have the allocator of `neap-gateway`, while the other
//! servers of `neap-bench` keep the system's.

use std::ops::RangeInclusive;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::Parser;
use neap_gateway::{Bytes, Gateway, GatewayHandle};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The warm-up fills the history, so every measured publication also trims it.
const HISTORY: u64 = 10;
const PAYLOAD_BYTES: usize = 128;

/// Prints how many publications a second the threads made together.
#[derive(Parser)]
struct Args {
    /// How many threads publish, each to an equal share of the channels
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    threads: u16,
    /// How many channels there are
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    channels: u32,
    /// How many publications each channel gets after the warm-up
    #[arg(long)]
    rounds: u64,
}

fn main() -> Result<()> {
    let Args { threads, channels, rounds } = Args::parse();
    let settings = format!(
        "channels.default.history_size = {HISTORY}
        listeners = [{{ address = '127.0.0.1:0' }}]
        api.address = '127.0.0.1:0'"
    );
    let gateway = Gateway::builder().dev().settings(settings).start()?;
    let names: Vec<_> = (0..channels).map(|number| format!("channel-{number}")).collect();
    let publish_on_threads = |offsets: RangeInclusive<u64>| {
        thread::scope(|scope| {
            let publishers: Vec<_> = (names.chunks(names.len().div_ceil(threads.into())))
                .map(|share| {
                    let (handle, offsets) = (gateway.handle().clone(), offsets.clone());
                    scope.spawn(move || {
                        futures::executor::block_on(publish(&handle, share, offsets))
                    })
                })
                .collect();
            publishers.into_iter().try_for_each(|it| it.join().expect("a publisher does not panic"))
        })
    };

    publish_on_threads(1..=HISTORY)?;
    let start = Instant::now();
    publish_on_threads(HISTORY + 1..=HISTORY + rounds)?;
    println!("{}", (rounds * u64::from(channels)) as f64 / start.elapsed().as_secs_f64());
    Ok(())
}

/// Publishes to each channel once for each of `offsets`, and checks that history gave that offset.
async fn publish(
    gateway: &GatewayHandle,
    channels: &[String],
    offsets: RangeInclusive<u64>,
) -> Result<()> {
    let payload = format!("\"{}\"", "x".repeat(PAYLOAD_BYTES - 2));
    for expected in offsets {
        for channel in channels {
            let data = Bytes::copy_from_slice(payload.as_bytes());
            let offset = gateway.publish(channel, data).await?.offset;
            ensure!(offset == expected, "{channel} gave the offset {offset}, not {expected}");
        }
    }
    Ok(())
}
