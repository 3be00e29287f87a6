//! What a process holds, and whether that rises over time.

use anyhow::{Context, Result};

use crate::sys;

#[derive(Clone, Copy)]
pub(super) struct Usage {
    /// Resident anonymous memory. The binary's pages are left out, since the kernel may drop them.
    pub(super) kilobytes: u64,
    pub(super) descriptors: u64,
}

impl Usage {
    pub(super) fn of(pid: u32) -> Result<Self> {
        let rollup = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
        let kib = rollup.lines().find_map(|it| it.strip_prefix("Anonymous:")?.strip_suffix("kB"));
        let kib: u64 = kib.with_context(|| format!("process {pid} has ended"))?.trim().parse()?;
        Ok(Self { kilobytes: kib * 1024 / 1000, descriptors: sys::descriptors(pid)? as u64 })
    }
}

/// The median of each third of the samples. A burst or a dip does not move it, but a leak does.
pub(super) fn levels(samples: impl Iterator<Item = u64>) -> [u64; 3] {
    let mut samples: Vec<_> = samples.collect();
    let length = samples.len() / 3;
    [0, 1, 2].map(|third| *samples[third * length..][..length].select_nth_unstable(length / 2).1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bursts_and_dips_leave_the_level_alone_but_a_slope_shows() {
        let noise = |at| [50, 50, 900, 50, 0][at as usize % 5];
        assert_eq!(levels((0..90).map(noise)), [50, 50, 50]);
        let [first, _, last] = levels((0..90).map(|at| noise(at) + at));
        assert_eq!(last - first, 60);
    }
}
