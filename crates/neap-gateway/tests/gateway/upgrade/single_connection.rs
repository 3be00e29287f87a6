//! `clients.single_connection`, before and after an upgrade.

use serde_json::json;

use super::Site;
use crate::harness::{Client, data};
use crate::signing::{log_in, signed_in};

const SETTINGS: &str = "clients.single_connection = true";

#[test]
fn a_users_latest_connection_closes_the_one_before_unless_its_device_is_blocked() {
    let site = Site::new();
    let old = site.serve(SETTINGS);
    let ((mut first, _), (mut bob, _)) = (signed_in(&old, "ann", ""), signed_in(&old, "bob", ""));
    let mut anonymous = [(); 2].map(|()| Client::open(&old).join("news"));
    let (mut second, _) = signed_in(&old, "ann", "pad");
    assert_eq!(first.rest().1.0, 3504);
    drop(first);

    let new = site.replace(old, SETTINGS, 4);
    let block = json!({"user": "ann", "device": "phone", "block_for": 600});
    new.call("disconnect", block.to_string()).send().unwrap();
    assert_eq!(log_in(&mut Client::open(&new), "ann", "phone"), Err(3503));
    new.publish("#ann", json!(1));
    assert_eq!(data(&second.next().unwrap()), Some(&json!(1)));
    let _third = signed_in(&new, "ann", "laptop");
    assert_eq!(second.rest().1.0, 3504);

    for client in anonymous.iter_mut().chain([&mut bob]) {
        client.send(json!({"id": 9, "presence_stats": {"channel": "news"}}));
        while client.next().unwrap()["id"] != 9 {}
    }
}
