//! Passwords, ACL users and TLS.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use neap_engine::testing::Cluster;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::json;
use tempfile::TempDir;

use super::audit::Audit;
use super::server::{Port, Redis, engine_at};
use super::{ROOMS, call, member, present};
use crate::harness::{Gateway, Process, command, eventually};

const PASSWORD: &str = "hunter2";

/// All that a node needs. With `backend.events_stream`, also `+xadd` and that key.
const RULES: &str = "~neap:* &neap:* +script|load +evalsha +subscribe +unsubscribe +publish \
    +pubsub|numsub +info +time +get +set +del +exists +pexpire +hget +hmget +hgetall +hset +hdel \
    +hexists +hincrby +hlen +hscan +hrandfield +rpush +lpop +lindex +llen +lrange +lrem +ltrim \
    +zadd +zrem +zscore +zrangebyscore";

/// What a Cluster needs besides.
const CLUSTER_RULES: &str =
    "+cluster|nodes +asking +client|reply +ssubscribe +sunsubscribe +spublish +pubsub|shardnumsub";

/// The log of a start that fails.
#[track_caller]
fn refusal(settings: &str) -> String {
    let (mut command, _file) = command(&format!("log_level = 'trace'\n{settings}"));
    let mut process = Process(command.arg("serve").stderr(Stdio::piped()).spawn().unwrap());
    let lines = BufReader::new(process.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let lines = lines.inspect(|line| assert!(!line.contains("Ctrl-C"), "it started: {settings}"));
    let log = lines.collect::<Vec<_>>().join("\n");
    assert_eq!(process.exit_code(), Some(1), "{log}");
    assert!(!log.contains(PASSWORD), "{log}");
    log
}

#[test]
fn the_manual_lists_the_same_rules() {
    let manual = include_str!("../../../../../docs/deploying.md");
    assert!(manual.contains(RULES) && manual.contains(CLUSTER_RULES));
}

fn assert_delivers(node: &Gateway) {
    let mut audit = Audit::default();
    audit.subscribe(node);
    audit.publish(node);
    audit.expect_delivery();
}

#[test]
fn a_password_is_used_and_never_shown() {
    let mut redis = Redis::start("");
    redis.run(&format!("CONFIG SET requirepass {PASSWORD}"));
    let address = redis.address();
    assert!(refusal(&engine_at(address)).to_lowercase().contains("auth"));
    let wrong = refusal(&engine_at(format!(":{PASSWORD}x@{address}")));
    assert!(wrong.to_lowercase().contains("password"), "{wrong}");

    let settings = engine_at(format!(":{PASSWORD}@{address}"));
    let mut node = Gateway::start(&format!("{settings}log_level = 'trace'"));
    assert_delivers(&node);
    redis.kill();
    let mut line = String::new();
    while !line.contains("cannot use Redis") {
        line = node.logged("");
        assert!(!line.contains(PASSWORD), "{line}");
    }
    assert!(refusal(&settings).contains(&address.to_string()));
}

#[test]
fn check_shows_no_password_even_of_a_malformed_url() {
    let sentinel = |url| format!("engine.sentinel = {{ master = 'm', addresses = ['{url}'] }}");
    for (settings, is_valid) in [
        (engine_at("ann:hunter2@127.0.0.1:1"), true),
        (engine_at("127.0.0.1:1") + &sentinel("redis://:hunter2@127.0.0.1:1"), true),
        (engine_at("ann:hunter2@127.0.0.1:port"), false),
        (engine_at("ann:hunter2@127.0.0.1:1/database"), false),
        (engine_at("127.0.0.1:1") + &sentinel("http://:hunter2@127.0.0.1:1"), false),
    ] {
        let (mut command, _file) = command(&settings);
        let output = command.arg("check").output().unwrap();
        assert_eq!(output.status.success(), is_valid, "{settings}: {output:?}");
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(text.contains("engine") && !text.contains(PASSWORD), "{text}");
    }
}

#[test]
fn an_acl_user_needs_exactly_the_listed_rules_and_a_missing_one_fails_the_start() {
    let redis = Redis::start("");
    let engine = engine_at(format!("gateway:{PASSWORD}@{}", redis.address()));
    let settings = format!("{engine}backend.events_stream = 'events'\n{ROOMS}");
    let rules: Vec<_> = RULES.split(' ').chain(["+xadd", "~events"]).collect();
    let allow_all_but = |missing: &str| {
        let rules: Vec<_> = rules.iter().copied().filter(|rule| *rule != missing).collect();
        redis.run(&format!("ACL SETUSER gateway reset on >{PASSWORD} {}", rules.join(" ")));
    };
    for rule in &rules {
        allow_all_but(rule);
        let log = refusal(&settings).to_lowercase();
        let named = match rule.split_at(1) {
            ("+", command) => command,
            ("~", _) => "key",
            _ => "channel",
        };
        assert!(log.contains(named), "without {rule}: {log}");
    }

    allow_all_but("");
    redis.run("ACL LOG RESET");
    let node = Gateway::start(&settings);
    assert_delivers(&node);
    let (client, id) = member(&node, "ann", "room:1");
    assert_eq!(present(&node, "room:1").unwrap(), [id]);
    call(&node, "disconnect", json!({"user": "ann", "block_for": 1}));
    drop(client);
    eventually(|| present(&node, "room:1").unwrap().is_empty() && redis.events().len() == 4);
    assert_eq!(redis.ask::<Vec<redis::Value>>("ACL LOG"), []);
}

#[test]
fn a_cluster_needs_the_further_rules_on_every_master() {
    let cluster = Cluster::start(2, false, "cluster-node-timeout 30000");
    let engine = engine_at(format!("gateway:{PASSWORD}@{}", cluster.address()));
    let settings = format!("{engine}backend.events_stream = 'events'\n{ROOMS}");
    let allow = format!("ACL SETUSER gateway on >{PASSWORD} {RULES} {CLUSTER_RULES} +xadd ~events");
    cluster.nodes.iter().for_each(|master| master.run(&allow));
    for command in CLUSTER_RULES.split(' ').map(|rule| &rule[1..]) {
        cluster.nodes[1].run(&format!("ACL SETUSER gateway -{command}"));
        assert_plain(&settings, command);
        cluster.nodes[1].run(&allow);
    }

    cluster.nodes[1].run("ACL LOG RESET");
    let node = Gateway::start(&settings);
    assert_delivers(&node);
    let (client, id) = member(&node, "ann", "room:1");
    assert_eq!(present(&node, "room:1").unwrap(), [id]);
    call(&node, "disconnect", json!({"user": "ann", "block_for": 1}));
    drop(client);
    let events = || cluster.nodes[cluster.owner(cluster.slot("events"))].ask::<u32>("XLEN events");
    eventually(|| present(&node, "room:1").unwrap().is_empty() && events() == 4);
    for master in &cluster.nodes {
        assert_eq!(master.ask::<Vec<redis::Value>>("ACL LOG"), []);
    }
}

#[test]
fn a_command_that_the_server_lacks_is_named_at_the_start() {
    let redis = Redis::start("rename-command HRANDFIELD ''");
    assert_plain(&engine_at(redis.address()), "lacks the command hrandfield");
}

#[test]
fn a_list_of_urls_may_name_any_nodes_of_a_cluster() {
    let (cluster, nobody) =
        (Cluster::start(1, true, "cluster-node-timeout 30000"), Port::reserve());
    let listing = |last| {
        format!("engine.kind = 'redis'\nengine.url = ['redis://{}', '{last}']\n", nobody.address)
    };
    let replica = cluster.nodes[1].address();
    assert_delivers(&Gateway::start(&listing(replica)));
    let lone = Redis::start("");
    assert_plain(&listing(lone.address()), "is no Cluster");
}

#[test]
fn tls_checks_the_server_and_presents_the_nodes_certificate() {
    let home = TempDir::new().unwrap();
    let write = |name: &str, pem: String| {
        fs::write(home.path().join(name), pem).unwrap();
        format!("{:?}", home.path().join(name))
    };
    let [authority, stranger] = ["authority", "stranger"].map(|name| {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, name);
        CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    });
    let pair = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&pair, &authority);
    let (ca, other_ca) = (write("ca", authority.pem()), write("other", stranger.pem()));
    let (cert, key) = (write("cert", leaf.unwrap().pem()), write("key", pair.serialize_pem()));
    let port = Port::reserve();
    let _redis = Redis::start(&format!(
        "tls-port {}\ntls-cert-file {cert}\ntls-key-file {key}\ntls-ca-cert-file {ca}",
        port.address.port()
    ));

    let engine = engine_at(port.address).replace("redis://", "rediss://");
    let trusting = |ca| format!("{engine}engine.tls = {{ ca = {ca}, cert = {cert}, key = {key} }}");
    assert_delivers(&Gateway::start(&trusting(&ca)));
    assert_plain(&trusting(&other_ca), "certificate");
    assert_plain(&format!("{engine}engine.tls.ca = {ca}"), "");
}

