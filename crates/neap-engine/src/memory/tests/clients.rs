//! Presence, devices, blocks and user commands.

use futures::FutureExt;
use futures::future::{join, join_all};
use tokio::time::sleep;

use super::*;
use crate::feed::CAPACITY;

const SEEN: Visibility = Visibility { presence: true, announce: true, by_user: false };

fn id(number: u64) -> Uuid {
    Uuid::from_u64_pair(0, number)
}

/// Client `number` was accepted at second `number`.
fn login(user: &str, device: &str, number: u64) -> Login {
    let accepted = SystemTime::UNIX_EPOCH + Duration::from_secs(number);
    Login {
        user: user.into(),
        device: device.into(),
        own_device: None,
        client: id(number),
        accepted,
    }
}

impl Rig {
    async fn join(&self, user: &str, number: u64, visibility: Visibility) -> Result<()> {
        let client = id(number).to_string();
        let info = ClientInfo::default().user(user).client(client);
        self.store.join(Member::new("c".into(), info, visibility)).await
    }

    fn changes(&mut self) -> Vec<(MemberChange, Uuid)> {
        let change = |item| match item {
            Item::Member(_, change, info) => Some((change, info.client.parse().unwrap())),
            _ => None,
        };
        self.delivered().into_iter().filter_map(change).collect()
    }

    async fn stats(&self) -> (usize, usize) {
        let stats = self.store.presence_stats("c").await.unwrap();
        (stats.clients, stats.users)
    }

    async fn login(&self, user: &str, device: &str, number: u64) -> LoginResult {
        self.store.login(login(user, device, number)).await.unwrap()
    }

    async fn kick(&self) -> Result<()> {
        let action = Action::Disconnect(Disconnect::force_disconnect());
        self.store.command(Target::default(), action).await
    }
}

#[test]
fn presence_and_announcements_are_independent() {
    run(ROOMY, async |rig| {
        rig.subscribe("c", None).await;
        rig.join("ann", 1, SEEN).await.unwrap();
        rig.join("ann", 2, Visibility { announce: false, ..SEEN }).await.unwrap();
        rig.join("bob", 3, Visibility { presence: false, ..SEEN }).await.unwrap();
        assert_eq!(rig.stats().await, (2, 1));
        assert_eq!(rig.store.presence("c", 1000).await.unwrap().len(), 2);
        assert_eq!(rig.store.presence("c", 200).await.unwrap_err().code, 106);

        rig.store.leave(&"c".into(), id(1), LeaveReason::ForGood);
        assert_eq!(rig.stats().await, (1, 1));
        assert_eq!(rig.store.presence("c", 200).await.unwrap()[0].client, id(2).to_string());
        (1..5).for_each(|number| rig.store.leave(&"c".into(), id(number), LeaveReason::ForGood));
        let changes = [
            (MemberChange::Join, 1),
            (MemberChange::Join, 3),
            (MemberChange::Leave, 1),
            (MemberChange::Leave, 3),
        ];
        assert_eq!(rig.changes(), changes.map(|(change, number)| (change, id(number))));
        assert!(rig.store.shards.each().all(|shard| shard.presence.is_empty()));
    });
}

#[test]
fn a_stuck_loop_refuses_a_join_but_loses_no_leave() {
    run(ROOMY, async |rig| {
        rig.subscribe("c", None).await;
        rig.join("ann", 1, SEEN).await.unwrap();
        rig.publish("c", CAPACITY - 1).await;
        assert!(rig.join("bob", 2, SEEN).await.unwrap_err().temporary);
        rig.store.leave(&"c".into(), id(1), LeaveReason::ForGood);
        assert_eq!(rig.stats().await, (0, 0));
        assert_eq!(rig.changes(), [(MemberChange::Join, id(1)), (MemberChange::Leave, id(1))]);
    });
}

#[test]
fn a_client_that_leaves_while_its_join_waits_is_never_announced() {
    run(ROOMY, async |rig| {
        rig.subscribe("c", None).await;
        rig.publish("c", CAPACITY).await;
        let (store, info) =
            (Arc::clone(&rig.store), ClientInfo::default().client(id(1).to_string()));
        let mut joining = store.join(Member::new("c".into(), info, SEEN));
        assert!((&mut joining).now_or_never().is_none());
        rig.store.leave(&"c".into(), id(1), LeaveReason::ForGood);
        assert_eq!(rig.changes(), []);
        joining.await.unwrap();
        assert_eq!((rig.changes(), rig.stats().await), (vec![], (0, 0)));
    });
}

