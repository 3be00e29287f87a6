use std::io::Write;
use std::process::{Command, Stdio};

#[test]
fn the_example_counts_words_on_all_loops() {
    let path = std::env::current_exe().unwrap().with_file_name("../examples/word_count");
    let started = Command::new(path).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut example = started.expect("`cargo test` without a target builds the examples");
    let text = "Ebb flow ebb\nneap EBB flow\n".repeat(1000);
    example.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();

    let output = example.wait_with_output().unwrap();
    assert!(output.status.success());
    assert_eq!(output.stdout, b"    3000 ebb\n    2000 flow\n    1000 neap\n");
}