#[test]
fn a_self_signed_certificate_works_or_is_refused_with_the_remedy() {
    for (name, is_ca, remedy) in [
        ("127.0.0.1", IsCa::ExplicitNoCa, None),
        // `openssl req -x509` makes this kind.
        ("127.0.0.1", IsCa::Ca(BasicConstraints::Unconstrained), Some("CA:FALSE")),
        ("other.test", IsCa::NoCa, Some("subjectAltName")),
    ] {
        let (home, pair) = (TempDir::new().unwrap(), KeyPair::generate().unwrap());
        let mut params = CertificateParams::new([name.into()]).unwrap();
        params.is_ca = is_ca;
        let pem = params.self_signed(&pair).unwrap().pem();
        let [cert, key, ca] = ["cert", "key", "ca"].map(|name| home.path().join(name));
        fs::write(&cert, &pem).unwrap();
        fs::write(&key, pair.serialize_pem()).unwrap();
        fs::write(&ca, format!("\u{feff}{pem}")).unwrap();
        let port = Port::reserve();
        let _redis = Redis::start(&format!(
            "tls-port {}\ntls-cert-file {cert:?}\ntls-key-file {key:?}\ntls-auth-clients no",
            port.address.port()
        ));
        let engine = engine_at(port.address).replace("redis://", "rediss://");
        let trusting = |ca| format!("{engine}engine.tls.ca = {ca:?}");
        assert_plain(&trusting(&key), "has no certificate");
        match remedy {
            Some(remedy) => assert_plain(&trusting(&ca), remedy),
            None => assert_delivers(&Gateway::start(&trusting(&ca))),
        }
    }
}

