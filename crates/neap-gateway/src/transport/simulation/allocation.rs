//! What a delivery allocates, from the engine to the socket.

use serde_json::json;

use super::burst::{connected, round, subscribe};
use super::model::Model;
use super::node::{SimulatedNode, Socket};

/// Counts the allocations for one publication, once every queue and socket buffer has grown.
fn allocations(subscribers: usize) -> u64 {
    let mut node = SimulatedNode::new(0);
    let mut sockets: Vec<_> = (0..subscribers).map(|_| connected(&node)).collect();
    sockets.iter_mut().for_each(|socket| subscribe(socket, false));
    let mut subscribed = 0;
    while subscribed < subscribers {
        subscribed += round(&mut sockets).len();
    }
    let mut model = Model::default();
    let mut deliver = |number: u32| {
        node.publish("a", json!(number).to_string().into());
        node.run_publishers();
        node.observe(&mut model);
        node.run_loop(0);
        node.run_loop(0);
        sockets.iter_mut().for_each(Socket::run);
    };
    (1..=5).for_each(&mut deliver);
    let count = allocation_counter::measure(|| deliver(6)).count_total;
    assert!(sockets.iter_mut().all(|socket| socket.take_output().ends_with(&[6])));
    count
}

#[test]
fn a_delivery_allocates_nothing_beyond_its_publication() {
    assert_eq!(allocations(100), allocations(2));
}
