//! `import`, which reads a configuration of Centrifugo.

use std::process::Command;

use serde_json::{Value, json};

/// Runs `words` and the file's path. Returns the exit code, standard output and standard error.
///
/// A variable named `.env` also becomes that file.
fn run(
    words: &[&str],
    name: &str,
    text: &str,
    variables: &[(&str, &str)],
) -> (i32, String, String) {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join(name), text).unwrap();
    let dotenv = variables.iter().find(|(name, _)| *name == ".env");
    dotenv.inspect(|(name, text)| std::fs::write(home.path().join(name), text).unwrap());
    let mut command = Command::new(env!("CARGO_BIN_EXE_neap-gateway"));
    command.env_clear().envs(variables.iter().copied()).args(words).arg(home.path().join(name));
    let output = command.current_dir(&home).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

/// The imported settings, which `check` accepts.
fn imported(config: &Value, variables: &[(&str, &str)]) -> Value {
    let (code, text, errors) = run(&["import"], "config.json", &config.to_string(), variables);
    assert_eq!(code, 0, "{errors}");
    let (code, _, errors) = run(&["check", "--config"], "neap.toml", &text, &[]);
    assert_eq!(code, 0, "{errors}{text}");
    toml::from_str(&text).unwrap()
}

fn typical() -> Value {
    let key = rcgen::KeyPair::generate().unwrap().public_key_pem();
    let statuses = json!([{"status_code": 401, "to_disconnect": {"code": 4501, "reason": "no"}}]);
    json!({
        "http_api": {"key": "api key"},
        "client": {
            "allowed_origins": ["https://app.test"],
            "token": {"hmac_secret_key": "secret", "ecdsa_public_key": key},
            "proxy": {"connect": {
                "enabled": true, "endpoint": "http://app/connect", "http_headers": ["Cookie"],
                "http": {"status_to_code_transforms": statuses},
            }},
        },
        "channel": {"namespaces": [{
            "name": "chat", "history_size": 10, "history_ttl": "300s", "channel_regex": r"^[\w.]+$",
            "subscribe_proxy_enabled": true, "subscribe_proxy_name": "rooms",
        }]},
        "rpc": {"without_namespace": {"proxy_enabled": true, "proxy_name": "rooms"}},
        "proxies": [{"name": "rooms", "endpoint": "http://rooms/", "timeout": "3s", "http_headers": ["cookie"]}],
        "engine": {"type": "redis", "redis": {"address": "redis:6379", "password": "p@ss%41", "db": 2}},
        "sse": {"enabled": true},
        "uni_sse": {"enabled": false, "handler_prefix": "/x"},
    })
}

#[test]
fn a_configuration_keeps_its_meaning_and_its_defaults() {
    let variables = [
        ("CENTRIFUGO_HTTP_SERVER_PORT", "8100"),
        ("CENTRIFUGO_CHANNEL_NAMESPACES_CHAT_PRESENCE", "1"),
    ];
    let settings = imported(&typical(), &variables);
    for (pointer, expected) in [
        ("/listeners", json!([{"address": "0.0.0.0:8100", "api": true}])),
        ("/clients/transports", json!(["websocket", "sse"])),
        ("/clients/personal_channel", json!(false)),
        ("/auth/allow_anonymous", json!(false)),
        ("/engine/url", json!(["redis://:p%40ss%2541@redis:6379/2"])),
        (
            "/channels/default",
            json!({"history_size": 0, "history_ttl": "0s", "force_recovery": false}),
        ),
        ("/channels/namespaces/chat/presence", json!(true)),
        ("/channels/namespaces/chat/channel_regex", json!("^[[[:word:]].]+$")),
        ("/channels/namespaces/chat/subscribe_proxy_url", json!("http://rooms/")),
        ("/backend/rpc_prefixes", json!({"": "http://rooms/"})),
        ("/backend/emulated_headers", json!([])),
        ("/backend/timeout", json!("3s")),
        ("/backend/on_status/0/calls", json!(["connect"])),
    ] {
        assert_eq!(settings.pointer(pointer), Some(&expected), "{pointer}");
    }
}

#[test]
fn an_internal_port_keeps_the_api_off_the_clients_and_insecure_opens_the_channels() {
    let config = json!({"http_server": {"internal_port": "9100"}, "http_api": {"key": "k"}, "client": {"insecure": true}, "websocket": {"handler_prefix": "/chat/connection/websocket"}});
    let settings = imported(&config, &[("CENTRIFUGO_PROMETHEUS_ENABLED", "true")]);
    assert_eq!(settings["clients"]["path_prefix"], "/chat");
    assert_eq!(settings["listeners"][0]["api"], false);
    assert_eq!(settings["api"]["address"], "0.0.0.0:9100");
    assert_eq!(settings["auth"]["allow_anonymous"], true);
    assert_eq!(settings["channels"]["default"]["allow_publish_for_anonymous"], true);
}

#[test]
fn every_format_gives_the_same_settings_and_check_points_to_import() {
    let config = typical();
    let json = serde_json::to_string_pretty(&config).unwrap();
    let expected = run(&["import"], "a.json", &json, &[]);
    assert_eq!(expected.0, 0, "{expected:?}");
    for (name, text) in [
        (
            "a.JSON",
            format!("\u{feff}{}", json.replace('\n', "\r\n").replace("http_api", "HTTP_API")),
        ),
        ("a.yml", serde_norway::to_string(&config).unwrap()),
        ("a.toml", toml::to_string(&config).unwrap()),
    ] {
        assert_eq!(run(&["import"], name, &text, &[]), expected, "{name}");
        let (code, _, errors) = run(&["check", "--config"], name, &text, &[]);
        assert!(code == 2 && errors.contains("neap-gateway import"), "{errors}");
    }
}

