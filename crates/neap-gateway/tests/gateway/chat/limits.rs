//! The limits for each user and each address.

use super::*;
use crate::harness::eventually;

on_both_engines!(
    a_users_connections_count_across_nodes_and_upgrades,
    a_users_connections_share_one_publish_rate
);

fn a_users_connections_count_across_nodes_and_upgrades(engine: Engine) {
    let mut nodes = engine.start("clients.max_connections_per_user = 2");
    let (tab, phone) = (|| json!({"sub": "ann"}), || json!({"sub": "ann", "device": "phone"}));
    let (first, mut old_phone) = (connect(nodes.a(), tab()), connect(nodes.a(), phone()));
    nodes.upgrade(2);
    assert_eq!(try_connect(nodes.b(), tab()).err(), Some(3504));
    connect(nodes.b(), json!({"sub": "bob"}));
    let _phone = connect(nodes.b(), phone());
    assert_eq!(old_phone.rest().1.0, 3504);
    assert_eq!(try_connect(nodes.a(), tab()).err(), Some(3504));
    drop(first);
    eventually(|| try_connect(nodes.b(), tab()).is_ok());
}

fn a_users_connections_share_one_publish_rate(engine: Engine) {
    let nodes = engine.start("[channels.namespaces.slow]\nallow_publish_for_client = true\npublish_rate = 1\nmax_publication = '8B'");
    let [mut first, mut second] =
        [nodes.a(), nodes.b()].map(|node| connect(node, json!({"sub": "ann"})));
    let mut bob = connect(nodes.a(), json!({"sub": "bob"}));
    // On a busy machine, a second may pass between the two.
    eventually(|| {
        publish(&mut first, "slow:1", json!(1)).is_ok()
            && publish(&mut second, "slow:2", json!(1)) == Err(111)
    });
    assert_eq!(publish(&mut second, "other", json!("a long text")), Ok(()));
    assert_eq!(publish(&mut bob, "slow:1", json!("a long text")), Err(106));
    assert_eq!(
        error_code(nodes.a(), "publish", json!({"channel": "slow:1", "data": "a long text"})),
        106
    );
}

#[test]
fn an_address_gets_its_place_back_when_a_connection_ends() {
    let mut nodes = Engine::memory().start("clients.max_connections_per_ip = 2");
    let [first, _second] = ["ann", "bob"].map(|user| connect(nodes.a(), json!({"sub": user})));
    nodes.upgrade(2);
    assert_eq!(Client::open(nodes.a()).rest().1.0, 3013);
    drop(first);
    eventually(|| try_connect(nodes.a(), json!({})).is_ok());
}
