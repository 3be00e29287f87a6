//! The order of commands, their permissions and their codes.

use std::collections::BTreeMap;

use neap_protocol::Error;

use super::*;
use crate::auth::{SubscriptionToken, TokenError};
use crate::backend::{Grant, Rejection};
use crate::session::Subscriptions;

#[test]
fn commands_behind_a_call_wait_for_its_answer() {
    let mut rig = Rig::new("");
    let connect = json!({"connect": {}});
    rig.receive(together(1, [connect, subscribe("a"), publish("a"), command("unsubscribe", "a")]));
    assert_eq!(rig.answered_ids(), [1]);
    rig.answer_as_engine();
    assert_eq!(rig.answered_ids(), [1, 2]);
    rig.answer_as_engine();
    assert_eq!(rig.answered_ids(), [1, 2, 3, 4]);
    assert!(rig.host.attached.is_empty());
}

#[test]
fn a_drain_answers_the_publish_in_flight_and_runs_nothing_more() {
    let mut rig = Rig::anonymous("");
    rig.receive(together(2, [publish("a"), publish("a")]));
    assert!(!rig.step(Session::drain));
    rig.answer_as_engine();
    rig.receive(publish("a"));
    assert_eq!((rig.answered_ids(), &rig.host.call, rig.host.closed), (vec![2], &None, None));
    assert!(rig.step(Session::drain));
    assert_eq!(rig.host.closed, Some(3001));
}

#[test]
fn bad_commands_get_their_codes() {
    for first in [json!({}), subscribe("a"), json!({"connect": {}})] {
        assert_eq!(Rig::new("").code(&first), 3501, "{first}");
    }
    for message in ["", "nonsense"] {
        assert_eq!(Rig::anonymous("").code(message), 3501);
    }
    for (command, code) in [
        (json!({}), 3501),
        (json!({"id": 2}), 3501),
        (json!({"id": 2, "connect": {}}), 3501),
        (json!({"id": 2, "refresh": {}}), 3501),
        (subscribe(""), 3501),
        (publish(""), 3501),
        (command("unsubscribe", ""), 3501),
        (command("history", ""), 3501),
        (json!({"send": {"data": 1}}), 3508),
        (subscribe(&"a".repeat(255)), 0),
        (subscribe(&"a".repeat(256)), 107),
        (subscribe("é"), 107),
        (subscribe("nowhere:a"), 102),
        (subscribe("$a"), 103),
        (json!({"id": 2, "subscribe": {"channel": "a", "tf": {"key": "k"}}}), 107),
        (json!({"id": 2, "subscribe": {"channel": "a", "type": 1}}), 103),
        (json!({"id": 2, "publish": {"channel": "a", "data": 1, "type": 1, "key": "k"}}), 108),
        (json!({"id": 2, "sub_refresh": {"channel": "a", "token": "t", "type": 1}}), 108),
        (command("publish", "a"), 107),
        (json!({"id": 2, "publish": {"channel": "a", "data": "x".repeat(300_000)}}), 106),
        (command("history", "bare:a"), 108),
        (command("presence", "bare:a"), 108),
        (command("presence_stats", "bare:a"), 108),
        (command("sub_refresh", "a"), 103),
        (json!({"id": 2, "rpc": {}}), 104),
    ] {
        let mut rig = Rig::anonymous("channels.namespaces.bare.history_size = 0");
        assert_eq!(rig.code(&command), code, "{:.80}", command.to_string());
    }
}

#[test]
fn only_a_token_that_can_never_work_ends_an_sdk_and_nothing_runs_behind_a_failed_connect() {
    for (error, code) in
        [(TokenError::Invalid, 3500), (TokenError::Expired, 109), (TokenError::Unavailable, 100)]
    {
        let mut rig = Rig::new("");
        rig.receive(together(1, [json!({"connect": {"token": "t"}}), subscribe("a")]));
        rig.answer(Answer::ConnectionToken(Err(error)));
        rig.receive(subscribe("b"));
        assert_eq!(rig.outcome(), code);
        assert_eq!((rig.answered_ids(), rig.host.call), (vec![], None));
    }
}

