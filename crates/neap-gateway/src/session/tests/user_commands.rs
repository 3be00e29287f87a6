//! Commands from the API, and logins that the engine refuses.

use neap_engine::{Action, Denial, Target, TokenFacts, TokenId, UserCommand};

use super::*;

fn ann() -> Target {
    Target { user: "ann".into(), ..Target::default() }
}

fn send_command(rig: &mut Rig, target: Target, action: Action) {
    rig.step(|session, step| {
        session.user_command(step, Arc::new(UserCommand::new(target, action).0))
    });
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
        send_command(&mut rig, target, kick());
    }
    assert_eq!(rig.host.closed, None);
    send_command(&mut rig, Target { device: "phone".into(), ..ann() }, kick());
    assert_eq!((rig.host.closed, rig.host.call), (Some(3503), None));
}

#[test]
fn api_commands_keep_their_order_behind_a_call() {
    let mut rig = Rig::ann("");
    rig.receive(subscribe("a"));
    send_command(&mut rig, ann(), Action::Unsubscribe { channel: "a".into() });
    for channel in ["b", "#bob"] {
        send_command(&mut rig, ann(), subscription(channel));
    }
    rig.settle();
    assert_eq!(rig.last()["push"]["channel"], "b");
    assert_eq!(rig.last()["push"]["unsubscribe"]["code"], 2000);
    assert_eq!(rig.host.attached, ["#ann", "b"].map(Arc::from));
}

#[test]
fn the_api_commands_that_wait_for_a_call_are_bounded() {
    let mut rig = Rig::ann("");
    rig.receive(publish("a"));
    (0..256).for_each(|_| send_command(&mut rig, ann(), subscription("b")));
    assert_eq!(rig.host.closed, None);
    send_command(&mut rig, ann(), subscription("b"));
    assert_eq!(rig.host.closed, Some(3013));
}

#[test]
fn a_superseded_or_blocked_login_is_closed_without_an_event() {
    for (login, code) in [(LoginResult::Superseded, 3504), (LoginResult::Blocked, 3503)] {
        let mut rig = Rig::new("");
        rig.receive(json!({"id": 1, "connect": {"token": "t"}}));
        rig.answer(Answer::ConnectionToken(Ok(Credentials::new("ann").device("phone"))));
        rig.answer(Answer::Login(login));
        assert_eq!((rig.host.closed, rig.host.events.len(), rig.host.logouts), (Some(code), 0, 1));
    }
}

#[test]
fn a_revocation_that_overtakes_the_check_of_its_token_still_ends_the_subscription() {
    let (mut rig, id) = (Rig::ann(""), TokenId::of("a"));
    rig.receive(json!({"id": 2, "subscribe": {"channel": "a", "token": "t"}}));
    send_command(&mut rig, ann(), Action::Deny(Denial::Token(id)));
    let (user, channel, facts) =
        ("ann".into(), "a".into(), TokenFacts { id: Some(id), issued_at: 1 });
    rig.answer(Answer::SubscriptionToken(Ok(crate::auth::SubscriptionToken {
        user,
        channel,
        facts,
        ..Default::default()
    })));
    rig.settle();
    assert_eq!(rig.last()["push"]["unsubscribe"]["code"], 2501);
}
