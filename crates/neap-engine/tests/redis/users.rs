//! The statuses, confirmations and denials that an earlier build has stored can still be read.

use std::fs;
use std::time::Duration;

use futures::executor::block_on;
use neap_engine::testing::Redis;
use neap_engine::{
    ChangeKind, Denial, Epoch, Held, Hold, PageQuery, Position, Standing, TokenFacts, TokenId,
};
use uuid::Uuid;

use crate::eventually;
use crate::layout::{load, sample};
use crate::node::Node;

const SAMPLE: &str = "users-1.rdb";

fn position() -> Position {
    Position { epoch: Epoch::from_letters(*b"SampleAb").unwrap(), offset: 7 }
}

#[test]
fn the_sample_of_statuses_and_denials_is_understood() {
    let mut redis = Redis::start("");
    load(&mut redis, SAMPLE);
    let Node { engine, runtime: _runtime, .. } = Node::start(redis.address());
    let standing = |user, jti, issued_at| {
        let token = TokenFacts { id: Some(TokenId::of(jti)), issued_at };
        block_on(engine.call(|it| it.users.standing(user, Some(token)))).unwrap()
    };
    let found = [("mallory", "a", 0), ("ann", "stolen", 0), ("eve", "a", 499), ("eve", "a", 500)];
    let expected = [Standing::Blocked, Standing::Revoked, Standing::Revoked, Standing::Good];
    assert_eq!(found.map(|(user, jti, issued_at)| standing(user, jti, issued_at)), expected);
    let blocks =
        block_on(engine.call(|it| it.users.blocked_users(PageQuery { limit: 9, cursor: None })));
    assert_eq!(&*blocks.unwrap().items[0].user, "mallory");
    let users = ["ann".into()];
    assert_eq!(
        block_on(engine.call(|it| it.status.statuses(&users))).unwrap().found[0].devices,
        ["phone"]
    );

    let changes = eventually(|| {
        Some(block_on(engine.call(|it| it.status.take_report())).ok()??.changes)
            .filter(|it| it.len() > 1)
    });
    let changes = Vec::from_iter(changes.iter().map(|it| (it.kind, &*it.name)));
    assert_eq!(
        changes[..2],
        [(ChangeKind::Online, "ann"), (ChangeKind::Undelivered(position()), "#bob")]
    );
}

#[test]
#[ignore = "it overwrites the sample"]
fn write_the_sample() {
    let redis = Redis::start("");
    let node = Node::start(redis.address());
    let (held, linger) = (Held::User("ann".into()), Duration::from_hours(1));
    node.engine.notify(move |it| {
        it.status.hold(Hold { held, client: Uuid::max(), device: "phone".into(), linger })
    });
    for denial in [
        Denial::User("mallory".into()),
        Denial::Token(TokenId::of("stolen")),
        Denial::TokensOf("eve".into(), 500),
    ] {
        block_on(node.engine.call(|it| it.users.deny(denial, None))).unwrap();
    }
    block_on(
        node.engine.call(|it| it.status.expect("#bob".into(), position(), Duration::from_secs(1))),
    )
    .unwrap();
    drop(node);
    redis.run("SAVE");
    fs::copy(redis.dump(), sample(SAMPLE)).unwrap();
}