#[test]
fn a_subscription_token_must_fit_the_user_the_channel_and_the_client() {
    let own = Uuid::from_u128(0x8000).to_string();
    let token = |user: &str, channel: &str, client: &str| {
        let (user, channel, client) = (user.into(), channel.into(), client.into());
        Ok(SubscriptionToken { user, channel, client, ..SubscriptionToken::default() })
    };
    for (verdict, code) in [
        (token("ann", "$a", ""), 0),
        (token("ann", "$a", &own), 0),
        (token("ann", "$a", "other"), 3500),
        (token("ann", "$b", ""), 3500),
        (token("bob", "$a", ""), 3500),
        (Err(TokenError::Expired), 109),
        (Err(TokenError::Invalid), 103),
    ] {
        let mut rig = Rig::ann("");
        rig.receive(json!({"id": 2, "subscribe": {"channel": "$a", "token": "t"}}));
        rig.answer(Answer::SubscriptionToken(verdict.clone()));
        rig.settle();
        assert_eq!(rig.outcome(), code, "{verdict:?}");
    }
}

#[test]
fn a_client_holds_each_channel_once_and_no_more_than_the_limit() {
    let mut rig = Rig::anonymous("clients.max_channels = 2");
    assert_eq!(["a", "a", "b", "c"].map(|channel| rig.code(subscribe(channel))), [0, 105, 0, 106]);
}

#[test]
fn the_burst_of_commands_covers_every_channel_and_the_excess_may_retry() {
    let mut rig = Rig::anonymous("[clients]\nmax_channels = 3\nmax_command_rate = 2");
    assert_eq!([(); 6].map(|()| rig.code(publish("a"))), [0, 0, 0, 0, 0, 111]);
    rig.host.elapsed = Duration::from_secs(1);
    assert_eq!([(); 3].map(|()| rig.code(publish("a"))), [0, 0, 111]);
}

#[test]
fn a_client_over_the_rate_may_unsubscribe_and_refresh_and_its_send_closes_it() {
    let mut rig = Rig::ann("[clients]\nmax_channels = 1\nmax_command_rate = 1");
    rig.host.backend.push(backend::Call::Events);
    assert_eq!([(); 3].map(|()| rig.code(publish("a"))), [0, 0, 111]);
    assert_eq!(rig.code(command("unsubscribe", "a")), 0);
    rig.receive(json!({"id": 2, "refresh": {"token": "t"}}));
    assert_eq!(rig.host.call, Some(Call::RefreshToken("t".into(), Duration::from_secs(1))));
    rig.answer(Answer::ConnectionToken(Ok(Credentials::new("ann"))));
    assert_eq!(rig.outcome(), 0);
    // The Java SDK gives a `send` an id, and never looks at a reply to it.
    assert_eq!(rig.code(json!({"id": 2, "send": {"data": 1}})), 3013);
}

#[test]
fn a_refresh_that_fails_for_now_closes_with_a_code_that_reconnects() {
    let mut rig = Rig::ann("");
    rig.receive(json!({"id": 2, "refresh": {"token": "t"}}));
    rig.answer(Answer::ConnectionToken(Err(TokenError::Unavailable)));
    assert_eq!(rig.outcome(), 3004);
}

