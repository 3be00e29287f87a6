//! API connections in an upgrade.

use super::Site;
use crate::api_connections::{Caller, publication};
use crate::harness::eventually;
use crate::metrics::scrape;
use crate::peer::dial;
use crate::signing::{log_in, signed_in};
use crate::transports::{certify, secure};

#[test]
fn kept_alive_connections_move_and_only_clients_are_counted() {
    let (site, settings) = (Site::new(), "[[listeners]]\napi = true");
    let mut gateway = site.serve(settings);
    let mut callers = [gateway.api, gateway.address].map(Caller::open);
    let request = publication();
    let (start, rest) = request.split_at(20);
    for round in 0..2 {
        assert_eq!(callers.each_mut().map(Caller::publish), [4 * round + 1, 4 * round + 2]);
        callers[0].send(start);
        // The one on the client listener counts among that listener's connections.
        gateway = site.replace(gateway, settings, 1);
        assert_eq!(callers[0].ask(rest).json()["result"]["offset"], 4 * round + 3);
        assert_eq!(callers[1].publish(), 4 * round + 4);
    }
}

#[test]
fn a_moved_caller_that_becomes_a_client_is_its_devices_newest_connection() {
    let (site, settings) = (Site::new(), "[[listeners]]\napi = true");
    let old = site.serve(settings);
    let mut proxy = Caller::open(old.address);
    proxy.publish();
    let (mut earlier, _) = signed_in(&old, "ann", "phone");
    let new = site.replace(old, settings, 2);
    let _newest = site.replace(new, settings, 2);

    let mut later = proxy.into_websocket();
    log_in(&mut later, "ann", "phone").unwrap();
    assert_eq!(earlier.rest().1.0, 3504);
}

#[test]
fn only_a_moved_connection_that_has_shown_the_key_outlasts_the_login_timeout() {
    let settings = |time| format!("clients.login_timeout = '{time}'\n[[listeners]]\napi = true");
    let site = Site::new();
    let old = site.serve(&settings("10m"));
    let [mut silent, mut backend] = [old.address; 2].map(Caller::open);
    assert_eq!(backend.publish(), 1);
    eventually(|| scrape(&old)["connections"] == 2.0);
    let new = site.replace(old, &settings("200ms"), 2);

    assert!(silent.has_ended());
    // A whole timeout passes once more.
    assert!(Caller::open(new.address).has_ended());
    assert_eq!(backend.publish(), 2);
}

#[test]
fn a_call_on_a_connection_that_cannot_move_is_passed_on() {
    let home = tempfile::tempdir().unwrap();
    let (tls, trusted) = certify(home.path(), "a");
    let (site, settings) =
        (Site::new(), format!("drain.stop = '1m'\ndrain.deadline = '10m'\napi.{tls}"));
    let mut old = site.serve(&settings);
    let mut caller = Caller::over(secure(dial(old.api), &trusted));
    assert_eq!(caller.publish(), 1);
    let request = publication();
    let (start, rest) = request.split_at(request.len() - 1);
    caller.send(start);
    // This one has not even begun its TLS handshake.
    let mut late = Caller::over(secure(dial(old.api), &trusted));
    assert_eq!(Caller::over(secure(dial(old.api), &trusted)).publish(), 2);

    let new = site.serve(&settings);
    old.logged("handed over");
    for (offset, answer) in [(3, caller.ask(rest)), (4, late.ask(&request))] {
        assert_eq!((&answer.json()["result"]["offset"], answer.closes), (&offset.into(), true));
    }
    assert!(old.report().starts_with("handed over 0 connections"));
    assert_eq!(Caller::over(secure(dial(new.api), &trusted)).publish(), 5);
}
