//! What a delivery allocates, from the engine to the socket.

use serde_json::json;

use super::machine::{Machine, Socket};
use super::model::Model;
use super::stampede::{connected, round, subscribe};

/// For one publication, once every queue and each pretend socket has grown.
fn allocations(subscribers: usize) -> u64 {
    let mut machine = Machine::new(0);
    let mut audience: Vec<_> = (0..subscribers).map(|_| connected(&machine)).collect();
    audience.iter_mut().for_each(|socket| subscribe(socket, false));
    let mut subscribed = 0;
    while subscribed < subscribers {
        subscribed += round(&mut audience).len();
    }
    let mut model = Model::default();
    let mut deliver = |number: u32| {
        machine.publish("a", json!(number).to_string().into());
        machine.run_publishers();
        machine.witness(&mut model);
        machine.run_loop(0);
        machine.run_loop(0);
        audience.iter_mut().for_each(Socket::run);
    };
    (1..=5).for_each(&mut deliver);
    let count = allocation_counter::measure(|| deliver(6)).count_total;
    assert!(audience.iter_mut().all(|socket| socket.take_output().ends_with(&[6])));
    count
}

#[test]
fn a_delivery_allocates_nothing_beyond_its_publication() {
    assert_eq!(allocations(100), allocations(2));
}
