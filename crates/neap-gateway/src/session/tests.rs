use std::time::Duration;

use neap_protocol::Error;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const CONNECT: &str = r#"{"id":1,"connect":{}}"#;

/// Records a session's effects.
#[derive(Default)]
struct Recorder {
    replies: Vec<Reply>,
    closed: Option<u32>,
    calls: Vec<Call>,
    attached: Vec<Arc<str>>,
}

impl Host for Recorder {
    fn send(&mut self, reply: &Reply) {
        assert_eq!(self.closed, None);
        self.replies.push(reply.clone());
    }

    fn close(&mut self, disconnect: Disconnect) {
        assert_eq!(self.closed.replace(disconnect.code), None);
    }

    fn call(&mut self, call: Call) {
        assert_eq!(self.closed, None);
        self.calls.push(call);
    }

    fn attach(&mut self, channel: &str) -> Arc<str> {
        assert!(!self.attached.contains(&channel.into()));
        self.attached.push(channel.into());
        channel.into()
    }

    fn detach(&mut self, channel: &Arc<str>) {
        self.attached.remove(self.attached.iter().position(|other| other == channel).unwrap());
    }

    fn refused(&mut self, _refusal: Refusal) {}
}

struct Rig {
    session: Session,
    host: Recorder,
    settings: Settings,
    now: Instant,
}

impl Rig {
    fn new(file: &str) -> Self {
        let (settings, now) = (Settings::for_test(file), Instant::now());
        let session = Session::new(Uuid::from_u128(0x8000), now, &settings);
        Self { session, host: Recorder::default(), settings, now }
    }

    fn connected(file: &str) -> Self {
        let mut rig = Self::new(file);
        rig.receive(CONNECT);
        assert!(rig.host.replies.pop().unwrap().connect.is_some());
        rig
    }

    fn step<T>(&mut self, input: impl FnOnce(&mut Session, &mut Step) -> T) -> T {
        let mut step = Step { now: self.now, settings: &self.settings, host: &mut self.host };
        input(&mut self.session, &mut step)
    }

    fn receive(&mut self, message: &str) {
        self.step(|session, step| session.receive(step, message.as_bytes()));
    }

    fn answer(&mut self, result: Result<(), Error>) {
        self.step(|session, step| session.answered(step, result));
    }

    /// Runs a command to its end, and gives its close code, its error code, or 0.
    fn code(&mut self, command: &str) -> u32 {
        self.receive(command);
        self.answer(Ok(()));
        let error = || self.host.replies.pop().unwrap().error.map_or(0, |error| error.code);
        self.host.closed.unwrap_or_else(error)
    }

    /// Jumps to the deadline, and says how far that was.
    fn wait(&mut self) -> Duration {
        let before = std::mem::replace(&mut self.now, self.session.deadline().unwrap());
        self.step(Session::timeout);
        self.now - before
    }

    fn answered_ids(&self) -> Vec<u32> {
        self.host.replies.iter().map(|reply| reply.id).collect()
    }
}

