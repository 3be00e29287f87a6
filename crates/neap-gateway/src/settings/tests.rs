use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

impl Settings {
    /// The settings of `--dev` under this file.
    pub(crate) fn for_test(file: &str) -> Self {
        let table = load::parse(file, Path::new("neap.toml")).unwrap();
        Self::layer(table, [], true, &crate::model::Call::ALL).unwrap()
    }
}

fn load(file: &str, variables: &[(&str, &str)], dev: bool) -> Result<Settings, String> {
    let environment = variables.iter().map(|(name, value)| (name.into(), value.into()));
    load::parse(file, Path::new("neap.toml"))
        .and_then(|table| Settings::layer(table, environment, dev, &[]))
        .map_err(|error| error.to_string())
}

#[test]
fn the_environment_beats_the_file_which_beats_dev() {
    let file = "threads = 3\n[[listeners]]\n[[listeners]]\n[drain]\nrate = 5\nannounce = '1s'";
    let variables = [
        ("NEAP_DRAIN__RATE", "2000"),
        ("NEAP_API__KEY", "012345"),
        ("NEAP_LOG_FORMAT", "json"),
        ("NEAP_LISTENERS__1__ADDRESS", "127.0.0.1:1"),
        ("NEAP_CLIENTS__ALLOWED_ORIGINS", r#"["https://a.example"]"#),
        ("NEAP_CHANNELS__NAMESPACES__CHAT__ALLOW_PUBLISH_FOR_CLIENT", "true"),
        ("NEAP_SERVICE_PORT", "8000"),
    ];
    let settings = load(file, &variables, true).unwrap();
    assert_eq!((settings.threads, settings.drain.rate), (3, 2000));
    assert_eq!(settings.drain.announce, Duration::from_secs(1));
    assert_eq!((&*settings.api.key.expose(), settings.log_format), ("012345", LogFormat::Json));
    let addresses: Vec<_> = settings.listeners.iter().map(|it| it.address.to_string()).collect();
    assert_eq!(addresses, ["127.0.0.1:8000", "127.0.0.1:1"]);
    assert_eq!(settings.clients.allowed_origins, ["https://a.example"]);
    assert!(settings.channels.namespaces["chat"].allow_publish_for_client);
}

/// The TOML blocks of a page.
fn examples(page: &str) -> Vec<&str> {
    page.split("```").filter_map(|block| block.strip_prefix("toml")).collect()
}

#[test]
fn the_manual_lists_every_key_with_its_default() {
    let listed = examples(include_str!("../../../../docs/settings.md")).concat();
    let defaults = toml::Table::try_from(Settings::default()).unwrap();
    assert_eq!(listed.parse::<toml::Table>().unwrap(), defaults);

    // A key without a default is a comment there. The error for an unknown key lists them all.
    let complete = listed.replace("\n# ", "\n");
    // Events go to only one of a URL, a stream and a queue.
    load(&complete.replace("\nevents_", "\n#"), &[], false).unwrap();
    let complete: toml::Value = complete.parse::<toml::Table>().unwrap().into();
    for header in ["", "[[listeners]]", "[api]", "[auth]", "[clients]", "[engine]", "[backend]"] {
        let name = header.trim_matches(['[', ']']);
        let table = complete.get(name).unwrap_or(&complete);
        let table = table.get(0).unwrap_or(table);
        let error = load(&format!("{header}\nx = 1"), &[], true).unwrap_err();
        let keys: Vec<_> = error.split('`').skip(3).step_by(2).collect();
        assert!(keys.len() > 1 && keys.iter().all(|key| table.get(key).is_some()), "{error}");
    }
}

#[cfg(feature = "queues")]
#[test]
fn each_queue_in_the_manual_fits_its_first_example() {
    let examples = examples(include_str!("../../../../docs/queues.md"));
    let (common, queues) = examples.split_first().unwrap();
    let kinds = queues
        .iter()
        .map(|it| load(&format!("{common}{it}"), &[], true).unwrap().queues["mq"].kind);
    assert_eq!(Vec::from_iter(kinds), neap_queues::Kind::ALL);
}

#[test]
fn the_guide_to_migrating_restores_the_defaults_of_centrifugo() {
    let file = examples(include_str!("../../../../docs/migrating.md"))[0];
    let secrets = [("NEAP_API__KEY", "k"), ("NEAP_AUTH__HMAC_SECRET", "s")];
    let settings = load(file, &secrets, false).unwrap();
    assert_eq!(settings.warnings(), [""; 0]);
    let defaults = toml::Table::try_from(Namespace::default()).unwrap();
    for (table, namespace) in settings.channels.tables() {
        for (option, value) in toml::Table::try_from(namespace).unwrap() {
            let none = toml::Value::Array(Vec::new());
            let is_off =
                [false.into(), 0.into(), "0s".into(), "stream".into(), none].contains(&value);
            // These have no other value in Centrifugo.
            let is_fixed = ["echo", "join_leave_by", "vacated_after"].contains(&&*option)
                && value == defaults[&option];
            assert!(is_off || is_fixed, "{table}.{option} is {value}");
        }
    }
    let Settings { clients, backend, drain, .. } = settings;
    assert_eq!(clients.personal_channel.of("ann"), None);
    assert_eq!((clients.max_command_rate, clients.max_connect_rate), (0, 0));
    assert_eq!(
        (clients.max_message.0, clients.max_queue.0, clients.max_channels),
        (65_536, 1 << 20, 128)
    );
    let times =
        [clients.ping_interval, clients.pong_timeout, clients.login_timeout, backend.timeout];
    assert_eq!(times.map(|time| time.as_secs()), [25, 8, 10, 1]);
    assert_eq!((drain.announce.as_secs(), drain.rate, drain.deadline.as_secs()), (0, 0, 30));
}

#[test]
fn a_file_saved_on_windows_means_the_same() {
    let clean = "threads = 2\n\n[clients]\nmax_queue = \"1500KiB\"\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let effective = Settings::for_test(&windows).to_string();
    assert_eq!(effective, Settings::for_test(clean).to_string());
    assert!(effective.contains("max_queue = \"1500KiB\""), "{effective}");
}

#[test]
fn a_pasted_no_break_space_is_named() {
    let error = load("node = 'a\u{a0}b'\nthreads =\u{a0}2", &[], true).unwrap_err();
    assert!(error.starts_with("neap.toml, line 2") && error.contains("no-break"), "{error}");
    assert!(!load("node = 'a\u{a0}b'\nthreads =", &[], true).unwrap_err().contains("no-break"));
}

#[test]
fn each_mistake_is_one_line_that_names_its_key() {
    for (file, expected) in [
        ("[drain]\nrat = 1", "drain.rat: unknown field `rat`"),
        ("[drain]\nrate = -1", "drain.rate: invalid value"),
        ("threads = '2'", "threads: invalid type: expected a whole number from 0, not text"),
        ("threads = 1.5", "threads: invalid type: floating point `1.5`, expected a whole number"),
        ("backend.binary = 'yes'", "backend.binary: invalid type: expected true or false"),
        ("clients.allowed_origins = '*'", "clients.allowed_origins: invalid type: expected a list"),
        ("[drain]\ngrace = 2", "drain.grace: expected a duration with a unit"),
        ("[drain]\ngrace = '9999years'", "drain.grace: must be at most"),
        ("[drain]\ninterval = '0s'", "drain.interval: must be above zero"),
        ("[clients]\nmax_queue = '1000'", "clients.max_queue: expected a size with a unit"),
        ("[[listeners]]\naddress = '8000'", "listeners[0].address: expected an IP address"),
        ("[[listeners]]\ntransport = 'udp'", "listeners[0].transport: unknown variant `udp`"),
        ("[[listeners]]\n[[listeners]]", "listeners[1].address: is also the address"),
        ("[[listeners]]\ntls.cert = 'a'", "listeners[0].tls: missing field `key`"),
        ("[[listeners]]\ntrusted_proxies = ['lb']", "listeners[0].trusted_proxies: expected a net"),
        ("engine.kind = 'nats'", "engine.kind: unknown variant `nats`"),
        ("engine.prefix = 'a{b}'", "engine.prefix: is made of"),
        ("backend.events_stream = 'e'", "backend.events_stream: needs engine.kind"),
        ("engine.url = 'http://a'", "engine.url: expected host:port"),
        ("engine.max_history = '0B'", "engine.max_history: must be at least"),
        ("auth.audience = ''", "auth.audience: is empty"),
        ("backend.rpc = 'localhost:80/rpc'", "backend.rpc: expected a URL"),
        ("backend.max_in_flight = 0", "backend.max_in_flight: must be from 1"),
        ("backend.secret = 'whsec_?'", "backend.secret: what follows"),
        ("backend.forward_headers = ['a b']", "backend.forward_headers: \"a b\" is not"),
        ("backend.static_headers.a = \"\\n\"", "backend.static_headers.a: has a control"),
        ("backend.static_headers = { A = '', a = '' }", "backend.static_headers.a: is also set"),
        ("clients.personal_channel = 'me'", "clients.personal_channel: must be true, false or"),
        (
            "channels.namespaces.a.publish_proxy_enabled = true",
            "channels.namespaces.a.publish_proxy_enabled: needs backend.publish",
        ),
        ("[channels.namespaces.\"a\\nb\"]", "channels.namespaces.a\\nb: a namespace's name"),
        ("data_dir = ''", "data_dir: must name a directory"),
        ("\n\nthreads = ", "neap.toml, line 3: "),
    ] {
        let error = load(file, &[], true).unwrap_err();
        assert!(error.starts_with(expected) && !error.contains('\n'), "{file}: {error}");
    }
    for (name, expected) in [
        ("NEAP_DRAIN__RATE", "drain.rate (from NEAP_DRAIN__RATE): invalid type"),
        ("NEAP_DRAIN__RAT", "drain.rat (from NEAP_DRAIN__RAT): unknown field"),
        ("NEAP_THREADS__X", "NEAP_THREADS__X: names no key"),
    ] {
        let error = load("", &[(name, "fast")], true).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn without_dev_it_says_what_to_set() {
    assert!(load("", &[], false).unwrap_err().starts_with("api.key: set it"));
    let with_key = |file| load(file, &[("NEAP_API__KEY", "k")], false);
    for (file, expected) in [
        ("", "auth: no client could log in: set auth.hmac_secret"),
        ("auth.hmac_secret = ''", "auth: no client could log in"),
        ("auth.hmac_secret = 'neap-dev'", "auth.hmac_secret: set your own"),
        ("auth.hmac_previous_secret = 'neap-dev'", "auth.hmac_previous_secret: set your own"),
        ("auth.hmac_secret = '********'", "auth.hmac_secret: set the secret itself"),
    ] {
        assert!(with_key(file).unwrap_err().starts_with(expected), "{file}");
    }
    for file in [
        "auth.allow_anonymous = true",
        "auth.hmac_secret = 's'",
        "auth.public_key = 'key.pem'",
        "auth.jwks_url = 'https://keys.example'",
        "backend.connect = 'http://backend.example'",
    ] {
        assert_eq!(with_key(file).unwrap().warnings(), [""; 0]);
    }
    assert!(load("api.key = 'neap-dev'", &[], false).unwrap_err().starts_with("api.key: set your"));
}

#[test]
fn a_variable_can_switch_or_move_the_personal_channel() {
    let of_ann = |value| {
        let variables = [("NEAP_CLIENTS__PERSONAL_CHANNEL", value)];
        load("[channels.namespaces.me]", &variables, true)
            .unwrap()
            .clients
            .personal_channel
            .of("ann")
    };
    assert_eq!(
        ["false", "true", "me"].map(of_ann),
        [None, Some("#ann".into()), Some("me:#ann".into())]
    );
}

#[test]
fn secrets_are_never_printed() {
    let settings = Settings::for_test(
        "api.key = '7654321'
        [auth]
        hmac_secret = '7654321'
        hmac_previous_secret = '7654321'
        jwks_url = 'https://7654321@keys.example'
        [backend]
        secret = '7654321'
        rpc = 'http://ann:7654321@backend.example/rpc?key=7654321'
        static_headers.authorization = '7654321'",
    );
    let errors = [
        "api.key = 7654321",
        "api.key = '7654321",
        "auth = '7654321'",
        "backend.rpc = 'ftp://ann:7654321@a'",
        "backend.static_headers = 'authorization: 7654321'",
    ]
    .map(|file| load(file, &[], true).unwrap_err());
    let printed = format!("{settings} {settings:?} {errors:?} {:?}", settings.warnings());
    assert!(!printed.contains("7654321") && printed.contains("backend.example/rpc"), "{printed}");
}

#[test]
fn pointless_and_risky_settings_get_a_warning() {
    assert_eq!(Settings::for_test("").warnings(), [""; 0]);
    for (file, expected) in [
        ("api.address = '0.0.0.0:1'", "0.0.0.0:1 is not loopback"),
        ("auth = { hmac_secret = '', issuer = 'us' }", "auth.issuer has no effect"),
        ("auth.hmac_secret = \"s\\n\"", "auth.hmac_secret has white space"),
        ("clients.allowed_origins = ['https://a.example/']", "an origin has a scheme and no path"),
        ("clients.allowed_origins = ['a.example']", "an origin has a scheme and no path"),
        ("backend.secret = 's'", "backend.secret has no effect"),
        ("backend.subscribe = 'http://a'", "without subscribe_proxy_enabled"),
        (
            "backend = { rpc = 'http://a', forward_headers = ['Host'], emulated_headers = [] }",
            "host has no effect",
        ),
        ("channels.default.allow_subscribe_for_client = false", "default.allow_subscribe_for_anon"),
        (
            "channels.namespaces.a.allow_recovery = true",
            "a.allow_recovery has no effect with force",
        ),
        ("channels.namespaces.a.force_push_join_leave = true", "no effect without join_leave"),
        ("channels.namespaces.a.allow_presence_for_client = true", "no effect without presence"),
        (
            "[channels.namespaces.a]\nhistory_size = 0\nforce_positioning = true",
            "without history_size",
        ),
    ] {
        let warnings = Settings::for_test(file).warnings();
        assert!(matches!(&warnings[..], [only] if only.contains(expected)), "{file}: {warnings:?}");
    }
}

#[test]
fn a_reload_takes_the_secrets_and_names_the_rest() {
    let file = |version: &str, more: &str| {
        Settings::for_test(&format!(
            "api.key = '{version}'
            auth.issuer = '{version}'
            backend.static_headers.x-key = '{version}'
            backend.rpc = 'http://ann:{version}@backend.example'
            engine.sentinel = {{ master = 'm', addresses = [':{version}@sentinel.example'] }}
            {more}
            [[listeners]]
            tls = {{ cert = '{version}', key = '{version}' }}"
        ))
    };
    let (running, fresh) = (file("old", ""), file("new", "backend.secret = 's'\ndrain.rate = 1"));
    let backend = running.backend.clone();
    running.adopt_secrets(&fresh);
    let secrets = [&running.api.key, &backend.static_headers["x-key"], &backend.secret];
    assert_eq!(secrets.map(Secret::expose), ["new", "new", "s"]);
    assert_eq!(
        running.needing_restart(&fresh),
        ["backend.rpc", "drain.rate", "engine.sentinel.addresses"]
    );
    assert!(running.needing_restart(&Settings::for_test("")).contains(&"listeners[0].tls".into()));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_variable_gives_settings_that_read_back_or_one_line(
        name in "NEAP_(THREADS|API|LISTENERS(__[01])?|DRAIN__(RATE|GRACE)|CLIENTS__MAX_QUEUE|__)",
        value in "-?[0-9]{1,7}(s|ms|B|KiB)?|[\\[\\]{}'\"=a1\n]{0,6}",
    ) {
        match load("", &[(&name, &value)], true) {
            Ok(settings) => {
                let text = settings.to_string();
                prop_assert_eq!(load(&text, &[], true).unwrap().to_string(), text);
            }
            Err(error) => prop_assert_eq!(error.lines().count(), 1),
        }
    }
}

#[test]
fn the_drain_has_the_defaults_of_the_library() {
    assert_eq!(neap::DrainSettings::from(&super::Drain::default()), Default::default());
}
