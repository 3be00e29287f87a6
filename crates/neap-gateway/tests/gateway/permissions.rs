//! What a client may do once its token, its channel's name or its headers say otherwise.

use serde_json::{Value, json};

use crate::backend::{PATIENT, connected, rpc};
use crate::harness::{Client, Gateway, data, eventually, publish};
use crate::mock::Mock;
use crate::signing::{call, signed_in};
use crate::upgrade::Site;

/// No client may subscribe to `secret:...` by itself.
const SECRET: &str = "[channels.namespaces.secret]\npresence = true\njoin_leave = true\n";

/// Sends `connect` or `refresh` with a token of these claims. Gives the reply or the close code.
pub(crate) fn present_token(
    client: &mut Client,
    command: &str,
    claims: Value,
) -> Result<Value, u16> {
    let key = jsonwebtoken::EncodingKey::from_secret(b"neap-dev").unwrap();
    let token = jsonwebtoken::encode(&jsonwebtoken::Header::default(), &claims, &key).unwrap();
    client.send(json!({"id": 1, command: {"token": token}}));
    let mut reply = client.next().map_err(|(code, _)| code)?;
    assert!(reply[command].is_object(), "{reply}");
    Ok(reply[command].take())
}

pub(crate) fn logged_in(gateway: &Gateway, claims: Value) -> Client {
    let mut client = Client::open(gateway);
    present_token(&mut client, "connect", claims).unwrap();
    client
}

#[test]
fn a_refreshed_token_with_other_channels_makes_the_client_connect_again() {
    let gateway = Gateway::start(SECRET);
    let hidden = json!({"override": {"presence": {"value": false}}});
    for (claims, outcome) in [
        (json!({"sub": "ann", "channels": ["secret:a"]}), Ok(())),
        (json!({"sub": "ann", "subs": {"secret:a": {}}}), Ok(())),
        (json!({"sub": "ann", "channels": ["secret:a", "#bob"]}), Ok(())),
        (json!({"sub": "ann"}), Err(3010)),
        (json!({"sub": "ann", "channels": ["secret:b"]}), Err(3010)),
        (json!({"sub": "ann", "channels": ["secret:a", "secret:b"]}), Err(3010)),
        (json!({"sub": "ann", "subs": {"secret:a": {"expire_at": 1}}}), Err(3010)),
        (json!({"sub": "ann", "subs": {"secret:a": hidden}}), Err(3010)),
        (json!({"sub": "ann", "channels": ["secret:a"], "device": "other"}), Err(3010)),
    ] {
        let mut client = logged_in(&gateway, json!({"sub": "ann", "channels": ["secret:a"]}));
        let refreshed = present_token(&mut client, "refresh", claims.clone());
        assert_eq!(refreshed.map(drop), outcome, "{claims}");
    }
}

#[test]
fn a_refreshed_token_may_not_change_or_drop_an_override_also_after_an_upgrade() {
    let site = Site::new();
    let mut gateway = site.serve(SECRET);
    let claims = |option: &str, value: bool| json!({"sub": "ann", "subs": {"secret:a": {"override": {option: {"value": value}}}}});
    let plain = json!({"sub": "ann", "channels": ["secret:a"]});
    let cases = ["presence", "join_leave"].map(|option| {
        [
            (claims(option, true), claims(option, false), Err(3010)),
            (claims(option, false), plain.clone(), Err(3010)),
            (claims(option, false), claims(option, false), Ok(())),
            (claims(option, true), plain.clone(), Ok(())),
        ]
    });
    for upgrades in [false, true] {
        let log_in = |(first, ..): &(Value, _, _)| logged_in(&gateway, first.clone());
        let clients: Vec<_> = cases.as_flattened().iter().map(log_in).collect();
        if upgrades {
            gateway = site.replace(gateway, SECRET, 8);
        }
        for (mut client, (first, next, outcome)) in clients.into_iter().zip(cases.as_flattened()) {
            let refreshed = present_token(&mut client, "refresh", next.clone());
            assert_eq!(refreshed.map(drop), *outcome, "{first}, then {next}");
        }
        eventually(|| call(&gateway, "info", json!({}))["nodes"][0]["num_clients"] == 0);
    }
}