fn subscribe(id: u32, channel: &str) -> String {
    format!(r#"{{"id":{id},"subscribe":{{"channel":"{channel}"}}}}"#)
}

fn unsubscribe(id: u32, channel: &str) -> String {
    format!(r#"{{"id":{id},"unsubscribe":{{"channel":"{channel}"}}}}"#)
}

fn publish(id: u32, channel: &str) -> String {
    format!(r#"{{"id":{id},"publish":{{"channel":"{channel}","data":{id}}}}}"#)
}

#[test]
fn commands_behind_a_call_wait_for_its_answer() {
    let mut rig = Rig::new("");
    rig.receive(&[CONNECT, &subscribe(2, "a"), &publish(3, "a"), &unsubscribe(4, "a")].join("\n"));
    assert_eq!((rig.answered_ids(), rig.host.calls.len()), (vec![1], 1));
    assert!(!rig.session.is_subscribed("a"));
    rig.answer(Ok(()));
    assert_eq!((rig.answered_ids(), rig.host.calls.len()), (vec![1, 2], 2));
    assert!(rig.session.is_subscribed("a"));
    rig.answer(Ok(()));
    assert_eq!(rig.answered_ids(), [1, 2, 3, 4]);
    assert!(!rig.session.is_subscribed("a") && rig.host.attached.is_empty());
}

#[test]
fn a_drain_answers_the_publish_in_flight_and_runs_nothing_more() {
    let mut rig = Rig::connected("");
    rig.receive(&[publish(2, "a"), publish(3, "a")].join("\n"));
    assert!(!rig.step(Session::drain));
    rig.answer(Ok(()));
    rig.receive(&publish(4, "a"));
    assert_eq!((rig.answered_ids(), rig.host.calls.len(), rig.host.closed), (vec![2], 1, None));
    assert!(rig.step(Session::drain));
    assert_eq!(rig.host.closed, Some(3001));
}

#[test]
fn bad_commands_get_their_codes() {
    for (first, code) in
        [("{}", 3501), (&subscribe(1, "a"), 3501), (r#"{"id":1,"connect":{"token":"t"}}"#, 3500)]
    {
        assert_eq!(Rig::new("").code(first), code, "{first}");
    }
    let huge = format!(r#"{{"id":2,"publish":{{"channel":"a","data":{}}}}}"#, "1".repeat(300_000));
    for (command, code) in [
        ("", 3501),
        ("nonsense", 3501),
        ("{}", 3501),
        (r#"{"id":2}"#, 3501),
        (CONNECT, 3501),
        (&subscribe(2, ""), 3501),
        (&unsubscribe(2, ""), 3501),
        (&publish(2, ""), 3501),
        (r#"{"send":{"data":1}}"#, 3508),
        (&subscribe(2, &"a".repeat(255)), 0),
        (&subscribe(2, &"a".repeat(256)), 107),
        (&subscribe(2, "é"), 107),
        (&subscribe(2, "nowhere:a"), 102),
        (&subscribe(2, "$a"), 103),
        (&subscribe(2, "#é:1"), 103),
        (&publish(2, "#bob"), 103),
        (r#"{"id":2,"subscribe":{"channel":"a","tf":{"key":"k"}}}"#, 107),
        (r#"{"id":2,"subscribe":{"channel":"a","type":1}}"#, 103),
        (r#"{"id":2,"publish":{"channel":"a"}}"#, 107),
        (&huge, 106),
        (r#"{"id":2,"history":{"channel":"a"}}"#, 108),
        (r#"{"id":2,"rpc":{}}"#, 104),
    ] {
        assert_eq!(Rig::connected("").code(command), code, "{command:.80}");
    }
}

#[test]
fn a_client_holds_each_channel_once_and_no_more_than_the_limit() {
    let mut rig = Rig::connected("clients.max_channels = 2");
    let codes = ["a", "a", "b", "c"].map(|channel| rig.code(&subscribe(2, channel)));
    assert_eq!(codes, [0, 105, 0, 106]);
}

#[test]
fn a_namespace_has_its_own_permissions() {
    let mut rig = Rig::connected(
        "[channels.namespaces.closed]
         allow_subscribe_for_client = true
         allow_publish_for_client = true
         [channels.namespaces.room]
         allow_subscribe_for_client = true
         allow_subscribe_for_anonymous = true
         allow_publish_for_subscriber = true
         allow_publish_for_anonymous = true",
    );
    for (command, code) in [
        (subscribe(2, "closed:a"), 103),
        (publish(2, "closed:a"), 103),
        (subscribe(2, "room:#bob"), 103),
        (publish(2, "room:a"), 103),
        (subscribe(2, "room:a"), 0),
        (publish(2, "room:a"), 0),
    ] {
        assert_eq!(rig.code(&command), code, "{command}");
    }
}

#[test]
fn a_slow_login_is_told_to_try_again() {
    let mut rig = Rig::new("");
    assert_eq!((rig.wait(), rig.host.closed), (Duration::from_secs(10), Some(3013)));
}

#[test]
fn pings_keep_their_interval_until_one_goes_unanswered() {
    let mut rig = Rig::connected("");
    assert_eq!(rig.wait(), Duration::from_millis(18_750));
    rig.receive("{}");
    assert_eq!(rig.wait(), Duration::from_secs(25));
    assert_eq!(rig.host.replies, [Reply::default(), Reply::default()]);

    rig.receive(&publish(2, "a"));
    rig.wait();
    assert_eq!(rig.host.closed, None, "its pong cannot be read during a call");
    rig.answer(Ok(()));
    assert_eq!((rig.wait(), rig.host.closed), (Duration::from_secs(8), Some(3012)));
}

fn messages() -> impl Strategy<Value = Vec<(u8, String)>> {
    prop::collection::vec((0..3u8, "[ab#]"), 1..4)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whenever_the_drain_comes_a_command_is_answered_or_never_run(
        inputs in prop::collection::vec((messages(), any::<bool>(), prop::bool::weighted(0.1)), 0..30),
    ) {
        let mut rig = Rig::connected("");
        let mut sent = 0;
        for (commands, succeed, drain) in inputs {
            if rig.session.in_flight.is_some() {
                rig.answer(if succeed { Ok(()) } else { Err(Error::internal()) });
            } else {
                let lines = commands.iter().map(|(kind, channel)| {
                    sent += 1;
                    [subscribe, unsubscribe, publish][usize::from(*kind)](sent, channel)
                });
                rig.receive(&lines.collect::<Vec<_>>().join("\n"));
            }
            if drain {
                rig.step(Session::drain);
            }
        }
        while !rig.step(Session::drain) {
            rig.answer(Ok(()));
        }

        let answered = rig.answered_ids();
        prop_assert!(answered.iter().copied().eq(1..=answered.len() as u32));
        for call in &rig.host.calls {
            if let Call::Publish { publication, .. } = call {
                let id = serde_json::from_slice(&publication.data).unwrap();
                prop_assert!(answered.contains(&id));
            }
        }
        prop_assert_eq!((rig.host.closed, rig.host.attached.len()), (Some(3001), 0));
    }
}
