//! What each fuzz target checks. `cargo xtask fuzz` runs them.
//!
//! Each `check` panics if a rule is broken, and returns how many things the parser accepted.

pub mod commands;
pub mod framing;
pub mod hand_over;
pub mod http;
pub mod snapshot;
mod split;
pub mod tls;
pub mod websocket;

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    /// A seed that a parser refuses would give the fuzzer nothing valid to start from.
    #[test]
    fn every_seed_is_accepted_and_keeps_the_rules() {
        for (target, check) in [
            ("commands", commands::check as fn(&[u8]) -> usize),
            ("framing", framing::check),
            ("hand_over", hand_over::check),
            ("http", http::check),
            ("snapshot", snapshot::check),
            ("tls", tls::check),
            ("websocket", websocket::check),
        ] {
            let home = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(target);
            for seed in fs::read_dir(home).unwrap().map(|entry| entry.unwrap().path()) {
                assert!(check(&fs::read(&seed).unwrap()) > 0, "{}", seed.display());
            }
        }
    }
}
