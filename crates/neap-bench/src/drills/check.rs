//! What a drill found out about one promise.

pub(super) struct Check {
    pub(super) name: &'static str,
    pub(super) passed: bool,
    pub(super) finding: String,
}

/// Prints the checks, and the gateway's `log` if any failed. Returns how many did.
pub(super) fn report(checks: &[Check], log: &str) -> usize {
    for Check { name, passed, finding } in checks {
        println!("  {:<8}{name:<11}{finding}", if *passed { "ok" } else { "FAILED" });
    }
    let failed = checks.iter().filter(|check| !check.passed).count();
    if failed > 0 {
        println!("The gateway printed:\n{log}\n");
    }
    failed
}
