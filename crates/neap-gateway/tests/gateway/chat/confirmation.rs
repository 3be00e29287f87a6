//! Confirmed delivery.

use super::*;

on_both_engines!(
    a_pong_confirms_only_what_was_written_before_its_ping,
    a_recovered_publication_is_confirmed_and_one_that_was_skipped_is_not,
    a_pending_confirmation_outlasts_an_upgrade_and_a_restart,
);

/// Returns the publication's position.
pub(super) fn send(node: &Gateway, user: &str, key: &str) -> Value {
    call(
        node,
        "publish",
        json!({"channel": format!("#{user}"), "data": 1, "confirm": true, "idempotency_key": key}),
    )
}

fn outcome(nodes: &Nodes) -> Value {
    let event = nodes.event();
    json!([event["type"], event["user"], event["offset"]])
}

fn expect_ping(client: &mut Client) {
    assert_eq!(client.next().unwrap(), json!({}));
}

fn a_pong_confirms_only_what_was_written_before_its_ping(engine: Engine) {
    let nodes = engine.start("status.confirm_within = '3s'");
    let mut ann = connect(nodes.a(), json!({"sub": "ann"}));
    let position = send(nodes.b(), "ann", "first");
    assert_eq!(push(&mut ann)["pub"]["offset"], 1);
    expect_ping(&mut ann);
    send(nodes.b(), "ann", "");
    assert_eq!(push(&mut ann)["pub"]["offset"], 2);
    ann.send("{}");
    expect_ping(&mut ann);

    let event = nodes.event();
    assert_eq!([&event["type"], &event["channel"]], ["delivered", "#ann"]);
    assert_eq!(json!({"offset": event["offset"], "epoch": event["epoch"]}), position);
    assert_eq!(send(nodes.a(), "ann", "first"), position);
    assert_eq!(outcome(&nodes), json!(["undelivered", "ann", 2]));

    // Neither the late pong nor the repeated publication causes a second event.
    ann.send("{}");
    send(nodes.a(), "bob", "");
    assert_eq!(outcome(&nodes), json!(["undelivered", "bob", 1]));
}

fn a_recovered_publication_is_confirmed_and_one_that_was_skipped_is_not(engine: Engine) {
    let nodes = engine.start("status.confirm_within = '3s'");
    let first = send(nodes.b(), "ann", "");
    send(nodes.b(), "ann", "");
    let (mut ann, since) =
        (Client::open(nodes.a()), json!({"recover": true, "epoch": first["epoch"], "offset": 1}));
    ask(
        &mut ann,
        "connect",
        json!({"token": token(&json!({"sub": "ann"})), "subs": {"#ann": since}}),
    )
    .unwrap();
    expect_ping(&mut ann);
    ann.send("{}");
    assert_eq!(outcome(&nodes), json!(["delivered", "ann", 2]));
    assert_eq!(outcome(&nodes), json!(["undelivered", "ann", 1]));
}

fn a_pending_confirmation_outlasts_an_upgrade_and_a_restart(engine: Engine) {
    let mut nodes = engine.start("status.confirm_within = '1h'\nclients.pong_timeout = '1h'");
    let mut ann = connect(nodes.a(), json!({"sub": "ann"}));
    let epoch = send(nodes.a(), "ann", "")["epoch"].take();
    push(&mut ann);
    expect_ping(&mut ann);
    nodes.upgrade(1);
    ann.send("{}");
    assert_eq!(outcome(&nodes), json!(["delivered", "ann", 1]));

    drop(ann);
    send(nodes.a(), "ann", "");
    nodes.restart();
    let (mut ann, since) =
        (Client::open(nodes.a()), json!({"recover": true, "epoch": epoch, "offset": 1}));
    ask(
        &mut ann,
        "connect",
        json!({"token": token(&json!({"sub": "ann"})), "subs": {"#ann": since}}),
    )
    .unwrap();
    expect_ping(&mut ann);
    ann.send("{}");
    assert_eq!(outcome(&nodes), json!(["delivered", "ann", 2]));
}

#[test]
fn a_one_way_client_never_confirms() {
    let nodes = Engine::memory()
        .start("status.confirm_within = '1s'\nclients.transports = ['uni_websocket']");
    let url = format!("ws://{}/connection/uni_websocket", nodes.a().address);
    let (mut socket, _) = tungstenite::client(url, crate::peer::dial(nodes.a().address)).unwrap();
    socket.send(json!({"token": token(&json!({"sub": "ann"}))}).to_string().into()).unwrap();
    socket.read().unwrap();
    send(nodes.a(), "ann", "");
    // Reading answers every ping frame.
    std::thread::spawn(move || while socket.read().is_ok() {});
    assert_eq!(outcome(&nodes), json!(["undelivered", "ann", 1]));
}

#[test]
fn a_publication_that_cannot_be_confirmed_is_refused() {
    let nodes = Engine::memory().start("");
    for request in [
        json!({"channel": "news", "data": 1, "confirm": true}),
        json!({"channel": "#ann", "data": 1, "confirm": true, "skip_history": true}),
        json!({"channel": "#ann", "data": 1, "confirm": true, "version": 1}),
        json!({"channel": "#ann", "data": 1, "exclude_client": "ann"}),
    ] {
        assert_eq!(error_code(nodes.a(), "publish", request.clone()), 107, "{request}");
    }
    assert_eq!(call(nodes.a(), "history", json!({"channel": "#ann"}))["offset"], 0);
}
