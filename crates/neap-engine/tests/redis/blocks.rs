//! A user is blocked while its node counts as dead, and the command to disconnect it is lost.

use std::time::Duration;

use futures::executor::block_on;
use neap_engine::testing::{Cluster, Proxy, Redis};
use neap_engine::{Action, LoginResult, Target};
use neap_protocol::Disconnect;
use uuid::Uuid;

use crate::node::{Event, Node, command};
use crate::{NO_FAILOVER, eventually};

fn block(node: &Node, user: &str) {
    block_on(node.engine.call(|it| it.users.block(user, "", Duration::from_secs(600)))).unwrap();
}

fn count_as_dead(redis: &Redis, node: &Node) {
    redis.run(&format!("ZREM neap:1:nodes:{{all}} {}{}", node.id.uid, node.id.name));
}

#[test]
fn a_node_that_counted_as_dead_closes_the_devices_that_are_blocked() {
    let (lone, cluster) = (Redis::start(""), Cluster::start(1, false, NO_FAILOVER));
    for redis in [&lone, &cluster.nodes[0]] {
        let (node, client) = (Node::start(redis.address()), Uuid::new_v4());
        assert_eq!(node.login("ann", Uuid::new_v4()), Ok(LoginResult::Admitted));
        assert_eq!(node.login("eve", client), Ok(LoginResult::Admitted));
        block(&node, "eve");
        count_as_dead(redis, &node);
        let eve = Target { user: "eve".into(), client: client.to_string(), ..Target::default() };
        assert_eq!(node.next(), Event::Command("eve".into(), eve));
    }
}

#[test]
fn a_blocked_users_disconnect_is_sent_again_if_the_log_may_have_lost_it() {
    let mut redis = Redis::start("");
    let proxy = Proxy::to(redis.address());
    let (sender, away) = (Node::start(redis.address()), Node::start(proxy.address));
    block_on(command(&sender.engine, "ann")).unwrap();
    away.next();
    proxy.cut();
    eventually(|| (!away.engine.is_reachable()).then_some(()));
    count_as_dead(&redis, &away);
    block(&sender, "eve");
    redis.run("SAVE");
    let target = |user: &str| Target { user: user.into(), ..Target::default() };
    for user in ["bob", "eve"] {
        let action = Action::Disconnect(Disconnect::force_disconnect());
        block_on(sender.engine.call(|it| it.cluster.command(target(user), action))).unwrap();
    }
    // A narrower disconnect must not take the place of the first.
    let one_client = Target { client: "other".into(), ..target("eve") };
    let action = Action::Disconnect(Disconnect::force_disconnect());
    block_on(sender.engine.call(|it| it.cluster.command(one_client.clone(), action))).unwrap();
    redis.revive();
    proxy.mend();
    assert_eq!(away.next(), Event::Command("eve".into(), target("eve")));
    assert_eq!(away.next(), Event::Command("eve".into(), one_client));
    // Bob is not blocked, and may have come back since.
    eventually(|| block_on(command(&sender.engine, "ann")).ok());
    assert_eq!(away.next(), Event::Command("ann".into(), target("ann")));
}

#[test]
fn a_device_that_a_block_has_spared_is_admitted_when_its_login_is_repeated() {
    let cluster = Cluster::start(1, false, NO_FAILOVER);
    let (node, spared) = (Node::start(cluster.nodes[0].address()), Uuid::new_v4());
    assert_eq!(node.login("eve", spared), Ok(LoginResult::Admitted));
    block(&node, "eve");
    // A node repeats its logins like this after a failover.
    assert_eq!(node.login("eve", spared), Ok(LoginResult::Admitted));
    assert_eq!(node.login("eve", Uuid::new_v4()), Ok(LoginResult::Blocked));
}
