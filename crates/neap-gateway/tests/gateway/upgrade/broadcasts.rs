//! Publications from a client reach every loop, also right after an upgrade.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use serde_json::json;

use super::Site;
use crate::harness::{Client, data, publish};

/// Without history, nothing could make up for a publication that a loop has missed.
const SETTINGS: &str = "threads = 4
clients.max_command_rate = 0
[channels.namespaces.room]
allow_subscribe_for_client = true
allow_publish_for_client = true
allow_subscribe_for_anonymous = true
allow_publish_for_anonymous = true";

#[test]
fn listeners_on_other_loops_miss_nothing_that_a_client_publishes_during_upgrades() {
    let site = Site::new();
    let mut gateway = site.serve(SETTINGS);
    let mut talker = Client::open(&gateway).join("room:other");
    let listening = [(); 4].map(|()| {
        let mut listener = Client::open(&gateway).join("room:a");
        thread::spawn(move || {
            std::iter::from_fn(|| data(&listener.next().unwrap()).unwrap().as_u64()).collect()
        })
    });
    let is_over = Arc::new(AtomicBool::new(false));
    let talking = thread::spawn({
        let is_over = Arc::clone(&is_over);
        move || {
            let mut say = |data| {
                talker.send(publish(3, "room:a", data));
                assert_eq!(talker.next().unwrap(), json!({"id": 3, "publish": {}}));
            };
            let numbers = (0u64..).take_while(|_| !is_over.load(SeqCst));
            let said: Vec<_> = numbers.inspect(|number| say(json!(number))).collect();
            say(json!("end"));
            said
        }
    });
    for _ in 0..5 {
        gateway = site.replace(gateway, SETTINGS, 5);
    }
    is_over.store(true, SeqCst);
    let said = talking.join().unwrap();
    for listener in listening {
        let heard: Vec<u64> = listener.join().unwrap();
        assert!(heard == said, "{} of {} were heard", heard.len(), said.len());
    }
}