#[test]
fn all_that_cannot_be_carried_is_listed_and_nothing_is_printed() {
    let mut config = typical();
    config["client"]["token"]["audience_regex"] = "hidden".into();
    config["channel"]["private_prefix"] = "!".into();
    config["channel"]["namespaces"][0]["history_size"] = "hidden".into();
    config["proxies"][0]["http_headers"] = json!([]);
    config["client"]["allowed_origins"] = json!(["https://{a,b}.test"]);
    config["http_server"] = json!({"internal_port": 9000});
    config["uni_sse"]["enabled"] = true.into();
    let variables = [
        ("CENTRIFUGO_CLIENT_NO_SUCH_LIMIT", "1"),
        ("CENTRIFUGO_SERVICE_HOST", "a"),
        ("CENTRIFUGO_HTTP_SERVER_TLS_AUTOCERT_ENABLED", "true"),
        (".env", "# CENTRIFUGO_A=1\nexport CENTRIFUGO_CLIENT_TOKEN_ISSUER=hidden"),
    ];
    let (code, text, errors) = run(&["import"], "a.json", &config.to_string(), &variables);
    let mut keys = Vec::from_iter(
        errors.lines().filter_map(|line| Some(line.strip_prefix("  ")?.split_once(':')?.0)),
    );
    keys.sort_unstable();
    let expected = [
        "CENTRIFUGO_CLIENT_NO_SUCH_LIMIT",
        "CENTRIFUGO_CLIENT_TOKEN_ISSUER",
        "channel.namespaces.chat.history_size",
        "channel.private_prefix",
        "client.allowed_origins",
        "client.token.audience_regex",
        "http_server.internal_port",
        "http_server.tls_autocert",
        "proxies.rooms.http_headers",
        "uni_sse.handler_prefix",
    ];
    assert_eq!((code, &*text, &*keys), (1, "", &expected[..]), "{errors}");
    assert!(!errors.contains("hidden"), "{errors}");
}

#[test]
fn one_transport_does_not_widen_what_another_allows() {
    let mut config = typical();
    config["uni_websocket"] = json!({"enabled": true, "compression": true});
    let clients = &imported(&config, &[])["clients"];
    assert_eq!(clients["transports"], json!(["websocket", "sse", "uni_websocket"]));
    assert_eq!(clients["compression"], false);

    config["websocket"] = json!({"message_size_limit": 10_000_000});
    let (code, _, errors) = run(&["import"], "a.json", &config.to_string(), &[]);
    let keys = ["uni_websocket.message_size_limit", "sse.max_request_body_size"];
    assert!(code == 1 && keys.iter().all(|key| errors.contains(key)), "{errors}");
}

#[test]
fn a_consumer_becomes_a_queue_with_an_entry_for_each_topic() {
    let mut config = typical();
    let streams = json!({"address": "redis:6379", "db": 2, "streams": ["a", "b"], "consumer_group": "g", "num_workers": 8});
    config["consumers"] = json!([
        {"name": "jobs", "enabled": true, "type": "redis_stream", "redis_stream": streams, "kafka": {"max_poll_records": 100}},
        {"name": "off", "type": "aws_sqs"},
    ]);
    let settings = imported(&config, &[("CENTRIFUGO_CONSUMERS_JOBS_REDIS_STREAM_PASSWORD", "pw")]);
    assert_eq!(
        settings["queues"],
        json!({"jobs": {"kind": "redis", "url": "redis://redis:6379/2", "password": "pw"}})
    );
    assert_eq!(
        settings["consumers"],
        json!([{"from": "jobs:a", "group": "g"}, {"from": "jobs:b", "group": "g"}])
    );

    config["consumers"][1]["enabled"] = true.into();
    config["consumers"][0]["redis_stream"]["publication_data_mode"] = json!({"enabled": true});
    let (code, _, errors) = run(&["import"], "a.json", &config.to_string(), &[]);
    assert!(
        code == 1 && errors.contains("consumers.off:") && errors.contains("publication_data_mode"),
        "{errors}"
    );
}

#[cfg(all(feature = "kafka", feature = "postgres"))]
#[test]
fn kafkas_and_postgresqls_consumers_keep_their_credentials() {
    let mut config = typical();
    let kafka = json!({
        "brokers": ["a:9092", "b:9092"], "topics": ["t"], "consumer_group": "g", "tls": {"enabled": true},
        "sasl_mechanism": "scram-sha-512", "sasl_user": "u", "sasl_password": "pw",
    });
    let outbox = json!({"dsn": "postgres://u:pw@db/app", "outbox_table_name": "outbox", "partition_notification_channel": "c"});
    config["consumers"] = json!([
        {"name": "k", "enabled": true, "type": "kafka", "kafka": kafka},
        {"name": "p", "enabled": true, "type": "postgresql", "postgresql": outbox},
    ]);
    let settings = imported(&config, &[]);
    let expected = json!({
        "k": {"kind": "kafka", "url": "a:9092,b:9092", "sasl_mechanism": "scram-sha-512", "username": "u", "password": "pw", "tls": {}},
        "p": {"kind": "postgres", "url": "postgres://u:pw@db/app"},
    });
    assert_eq!(settings["queues"], expected);
    assert_eq!(
        settings["consumers"],
        json!([{"from": "k:t", "group": "g"}, {"from": "p:outbox", "listen": "c"}])
    );
}
