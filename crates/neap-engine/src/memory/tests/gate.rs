//! Calls during a pause and after the end, from a stuck loop, and from several threads.

use std::pin::pin;
use std::thread;

use futures::FutureExt;
use futures::executor::block_on;
use futures::future::{join, join_all};
use tokio::time::sleep;

use super::*;
use crate::feed::CAPACITY;

impl Rig {
    async fn pause(&mut self) -> FinalState {
        let engine = self.engine.clone();
        join(engine.pause(), async { drop(self.queue.next().await) }).await.0.unwrap()
    }
}

#[test]
fn a_cancelled_pause_runs_what_could_not_wait_before_what_did() {
    run(ROOMY, async |rig| {
        let (engine, channel) = (rig.engine.clone(), Arc::from("c"));
        rig.subscribe("c", None).await;
        rig.pause().await;
        engine.unsubscribe(Arc::clone(&channel), &rig.feed);
        let mut again = pin!(engine.subscribe(&channel, &rig.feed, None));
        assert!((&mut again).now_or_never().is_none() && rig.store.fanout.wants("c"));
        engine.cancel_hand_over();
        assert!(!rig.store.fanout.wants("c"));
        again.await.unwrap();
        assert!(rig.store.fanout.wants("c"));
    });
}

#[test]
fn a_call_that_is_held_too_long_or_until_the_commit_is_refused_and_has_no_effect() {
    run(ROOMY, async |rig| {
        for end in [Engine::cancel_hand_over, Engine::commit_hand_over] {
            rig.pause().await;
            let ending = sleep(2 * ENGINE_TIMEOUT).map(|()| end(&rig.engine));
            let (held, ()) = join(rig.engine.publish("c".into(), message(1)), ending).await;
            assert!(held.unwrap_err().temporary);
            assert_eq!(rig.size(), (0, 0));
        }
    });
}

#[test]
fn a_stuck_loop_delays_only_its_own_channels_and_only_for_the_timeout() {
    run(ROOMY, async |rig| {
        let (idle, mut idle_queue) = rig.engine.add_feed();
        rig.subscribe("slow", None).await;
        let start = Instant::now();
        let flood =
            join_all((0..3 * CAPACITY).map(|_| rig.engine.publish("slow".into(), message(1))));
        let others = async {
            sleep(ENGINE_TIMEOUT / 3).await;
            rig.engine.subscribe(&"fast".into(), &idle, None).await.unwrap();
            rig.send("fast", message(1)).await;
            assert!(start.elapsed() < ENGINE_TIMEOUT / 2);
        };
        let (results, ()) = join(flood, others).await;
        assert_eq!(results.iter().flatten().count(), CAPACITY);
        assert!(start.elapsed() < ENGINE_TIMEOUT * 3 / 2 && idle_queue.try_next().is_some());
    });
}

#[test]
fn threads_that_publish_together_are_delivered_in_order_and_all_saved_at_the_close() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let Rig { store, engine, feed, mut queue } =
        runtime.block_on(Rig::start(ROOMY, Contents::default()));
    block_on(engine.subscribe(&"c".into(), &feed, None)).unwrap();
    let publish_until_refused = || {
        let published = iter::repeat_with(|| block_on(engine.publish("c".into(), message(1))));
        published.take_while(Result::is_ok).count() as u64
    };
    let saved_top = || store.contents().streams.get("c").unwrap().top.offset;
    thread::scope(|scope| {
        let publishers = [(); 3].map(|()| scope.spawn(publish_until_refused));
        for expected in 1..=5 * CAPACITY as u64 {
            let Item::Publication(_, _, next, _) = block_on(queue.next()) else {
                panic!("no publication")
            };
            assert_eq!(next.offset, expected);
        }
        drop(queue);
        runtime.block_on(engine.close());
        let saved = saved_top();
        assert_eq!(publishers.map(|it| it.join().unwrap()).iter().sum::<u64>(), saved);
    });
}
