//! What one script does on a lone Redis spans several slots on a Cluster.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use futures::executor::block_on;
use neap_engine::testing::{Cluster, Proxy};
use neap_engine::{LeaveReason, LoginResult, MemberUpdate, Publish};
use neap_protocol::ClientInfo;
use uuid::Uuid;

use crate::node::{Event, Node, command, publication, publish};
use crate::{NO_FAILOVER, TIMEOUT, channel_on, eventually};

fn keys(cluster: &Cluster, kinds: &[&str]) -> Vec<String> {
    let of_kind = |kind| {
        cluster
            .nodes
            .iter()
            .flat_map(move |it| it.ask::<Vec<String>>(&format!("KEYS neap:1:{kind}:*")))
    };
    kinds.iter().flat_map(of_kind).collect()
}

#[test]
fn a_dead_nodes_claims_and_a_member_who_stays_away_are_cleared_with_declared_keys() {
    let cluster = Cluster::start(3, false, NO_FAILOVER);
    let monitors = Vec::from_iter(cluster.nodes.iter().map(|master| {
        let mut monitor = TcpStream::connect(master.address()).unwrap();
        monitor.set_read_timeout(Some(TIMEOUT)).unwrap();
        monitor.write_all(b"MONITOR\r\n").unwrap();
        let mut lines = BufReader::new(monitor).lines().map(Result::unwrap);
        assert_eq!(lines.next().unwrap(), "+OK");
        lines
    }));
    let [mut witness, crashing, draining] = [(); 3].map(|()| Node::start(cluster.address()));
    witness.listen("room");
    assert_eq!(crashing.login("ann", Uuid::new_v4()), Ok(LoginResult::Admitted));
    crashing.join("room", "ann");
    for user in ["bob", "cyd"] {
        draining.leave("room", draining.join("room", user), LeaveReason::Moving);
    }
    draining.runtime.block_on(draining.engine.stop()).unwrap();
    let bob = witness.join("room", "bob");
    let dead = crashing.id.clone();
    drop((crashing, draining));

    for user in ["ann", "bob", "cyd"] {
        assert_eq!(witness.next(), Event::Join("room".into(), user.into()));
    }
    let leaves = [witness.next(), witness.next()];
    assert!(
        ["ann", "cyd"].iter().all(|it| leaves.contains(&Event::Leave("room".into(), (*it).into())))
    );
    assert_eq!(eventually(|| witness.dead_nodes.try_recv().ok()), dead);
    witness.expect_presence("room", &["bob"]);
    witness.leave("room", bob, LeaveReason::ForGood);
    let keyed = Publish { idempotency_key: "k".into(), ..publication(1, true) };
    block_on(witness.engine.publish("c".into(), keyed)).unwrap();
    witness.history("c").unwrap();
    block_on(command(&witness.engine, "ann")).unwrap();
    witness.runtime.block_on(witness.engine.stop()).unwrap();
    let kinds = ["members", "users", "claims", "parked", "device", "roster", "nodes"];
    assert_eq!(keys(&cluster, &kinds), [""; 0]);
    assert!(witness.dead_nodes.try_recv().is_err());

    let mut checked = 0;
    for (master, lines) in cluster.nodes.iter().zip(monitors) {
        master.run("ECHO the-end");
        let mut declared = Vec::new();
        for line in lines.take_while(|line| !line.contains("the-end")) {
            let words: Vec<_> =
                line.split("\" \"").map(|it| it.trim_end_matches('"').to_owned()).collect();
            if words[0].ends_with("EVALSHA") {
                declared = words[3..][..words[2].parse().unwrap()].to_vec();
            } else if words[0].contains(" lua]") {
                let is_key =
                    |word: &&String| word.starts_with("neap:1:") && !word.contains(":db0:");
                checked += words
                    .iter()
                    .filter(is_key)
                    .inspect(|it| assert!(declared.contains(it), "{line}"))
                    .count();
            }
        }
    }
    assert!(checked > 100, "{checked}");
}

#[test]
fn a_command_comes_after_the_publications_that_other_masters_have_acknowledged() {
    let cluster = Cluster::start(2, false, NO_FAILOVER);
    let far = 1 - cluster.owner(cluster.slot("all"));
    let (channel, proxy) =
        (&channel_on(&cluster, far, "c"), Proxy::to(cluster.nodes[far].address()));
    cluster.nodes[far].run(&format!("CONFIG SET cluster-announce-port {}", proxy.address.port()));
    let subscriber = Node::start(proxy.address);
    subscriber.listen(channel);
    proxy.slow_down();
    let sender = Node::start(proxy.address);
    for number in 0..5 {
        block_on(publish(&sender.engine, channel, number, false)).unwrap();
        block_on(command(&sender.engine, "ann")).unwrap();
        assert_eq!(subscriber.next(), Event::Publication(channel.clone(), number));
        assert!(matches!(subscriber.next(), Event::Command(..)));
    }
}

#[test]
fn a_node_ends_its_sharded_subscriptions_and_still_gets_the_right_replies() {
    let cluster = Cluster::start(2, false, NO_FAILOVER);
    let node = Node::start(cluster.address());
    let topics =
        |master: usize| cluster.nodes[master].ask::<Vec<String>>("PUBSUB SHARDCHANNELS *channel*");
    let channels: Vec<_> = (0..20).map(|number| format!("c{{{number}}}")).collect();
    channels.iter().for_each(|channel| node.listen(channel));
    assert_eq!(topics(0).len() + topics(1).len(), 20);
    channels[1..].iter().for_each(|it| node.engine.unsubscribe(it.as_str().into(), &node.feed));
    eventually(|| (topics(0).len() + topics(1).len() == 1).then_some(()));
    node.listen(&channels[1]);
    for channel in &channels[..2] {
        block_on(publish(&node.engine, channel, 1, false)).unwrap();
        assert_eq!(node.next(), Event::Publication(channel.clone(), 1));
    }
}

#[test]
fn a_subscriber_who_becomes_visible_is_not_listed_before_it_is_on_the_roster() {
    let cluster = Cluster::start(1, false, NO_FAILOVER);
    let node = Node::start(cluster.address());
    // A key of the wrong type makes every write to the roster fail.
    let roster = format!("neap:1:roster:{{{}}}", node.id.uid);
    cluster.nodes[0].run(&format!("SET {roster} text"));
    let info = ClientInfo::default().user("ann").client(Uuid::new_v4().to_string());
    let update = MemberUpdate {
        channel: "room".into(),
        info,
        presence: Some(true),
        ..MemberUpdate::default()
    };
    for update in [update.clone(), update] {
        node.engine.notify(|it| it.channels.update_member(update));
    }
    eventually(|| (!cluster.nodes[0].info("errorstat_WRONGTYPE").is_empty()).then_some(()));
    let stats = block_on(node.engine.call(|it| it.channels.presence_stats("room")));
    assert_eq!(stats.unwrap().clients, 0);
    cluster.nodes[0].run(&format!("DEL {roster}"));
    node.expect_presence("room", &["ann"]);
}
