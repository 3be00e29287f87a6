//! What a drill found out about one promise.

pub(super) struct Check {
    pub(super) name: &'static str,
    pub(super) passed: bool,
    pub(super) finding: String,
}

/// Prints a figure that is not judged, in line with the checks.
pub(super) fn note(name: &str, finding: &str) {
    print_line("", name, finding);
}

fn print_line(outcome: &str, name: &str, finding: &str) {
    println!("  {outcome:<8}{name:<11}{finding}");
}

/// Prints the checks, and the gateway's `log` if any failed. Returns how many failed.
pub(super) fn report(checks: &[Check], log: &str) -> usize {
    for Check { name, passed, finding } in checks {
        print_line(if *passed { "ok" } else { "FAILED" }, name, finding);
    }
    let failed = checks.iter().filter(|check| !check.passed).count();
    if failed > 0 && !log.is_empty() {
        print_log(log);
    }
    failed
}

pub(super) fn print_log(log: &str) {
    println!("The gateway printed:\n{log}\n");
}