/// The start fails with a line that holds `expected`, and no name of a Rust type or variant.
#[track_caller]
fn assert_plain(settings: &str, expected: &str) {
    let log = refusal(settings);
    let line = log.lines().last().unwrap();
    let names = ["Other", "Name(", "Unknown", "Required", "Failed", "Config", "Error", "Index"];
    assert!(line.contains(expected) && !names.iter().any(|name| line.contains(name)), "{line}");
}

#[test]
fn a_refusal_by_redis_or_its_client_is_a_plain_sentence() {
    let redis = Redis::start("");
    let (address, sentinel) = (redis.address(), Redis::sentinel(&redis));
    assert_plain(&engine_at(format!("nobody:x@{address}")), "password");
    assert_plain(&engine_at(format!("{address}/db")), "database");
    assert_plain(&engine_at(format!("{address}#insecure")).replace("s:/", "ss:/"), "engine.tls.ca");
    let unknown = format!("{{ master = 'other', addresses = ['{}'] }}", sentinel.address());
    assert_plain(&format!("{}engine.sentinel = {unknown}", engine_at(address)), "No such master");
}

#[test]
fn a_sentinel_user_that_may_not_subscribe_follows_the_master_by_polling() {
    let (old, new) = (Redis::start(""), Redis::start(""));
    let sentinel = Redis::sentinel(&old);
    sentinel.run(&format!(
        "ACL SETUSER gateway on >{PASSWORD} -@all +hello +sentinel|master \
         +sentinel|get-master-addr-by-name"
    ));
    let node = Gateway::start(&format!(
        "{}engine.sentinel = {{ master = 'main', addresses = ['gateway:{PASSWORD}@{}'] }}",
        engine_at(old.address()),
        sentinel.address()
    ));
    assert_delivers(&node);

    sentinel.run("SENTINEL REMOVE main");
    sentinel.run(&format!("SENTINEL MONITOR main 127.0.0.1 {} 1", new.address().port()));
    eventually(|| new.ask::<usize>("DBSIZE") > 0);
}
