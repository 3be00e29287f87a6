//! Logins, pings and credentials that run out.

use neap_protocol::Error;

use super::*;
use crate::auth::SubscriptionToken;
use crate::backend::{Extension, Grant, Rejection};
use crate::session::Renewed;

const NO_PINGS: &str = "clients.ping_interval = '1d'";

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[test]
fn a_slow_login_is_told_to_try_again() {
    let mut rig = Rig::new("");
    rig.receive(json!({"id": 1, "connect": {"token": "t"}}));
    assert_eq!((rig.wait(), rig.host.closed, rig.host.call), (seconds(10), Some(3013), None));
}

#[test]
fn pings_keep_their_interval_until_one_goes_unanswered() {
    let mut rig = Rig::anonymous("");
    assert_eq!(rig.wait(), Duration::from_millis(18_750));
    rig.receive("{}");
    assert_eq!(rig.wait(), seconds(25));
    assert_eq!(rig.host.replies, [Reply::default(), Reply::default()]);

    rig.receive(publish("a"));
    rig.wait();
    assert_eq!(rig.host.closed, None, "its pong cannot be read during a call");
    rig.settle();
    assert_eq!((rig.wait(), rig.host.closed), (seconds(8), Some(3012)));
}

#[test]
fn a_connection_lasts_until_its_latest_token_and_the_grace_have_run_out() {
    let mut rig = Rig::new(NO_PINGS);
    assert_eq!(rig.sign_in(Credentials::new("ann").expire_at(START + 60))["ttl"], 60);
    rig.receive(json!({"id": 2, "refresh": {"token": "t"}}));
    rig.answer(Answer::ConnectionToken(Ok(Credentials::new("ann").expire_at(START + 100))));
    assert_eq!(rig.last()["refresh"]["ttl"], 100);
    assert_eq!((rig.wait(), rig.host.closed), (seconds(125), Some(3005)));
}

#[test]
fn a_refresh_cannot_change_the_user() {
    let mut rig = Rig::ann("");
    rig.receive(json!({"id": 2, "refresh": {"token": "t"}}));
    rig.answer(Answer::ConnectionToken(Ok(Credentials::new("bob"))));
    assert_eq!(rig.host.closed, Some(3500));
}

#[test]
fn the_backend_extends_a_connection_and_its_refusal_ends_it_but_not_its_outage() {
    let mut rig = Rig::new(NO_PINGS);
    rig.host.backend.push(backend::Call::Refresh);
    assert_eq!(rig.sign_in(Credentials::new("ann").expire_at(START + 10))["expires"], Value::Null);
    let longer = Extension { expire_at: Some(START + 500), ..Extension::default() };
    let outage = Err(Rejection::Error(Error::internal()));
    let refusal = Err(Rejection::Error(Error::new(403, "revoked")));
    for (after, result) in [(10, outage), (60, Ok(Some(longer))), (430, refusal)] {
        assert_eq!((rig.wait(), rig.host.closed), (seconds(after), None));
        let Renewal { channel, .. } = rig.host.renewals.pop().unwrap();
        rig.step(|session, step| session.renewed(step, Renewed { channel, result }));
    }
    assert_eq!(rig.host.closed, Some(3005));
}

#[test]
fn an_expired_subscription_is_ended_in_the_way_from_which_its_sdk_comes_back() {
    let mut rig = Rig::new(NO_PINGS);
    rig.sign_in(Credentials::new("ann").subscribe("b", Grant::default().expire_at(START + 100)));
    rig.receive(json!({"id": 2, "subscribe": {"channel": "a", "token": "t"}}));
    let (user, channel, grant) = ("ann".into(), "a".into(), Grant::default().expire_at(START + 5));
    let token = SubscriptionToken { user, channel, grant, ..SubscriptionToken::default() };
    rig.answer(Answer::SubscriptionToken(Ok(token)));
    rig.settle();
    assert_eq!(rig.last()["subscribe"]["ttl"], 5);
    assert_eq!(rig.wait(), seconds(30));
    assert_eq!(rig.last()["push"]["unsubscribe"]["code"], 2501);
    assert_eq!((rig.wait(), rig.host.closed), (seconds(95), Some(3006)));
}

#[test]
fn info_that_changes_during_a_subscribe_reaches_that_channel_too() {
    let mut rig = Rig::ann("clients.personal_channel = false");
    rig.receive(subscribe("a"));
    let result = Ok(Some(Extension::default().info("1")));
    rig.step(|session, step| session.renewed(step, Renewed { channel: None, result }));
    assert!(rig.host.updates.is_empty(), "the join may still be on its way");
    rig.settle();
    let [update] = &rig.host.updates[..] else { panic!("{:?}", rig.host.updates) };
    assert_eq!((&*update.channel, &update.info.conn_info[..]), ("a", &b"1"[..]));
}

#[test]
fn a_refreshed_token_sets_when_its_subscriptions_expire() {
    let mut rig = Rig::new(NO_PINGS);
    let token =
        |expire_at| Credentials::new("ann").subscribe("a", Grant::default().expire_at(expire_at));
    rig.sign_in(token(START + 1000));
    rig.receive(json!({"id": 2, "refresh": {"token": "t"}}));
    rig.answer(Answer::ConnectionToken(Ok(token(START + 10))));
    assert_eq!((rig.wait(), rig.host.closed), (seconds(35), Some(3006)));
}
