//! Futures that can be cancelled.

use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use neap_channel::{Canceller, Context, Handler, MemoryChannel, Raw, Result};
use neap_executor::sleep;

/// Each byte is a command. Its futures hold a clone of `guard` for as long as they exist.
struct Waiter {
    guard: Rc<()>,
    last: Option<Canceller>,
}

impl Handler for Waiter {
    type Stage = Raw;
    type Event = &'static str;

    fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
        let guard = self.guard.clone();
        let never = async move {
            let _guard = guard;
            pending().await
        };
        self.last = Some(match bytes {
            b"wait" => cx.wait_cancellable(never),
            b"spawn" => cx.spawn_cancellable(never),
            b"sleep" => cx.wait_cancellable(async {
                sleep(Duration::from_secs(1)).await;
                "slept"
            }),
            b"race" => {
                let handle = cx.handle();
                cx.wait_cancellable(async move {
                    handle.send("cancel").unwrap();
                    "too late"
                })
            }
            _ => return cx.write(bytes),
        });
        Ok(())
    }

    fn event(&mut self, cx: &mut Context<Self>, event: &'static str) -> Result {
        match event {
            "cancel" => self.last.iter().for_each(Canceller::cancel),
            "close" => cx.close(),
            _ => cx.write(event)?,
        }
        Ok(())
    }
}

/// The function counts the futures that never end and still exist.
fn after(command: &str) -> (MemoryChannel<Waiter>, impl Fn() -> usize) {
    let guard = Rc::new(());
    let mut channel = MemoryChannel::new(Waiter { guard: guard.clone(), last: None });
    channel.receive(command);
    (channel, move || Rc::strong_count(&guard) - 2)
}

#[test]
fn one_that_is_left_alone_delivers_its_output_and_pauses_reading_until_then() {
    let (mut channel, _) = after("sleep");
    channel.receive(", next");
    channel.advance(Duration::from_millis(999));
    assert_eq!(channel.take_output(), b"");
    channel.advance(Duration::from_millis(1));
    assert_eq!(channel.take_output(), b"slept, next");
}

#[test]
fn cancelling_drops_the_future_and_reading_goes_on() {
    let (mut channel, futures) = after("wait");
    channel.receive("next");
    assert_eq!(futures(), 1);
    channel.handle().send("cancel").unwrap();
    assert_eq!(channel.take_output(), b"next");
    assert_eq!(futures(), 0);
}

#[test]
fn output_that_is_on_its_way_is_cancelled_too() {
    let (mut channel, _) = after("race");
    channel.receive("next");
    assert_eq!(channel.take_output(), b"next");
}

#[test]
fn a_peer_that_leaves_during_a_wait_ends_it_and_its_later_input_never_runs() {
    for leave in [MemoryChannel::receive_eof, MemoryChannel::reset] {
        let (mut channel, futures) = after("wait");
        channel.receive("next");
        leave(&mut channel);
        assert!(channel.close_reason().is_some());
        assert_eq!((futures(), channel.take_output()), (0, vec![]));
    }
}

#[test]
fn a_close_by_either_side_ends_a_spawned_one() {
    let (mut channel, futures) = after("spawn");
    channel.receive("next");
    assert_eq!((channel.take_output(), futures()), (b"next".into(), 1));
    channel.receive_eof();
    assert_eq!(futures(), 0);

    let (mut channel, futures) = after("spawn");
    channel.handle().send("close").unwrap();
    channel.run();
    assert_eq!(futures(), 0);
}