#[test]
fn a_namespace_has_its_own_permissions() {
    let file = "[channels.namespaces.members]
         allow_subscribe_for_client = true
         allow_publish_for_client = true
         [channels.namespaces.room]
         presence = true
         allow_subscribe_for_client = true
         allow_subscribe_for_anonymous = true
         allow_publish_for_subscriber = true
         allow_publish_for_anonymous = true
         allow_presence_for_subscriber = true
         allow_history_for_client = true
         [channels.namespaces.pair]
         allow_user_limited_channels = true";
    let (mut anonymous, mut ann) = (Rig::anonymous(file), Rig::ann(file));
    for (command, codes) in [
        (subscribe("members:a"), [103, 0]),
        (publish("members:b"), [103, 0]),
        (command("history", "members:a"), [103, 103]),
        (publish("room:a"), [103, 103]),
        (command("presence", "room:a"), [103, 103]),
        (command("history", "room:a"), [103, 0]),
        (subscribe("room:a"), [0, 0]),
        (publish("room:a"), [0, 0]),
        (command("presence", "room:a"), [103, 0]),
        (subscribe("pair:a#bob,ann"), [103, 0]),
        (subscribe("pair:a#bob,anne"), [103, 103]),
        (subscribe("pair:a#,"), [103, 103]),
    ] {
        assert_eq!([anonymous.code(&command), ann.code(&command)], codes, "{command}");
    }
}

#[test]
fn nothing_opens_a_personal_channel_to_another_user() {
    let file = "clients.personal_channel = 'own'
        [channels.namespaces.own]
        presence = true
        allow_user_limited_channels = true
        subscribe_proxy_enabled = true
        publish_proxy_enabled = true
        allow_presence_for_client = true
        allow_history_for_client = true";
    let mut rig = Rig::new(file);
    let result = rig.sign_in(Credentials::new("ann").subscribe("own:#bob", Grant::default()));
    assert!(result["subs"].as_object().unwrap().keys().eq(["own:#ann"]));
    for channel in ["own:#bob", "own:#ann,bob", "own:#x#ann", "own:#é:ann"] {
        let with_token = json!({"id": 2, "subscribe": {"channel": channel, "token": "t"}});
        let reads = ["history", "presence", "presence_stats"].map(|name| command(name, channel));
        for command in [subscribe(channel), with_token, publish(channel)].iter().chain(&reads) {
            assert_eq!(rig.code(command), 103, "{command}");
        }
    }
}

#[test]
fn whatever_ends_a_session_undoes_all_that_it_did_once() {
    let mut rig = Rig::ann("");
    rig.receive(subscribe("a"));
    rig.answer(Answer::Rejected(Rejection::Error(Error::internal())));
    assert_eq!((rig.outcome(), &rig.host.left[..]), (100, &["a".into()][..]));

    rig.receive(subscribe("b"));
    rig.step(|session, step| session.close(step, Disconnect::slow()));
    rig.step(|session, step| session.end(step, &Disconnect::shutdown()));
    assert_eq!(rig.host.left, ["a", "#ann", "b"].map(Arc::from));
    assert_eq!((rig.host.attached.len(), rig.host.logouts, rig.host.call), (0, 1, None));
    let left = EventKind::Disconnect { code: 3008, reason: "slow".into() };
    assert_eq!(rig.host.events, [EventKind::Connect, left]);
}

#[test]
fn only_a_drain_moves_a_member() {
    for (cause, leave_reason) in
        [(Disconnect::shutdown(), LeaveReason::Moving), (Disconnect::slow(), LeaveReason::ForGood)]
    {
        let mut rig = Rig::ann("");
        rig.step(|session, step| session.close(step, cause));
        assert_eq!(rig.host.leave_reason, Some(leave_reason));
    }
}

#[test]
fn no_two_channels_of_a_client_get_the_same_number() {
    let mut names = BTreeMap::new();
    let colliding = (0..).map(|number| format!("c{number}")).find_map(|name| {
        Some([names.insert(Subscriptions::default().id_for(&name), name.clone())?, name])
    });
    let mut rig = Rig::anonymous("channels.default.allow_channel_compaction = true");
    let has_id = colliding.unwrap().map(|name| {
        rig.receive(json!({"id": 2, "subscribe": {"channel": name, "flag": 1}}));
        rig.settle();
        rig.last()["subscribe"]["id"].is_number()
    });
    assert_eq!(has_id, [true, false]);
}
