//! Blocks and revocations.

use super::*;

on_both_engines!(
    a_block_holds_on_every_node_and_through_a_restart,
    a_revocation_ends_only_what_its_token_has_allowed,
    an_invalidation_spares_newer_tokens_and_other_users,
);

fn a_block_holds_on_every_node_and_through_a_restart(engine: Engine) {
    let mut nodes = engine.start("");
    let mut eve = connect(nodes.a(), json!({"sub": "eve"}));
    call(nodes.b(), "block_user", json!({"user": "eve"}));
    call(nodes.b(), "block_user", json!({"user": 7, "expire_at": 4_000_000_000_u64}));
    assert_eq!(eve.rest().1.0, 3503);
    drop(eve);
    // A short `block_for` does not replace it.
    call(nodes.b(), "disconnect", json!({"user": "eve", "block_for": 3600}));
    assert_eq!(try_connect(nodes.a(), json!({"sub": "7"})).err(), Some(3503));
    nodes.restart();
    assert_eq!(try_connect(nodes.a(), json!({"sub": "7"})).err(), Some(3503));

    let first = call(nodes.a(), "blocks", json!({"limit": 1}));
    assert_eq!(first["blocks"], json!([{"user": "7", "expire_at": 4_000_000_000_u64}]));
    assert_eq!(
        call(nodes.b(), "blocks", json!({"cursor": first["cursor"]})),
        json!({"blocks": [{"user": "eve"}]})
    );
    call(nodes.b(), "unblock_user", json!({"user": "eve"}));
    crate::harness::eventually(|| try_connect(nodes.a(), json!({"sub": "eve"})).is_ok());
    assert_eq!(call(nodes.a(), "blocks", json!({}))["blocks"], first["blocks"]);
}

fn a_revocation_ends_only_what_its_token_has_allowed(engine: Engine) {
    let mut nodes = engine.start("");
    let stolen = json!({"sub": "ann", "device": "phone", "jti": "stolen"});
    let mut thief = connect(nodes.a(), stolen.clone());
    let mut ann = connect(nodes.a(), json!({"sub": "ann", "jti": "good"}));
    let request = json!({"channel": "$room", "token": token(&json!({"sub": "ann", "channel": "$room", "jti": 5}))});
    ask(&mut ann, "subscribe", request.clone()).unwrap();
    nodes.upgrade(2);

    call(nodes.b(), "revoke_token", json!({"uid": "stolen"}));
    assert_eq!(thief.rest().1.0, 3005);
    call(nodes.b(), "revoke_token", json!({"uid": 5, "user": "ann"}));
    assert_eq!(push(&mut ann)["unsubscribe"]["code"], 2501);
    assert_eq!(ask(&mut ann, "subscribe", request), Err(109));

    // The thief's attempt must not replace the real phone's connection.
    let mut phone = connect(nodes.a(), json!({"sub": "ann", "device": "phone"}));
    assert_eq!(try_connect(nodes.b(), stolen.clone()).err(), Some(109));
    assert_eq!(try_connect(nodes.b(), json!({"jti": "stolen"})).err(), Some(109));
    assert_eq!(subscribe(&mut phone, "news"), Ok(()));
    assert_eq!(ask(&mut phone, "refresh", json!({"token": token(&stolen)})), Err(3005));
}

fn an_invalidation_spares_newer_tokens_and_other_users(engine: Engine) {
    let nodes = engine.start("");
    let claims = [
        json!({"sub": "ann", "iat": 999}),
        json!({"sub": "ann"}),
        json!({"sub": "ann", "iat": 1000}),
        json!({"sub": "bob", "iat": 1}),
    ];
    let mut clients = claims.clone().map(|claims| connect(nodes.a(), claims));
    call(nodes.b(), "invalidate_user_tokens", json!({"user": "ann", "issued_before": 1000}));
    call(nodes.b(), "invalidate_user_tokens", json!({"user": "ann", "issued_before": 10}));
    assert_eq!([0, 1].map(|index| clients[index].rest().1.0), [3005; 2]);
    assert_eq!([2, 3].map(|index| subscribe(&mut clients[index], "news")), [Ok(()); 2]);
    assert_eq!(
        claims.map(|claims| try_connect(nodes.a(), claims).err()),
        [Some(109), Some(109), None, None]
    );
}

#[test]
fn a_request_that_would_keep_out_more_than_was_meant_is_refused() {
    let node = Gateway::start("");
    for (method, request) in [
        ("block_user", json!({})),
        ("block_user", json!({"user": "ann", "expire_at": 60})),
        ("block_user", json!({"user": "ann", "expireAt": 4_000_000_000_u64})),
        ("block_user", json!({"user": "ann", "channel": "room"})),
        ("revoke_token", json!({"jti": "a"})),
        ("invalidate_user_tokens", json!({"user": "ann", "issued_before": 1_790_000_000_000_u64})),
        ("blocks", json!({"cursor": "page 2"})),
    ] {
        assert_eq!(error_code(&node, method, request.clone()), 107, "{method} {request}");
    }
    connect(&node, json!({"sub": "ann", "jti": "a"}));
}

#[test]
fn the_memory_engine_keeps_its_blocks_and_revocations_through_crashes() {
    let home = tempfile::TempDir::new().unwrap();
    std::fs::write(home.path().join("denials"), include_str!("denials-1.txt")).unwrap();
    let start = || {
        let (command, _file) = crate::harness::command("");
        Gateway::launch_in::<1>(home.path(), command).0
    };
    call(&start(), "block_user", json!({"user": "carl"}));
    for _ in 0..2 {
        let node = start();
        for (claims, code) in [
            (json!({"sub": "mallory"}), Some(3503)),
            (json!({"sub": "carl"}), Some(3503)),
            (json!({"sub": "ann", "jti": "stolen"}), Some(109)),
            (json!({"sub": "eve", "iat": 499}), Some(109)),
            (json!({"sub": "eve", "iat": 500}), None),
            (json!({"sub": "ann"}), None),
            (json!({"sub": "bob"}), None),
        ] {
            assert_eq!(try_connect(&node, claims.clone()).err(), code, "{claims}");
        }
    }
}