#[test]
fn the_same_token_still_refreshes_after_an_upgrade_has_turned_presence_off() {
    let site = Site::new();
    let old = site.serve(SECRET);
    let claims = json!({"sub": "ann", "channels": ["secret:a"]});
    let mut client = logged_in(&old, claims.clone());
    let _new = site.replace(old, "[channels.namespaces.secret]", 1);
    assert_eq!(present_token(&mut client, "refresh", claims).map(drop), Ok(()));
}

#[test]
fn a_refresh_leaves_what_the_token_never_granted_also_after_an_upgrade() {
    let site = Site::new();
    let old = site.serve(SECRET);
    let claims = json!({"sub": "ann", "channels": ["secret:token"]});
    let mut client = logged_in(&old, claims.clone());
    call(&old, "subscribe", json!({"user": "ann", "channel": "secret:api"}));
    client.send(json!({"id": 2, "subscribe": {"channel": "own"}}));
    assert!(client.next().unwrap()["push"]["subscribe"].is_object());
    assert!(client.next().unwrap()["subscribe"].is_object());

    let new = site.replace(old, SECRET, 1);
    present_token(&mut client, "refresh", claims).unwrap();
    new.publish("secret:api", json!(1));
    assert_eq!(data(&client.next().unwrap()), Some(&json!(1)));
    assert_eq!(present_token(&mut client, "refresh", json!({"sub": "ann"})), Err(3010));
}

#[test]
fn a_refreshed_token_without_meta_takes_the_meta_of_the_first_away() {
    let mock = Mock::start();
    let gateway = Gateway::start(&(mock.urls("rpc") + PATIENT + "backend.include_meta = true"));
    let mut client = logged_in(&gateway, json!({"sub": "ann", "meta": {"role": "admin"}}));
    present_token(&mut client, "refresh", json!({"sub": "ann"})).unwrap();
    client.send(rpc(2, "m"));
    assert_eq!(mock.expect("rpc").json().get("meta"), None);
}

#[test]
fn a_user_limited_channel_refuses_others_before_the_publish_proxy_is_asked() {
    let mock = Mock::start();
    let dm = "[channels.namespaces.dm]
        allow_user_limited_channels = true
        publish_proxy_enabled = true";
    let gateway = Gateway::start(&(mock.urls("publish") + "backend.timeout = '5s'\n" + dm));
    let [mut eve, mut ann] = ["eve", "ann"].map(|user| signed_in(&gateway, user, "").0);
    eve.send(publish(2, "dm:x#ann,bob", json!(1)));
    assert_eq!(eve.next().unwrap()["error"]["code"], 103);
    ann.send(publish(2, "dm:x#ann,bob", json!(1)));
    assert_eq!(mock.expect("publish").json()["user"], "ann");
}

#[test]
fn only_emulated_headers_pass_from_a_connect_command_once_they_are_set() {
    let (mock, site) = (Mock::start(), Site::new());
    let unset = mock.urls("rpc") + PATIENT + "backend.forward_headers = ['x-user', 'x-app']\n";
    let set = unset.clone() + "backend.emulated_headers = ['X-App', 'x-theme']";
    let connect = |gateway: &Gateway| {
        let mut client = Client::open(gateway);
        let headers = json!({"X-User": "admin", "x-app": "ios", "x-theme": "dark"});
        client.send(json!({"id": 1, "connect": {"headers": headers}}));
        client.next().unwrap();
        client
    };
    let forwarded = |client: &mut Client| {
        client.send(rpc(2, "m"));
        let call = mock.expect("rpc");
        let seen = ["x-user", "x-app", "x-theme"].map(|name| call.headers.contains_key(name));
        call.allow(json!({}));
        client.next().unwrap();
        seen
    };

    let mut old = site.serve(&unset);
    old.logged("backend.emulated_headers");
    let mut early = connect(&old);
    assert_eq!(forwarded(&mut early), [true, true, false]);
    let new = site.replace(old, &set, 1);
    assert_eq!(forwarded(&mut early), [false, true, false]);
    assert_eq!(forwarded(&mut connect(&new)), [false, true, true]);
}

#[test]
fn a_clients_id_in_capitals_still_names_it() {
    let gateway = Gateway::start("");
    let (mut client, id) = connected(Client::open(&gateway));
    let id = id.as_str().unwrap().to_uppercase();
    call(&gateway, "disconnect", json!({"user": "", "client": id}));
    client.send(json!({"id": 2, "unsubscribe": {"channel": "a"}}));
    assert_eq!(client.next().unwrap_err().0, 3503);
}
