//! `ServerBuilder::on_loop_start`.

use std::thread;

use crate::support::*;

#[test]
fn hooks_have_run_in_order_on_each_worker_when_the_start_returns() {
    let (sender, calls) = log();
    let hook = |number: u8| {
        let sender = sender.clone();
        move || sender.send(format!("{} {number}", thread::current().name().unwrap())).unwrap()
    };
    let _server = builder(echo().0).on_loop_start(hook(1)).on_loop_start(hook(2)).start().unwrap();
    let expected = ["neap-worker-0 1", "neap-worker-0 2", "neap-worker-1 1", "neap-worker-1 2"];
    assert_eq!(calls.so_far(), expected);
}

#[test]
fn a_hook_that_panics_fails_the_start() {
    let error =
        builder(echo().0).on_loop_start(|| panic!("as the test asked")).start().unwrap_err();
    assert!(error.to_string().contains("`on_loop_start`"), "{error}");
}