#[test]
fn the_connection_of_a_device_that_was_accepted_later_stays() {
    run(ROOMY, async |rig| {
        assert_eq!(rig.login("ann", "phone", 2).await, LoginResult::Admitted);
        assert_eq!(rig.login("ann", "phone", 1).await, LoginResult::Superseded);
        rig.store.logout("ann", "phone", id(1));
        for (user, device) in [("ann", "pad"), ("an", "nphone"), ("ann", ""), ("", "phone")] {
            assert_eq!(rig.login(user, device, 9).await, LoginResult::Admitted);
        }
        assert_eq!(rig.login("", "phone", 8).await, LoginResult::Admitted);
        assert!(rig.delivered().is_empty());

        assert_eq!(rig.login("ann", "phone", 3).await, LoginResult::Admitted);
        let [Item::UserCommand(control)] = &rig.delivered()[..] else { panic!("no control") };
        assert_eq!(control.action, Action::Disconnect(Disconnect::connection_limit()));
        let hits = |number| control.target.matches("ann", "phone", id(number));
        assert!(hits(2) && !hits(3));
    });
}

#[test]
fn a_closed_connection_replaces_nobody() {
    run(ROOMY, async |rig| {
        rig.login("ann", "phone", 2).await;
        rig.store.logout("ann", "phone", id(2));
        assert_eq!(rig.login("ann", "phone", 1).await, LoginResult::Admitted);
        rig.store.logout("ann", "phone", id(1));
        assert!(rig.delivered().is_empty());
        assert!(rig.store.users.lock().devices.is_empty());
    });
}

#[test]
fn a_block_holds_for_its_user_or_device_and_its_time() {
    run(ROOMY, async |rig| {
        rig.store.block("ann", "phone", Duration::MAX).await.unwrap();
        rig.store.block("bob", "", SECOND).await.unwrap();
        rig.store.block("bob", "", 10 * SECOND).await.unwrap();
        sleep(9 * SECOND).await;
        assert_eq!(rig.login("ann", "pad", 1).await, LoginResult::Admitted);
        assert_eq!(rig.login("bob", "pad", 2).await, LoginResult::Blocked);
        sleep(SECOND).await;
        assert_eq!(rig.login("bob", "pad", 3).await, LoginResult::Admitted);
        assert_eq!(rig.login("ann", "phone", 4).await, LoginResult::Blocked);
    });
}

#[test]
fn a_control_is_answered_when_every_loop_has_carried_it_out() {
    run(ROOMY, async |rig| {
        let (_, mut other_queue) = rig.engine.add_feed();
        let (store, start) = (Arc::clone(&rig.store), Instant::now());
        let action = Action::Unsubscribe { channel: "c".into() };
        let answered =
            store.command(Target::default(), action).map(|result| (result, start.elapsed()));
        let loops = async {
            drop(rig.queue.next().await);
            let _held = other_queue.next().await;
            sleep(SECOND).await;
        };
        assert_eq!(join(answered, loops).await.0, (Ok(()), SECOND));
    });
}

#[test]
fn controls_get_into_a_full_feed_but_only_so_many() {
    run(ROOMY, async |rig| {
        rig.subscribe("c", None).await;
        rig.publish("c", CAPACITY).await;
        let results = join_all((0..CAPACITY + 5).map(|_| rig.kick())).await;
        assert_eq!(results.iter().flatten().count(), CAPACITY);
        let items = rig.delivered();
        assert!(items[CAPACITY..].iter().all(|item| matches!(item, Item::UserCommand(_))));
        assert_eq!(items.len(), 2 * CAPACITY);
    });
}

#[test]
fn counts_add_up_over_the_loops_and_a_silent_one_is_an_error() {
    run(ROOMY, async |rig| {
        let (_, mut other_queue) = rig.engine.add_feed();
        let answer = async |queue: &mut Queue, users: [u64; 2], names: [&str; 2]| {
            for _ in 0..2 {
                let Item::StatsQuery(query) = queue.next().await else { panic!("no query") };
                let channels = names.map(|name| (name.into(), 2)).into();
                let stats =
                    NodeStats { clients: 3, subscriptions: 4, users: users.into(), channels };
                query.answers.send(stats).unwrap();
            }
        };
        let loops = join(
            answer(&mut rig.queue, [1, 3], ["a", "c"]),
            answer(&mut other_queue, [2, 3], ["b", "c"]),
        );
        let asked = join(rig.store.nodes(), rig.store.channels("*"));
        let (nodes, channels) = join(asked, loops).await.0;
        let node = &nodes.unwrap().found[0];
        assert_eq!((node.clients, node.users, node.subscriptions), (6, 3, 8));
        assert_eq!(channels.unwrap().found, [("a".into(), 2), ("b".into(), 2), ("c".into(), 4)]);

        let start = Instant::now();
        assert!(rig.store.nodes().await.unwrap_err().temporary);
        assert_eq!(start.elapsed(), ENGINE_TIMEOUT);
    });
}
