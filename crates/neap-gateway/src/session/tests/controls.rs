//! Orders from the API, and the engine's word on a login.

use neap_engine::{Action, Target, UserCommand};

use super::*;

fn ann() -> Target {
    Target { user: "ann".into(), ..Target::default() }
}

fn order(rig: &mut Rig, target: Target, action: Action) {
    rig.step(|session, step| session.control(step, Arc::new(UserCommand::new(target, action).0)));
}

fn subscription(channel: &str) -> Action {
    Action::Subscribe { channel: channel.into(), terms: Default::default(), since: None }
}

#[test]
fn a_kick_hits_only_its_target_and_does_not_wait_for_a_call() {
    let mut rig = Rig::new("");
    let client = rig.sign_in(Credentials::new("ann").device("phone"))["client"].take();
    rig.receive(publish("a"));
    let kick = || Action::Disconnect(Disconnect::force_disconnect());
    for target in [
        Target { user: "bob".into(), ..ann() },
        Target { device: "laptop".into(), ..ann() },
        Target { client: "other".into(), ..ann() },
        Target { whitelist: vec![client.as_str().unwrap().into()], ..ann() },
    ] {
        order(&mut rig, target, kick());
    }
    assert_eq!(rig.host.closed, None);
    order(&mut rig, Target { device: "phone".into(), ..ann() }, kick());
    assert_eq!((rig.host.closed, rig.host.call), (Some(3503), None));
}

#[test]
fn orders_keep_their_order_behind_a_call() {
    let mut rig = Rig::ann("");
    rig.receive(subscribe("a"));
    order(&mut rig, ann(), Action::Unsubscribe { channel: "a".into() });
    for channel in ["b", "#bob"] {
        order(&mut rig, ann(), subscription(channel));
    }
    rig.settle();
    assert_eq!(rig.last()["push"]["channel"], "b");
    assert_eq!(rig.last()["push"]["unsubscribe"]["code"], 2000);
    assert_eq!(rig.host.attached, ["#ann", "b"].map(Arc::from));
}

#[test]
fn the_orders_that_wait_for_a_call_are_bounded() {
    let mut rig = Rig::ann("");
    rig.receive(publish("a"));
    (0..256).for_each(|_| order(&mut rig, ann(), subscription("b")));
    assert_eq!(rig.host.closed, None);
    order(&mut rig, ann(), subscription("b"));
    assert_eq!(rig.host.closed, Some(3013));
}

#[test]
fn a_superseded_or_blocked_login_is_closed_without_an_event() {
    for (admission, code) in [(LoginResult::Superseded, 3504), (LoginResult::Blocked, 3503)] {
        let mut rig = Rig::new("");
        rig.receive(json!({"id": 1, "connect": {"token": "t"}}));
        rig.answer(Answer::ConnectionToken(Ok(Credentials::new("ann").device("phone"))));
        rig.answer(Answer::Login(admission));
        assert_eq!((rig.host.closed, rig.host.events.len(), rig.host.logouts), (Some(code), 0, 1));
    }
}
