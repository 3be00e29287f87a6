//! The write path against a model: one string of accepted bytes, and positions in it.

use std::cell::RefCell;
use std::io::ErrorKind;
use std::rc::Rc;
use std::sync::LazyLock;

use bytes::Bytes;
use neap_channel::{CloseReason, Flushed, Limits};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::probe::{Cx, Log, hello_and, obey, outcome};
use crate::rig::Rig;
use crate::stages::{BYTES, unseal};

/// Its period is a prime, so that bytes out of place show.
static NOISE: LazyLock<Bytes> = LazyLock::new(|| (0..80_000).map(|n| (n % 251) as u8).collect());

#[derive(Debug, Clone)]
enum Action {
    Write { size: usize, shared: bool, receipt: bool },
    Close,
    Abort,
}

#[derive(Default)]
struct Model {
    next: Vec<Action>,
    accepted: Vec<u8>,
    /// The first write that failed, of which a part may have left.
    refused: Option<Vec<u8>>,
    pending: Vec<(usize, Flushed)>,
    writable: bool,
}

impl Model {
    fn act(&mut self, cx: &mut Cx<'_>) {
        for action in std::mem::take(&mut self.next) {
            match action {
                Action::Write { size, shared, receipt } => {
                    let bytes = NOISE.slice(self.accepted.len() % 251..).slice(..size);
                    let written = if shared { cx.write(&bytes) } else { cx.write(&bytes[..]) };
                    if written.is_err() {
                        self.refused.get_or_insert(bytes.into());
                        continue;
                    }
                    self.accepted.extend_from_slice(&bytes);
                    if receipt {
                        self.pending.push((self.accepted.len(), cx.flushed()));
                    }
                }
                Action::Close => cx.close(),
                Action::Abort => cx.abort(),
            }
        }
    }

    fn check(&mut self, rig: &Rig) {
        let (channel, output) = (&rig.channels[0], &rig.pipes[0].output);
        let refused = self.refused.as_deref().unwrap_or_default();
        assert!([&self.accepted, refused].concat().starts_with(output), "bytes out of order");
        assert_eq!(channel.sent(), output.len() as u64);
        let accounted = output.len() + channel.unsent();
        assert!([0, refused.len()].map(|extra| self.accepted.len() + extra).contains(&accounted));
        self.pending.retain_mut(|(position, flushed)| {
            let sent = *position <= output.len();
            let expected = (sent || !channel.has_output()).then_some(sent);
            assert_eq!(outcome(flushed), expected, "the receipt at {position}");
            expected.is_none()
        });
    }
}

fn size() -> impl Strategy<Value = usize> {
    prop_oneof![4 => 0..20_usize, 2 => 0..32 * 1024_usize, 1 => 32 * 1024 - 1..70_000_usize]
}

fn action() -> impl Strategy<Value = Action> {
    let write = |(size, shared, receipt)| Action::Write { size, shared, receipt };
    prop_oneof![
        100 => (size(), any::<bool>(), any::<bool>()).prop_map(write),
        1 => Just(Action::Close),
        1 => Just(Action::Abort),
    ]
}

fn answer() -> impl Strategy<Value = Result<usize, ErrorKind>> {
    prop_oneof![
        40 => size().prop_map(|size| Ok(size + 1)),
        20 => Just(Err(ErrorKind::WouldBlock)),
        4 => Just(Err(ErrorKind::Interrupted)),
        1 => Just(Err(ErrorKind::ConnectionReset)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn bytes_leave_in_order_each_write_ends_once_and_the_accounting_returns_to_zero(
        rounds in vec(vec(action(), 0..8), 1..12),
        answers in vec(answer(), 0..60),
        cap in prop_oneof![Just(150_000), Just(usize::MAX)],
    ) {
        let (log, model) = (Log::new(), Rc::new(RefCell::new(Model::default())));
        // With marks of zero, a connection is writable only if its accounting is exactly zero.
        let mut rig = Rig::new(Limits::default().water_marks(0, 0).max_queued(cap));
        let shared = model.clone();
        let handle = rig.open((BYTES, log.probe(move |cx, _| {
            let mut model = shared.borrow_mut();
            model.act(cx);
            model.writable = cx.is_writable();
            Ok(())
        })));
        let resets = answers.contains(&Err(ErrorKind::ConnectionReset));
        rig.pipes[0].answers = answers.into();

        for actions in rounds {
            model.borrow_mut().next = actions;
            _ = handle.send(String::new());
            rig.deliver();
            model.borrow_mut().check(&rig);
        }
        while rig.channels[0].has_output() {
            rig.round(0, |_| {});
            model.borrow_mut().check(&rig);
        }
        if !rig.channels[0].is_closing() && !resets {
            assert!(model.borrow().writable);
        }
        if !rig.channels[0].is_closed() {
            rig.receive(0, &[""]);
        }

        let model = model.borrow();
        assert!(model.pending.is_empty());
        assert_eq!(log.trace().matches("closed").count(), 1);
        match rig.channels[0].close_reason().unwrap() {
            CloseReason::Io(_) => assert!(resets),
            CloseReason::Overflow => assert!(cap < usize::MAX),
            CloseReason::Aborted => {}
            reason => {
                assert!(reason.is_orderly() && rig.pipes[0].output == model.accepted);
                assert_eq!((rig.channels[0].unsent(), rig.pipes[0].shutdowns), (0, 1));
            }
        }
    }

    #[test]
    fn an_echo_through_two_stages_is_exact_however_it_is_split_paused_and_throttled(
        frames in vec("[x-z]{0,40}|wait", 0..40),
        steps in vec((1..80_usize, 0..60_usize), 0..40),
    ) {
        let mut channel = Log::new().stacked(|cx, call| {
            if call == "read wait" {
                let flushed = cx.flushed();
                cx.wait(async { flushed.await.map(|()| "wait".into()).unwrap_or_default() });
                return Ok(());
            }
            obey(cx, call)
        });
        let text: String = frames.iter().map(|frame| format!("{frame}\n")).collect();
        let stream = hello_and(&text);
        let mut rest = &stream[..];
        for (packet, window) in steps {
            channel.set_window(window);
            channel.receive(rest.split_off(..packet.min(rest.len())).unwrap());
        }
        channel.receive(rest);
        channel.receive_eof();
        channel.set_window(None);
        assert_eq!(unseal(&channel.take_output()), text + "$");
        assert!(matches!(channel.close_reason(), Some(CloseReason::Peer)));
    }
}
