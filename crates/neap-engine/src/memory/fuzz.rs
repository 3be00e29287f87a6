//! Lets the fuzz targets reach the snapshot. It is no part of the API.

use std::io::Read;
use std::time::{Duration, SystemTime};

use super::MemoryStore;
use super::snapshot::{self, Moment};
use crate::NodeId;

/// When the sample of format 1 was written, so that nothing in it has expired.
const WRITTEN: Duration = Duration::from_secs(1_800_000_000);

/// Loads `file` and saves it at the same moment. Nothing, if it is refused.
pub fn rewrite_snapshot(file: impl Read, max_history: usize) -> Option<Vec<u8>> {
    let (now, mut output) = (moment(), Vec::new());
    let contents = snapshot::read(file, max_history, now).ok()?;
    snapshot::write(&contents, &mut output, now).expect("a vector takes any write");
    Some(output)
}

/// What a successor would save after these two steps, with `length` publications in each channel.
pub fn continue_snapshot(first: &[u8], changes: &[u8], length: u64) -> Option<Vec<u8>> {
    let (now, mut output) = (moment(), Vec::new());
    let contents = snapshot::read(first, usize::MAX, now).ok()?;
    let lengths = contents.streams.iter().map(|(name, _)| (name.to_string(), length)).collect();
    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("it needs nothing");
    let store = MemoryStore::new(NodeId::default(), usize::MAX, contents, runtime.handle().clone());
    store.apply(snapshot::read(changes, usize::MAX, now).ok()?, lengths);
    snapshot::write(&store.contents(), &mut output, now).expect("a vector takes any write");
    Some(output)
}

fn moment() -> Moment {
    Moment { wall: SystemTime::UNIX_EPOCH + WRITTEN, ..Moment::now() }
}
