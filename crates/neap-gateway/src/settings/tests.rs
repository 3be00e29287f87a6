use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

impl Settings {
    /// The settings of `--dev` under this file.
    pub(crate) fn for_test(file: &str) -> Self {
        load(file, &[], true).unwrap()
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

#[test]
fn the_manual_lists_every_key_with_its_default() {
    let manual = include_str!("../../../../docs/settings.md");
    let block = manual.split("```").find_map(|block| block.strip_prefix("toml")).unwrap();
    let listed: toml::Table = block.parse().unwrap();
    assert_eq!(listed, toml::Table::try_from(Settings::default()).unwrap());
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
fn each_mistake_is_one_line_that_names_its_key() {
    for (file, expected) in [
        ("[drain]\nrat = 1", "drain.rat: unknown field `rat`"),
        ("[drain]\nrate = -1", "drain.rate: invalid value"),
        ("[drain]\ngrace = 2", "drain.grace: expected a duration with a unit"),
        ("[drain]\ngrace = '9999years'", "drain.grace: must be at most"),
        ("[drain]\ninterval = '0s'", "drain.interval: must be above zero"),
        ("[clients]\nmax_queue = '1000'", "clients.max_queue: expected a size with a unit"),
        ("[[listeners]]\naddress = '8000'", "listeners[0].address: invalid socket address"),
        ("[[listeners]]\ntransport = 'tcp'", "listeners[0].transport: unknown variant `tcp`"),
        ("[engine]\nkind = 'redis'", "engine.kind: unknown variant `redis`"),
        ("[auth]\nhmac_secret = 'x'", "auth.hmac_secret: this version does not have"),
        ("[backend]\nrpc = 'x'", "backend: this version does not have"),
        (
            "[channels.namespaces.a]\npresence = true",
            "channels.namespaces.a.presence: this version",
        ),
        ("[channels.namespaces.\"a\\nb\"]", "channels.namespaces.a\\nb: a namespace's name"),
        ("\n\nthreads = ", "neap.toml, line 3: "),
    ] {
        let error = load(file, &[], true).unwrap_err();
        assert!(error.starts_with(expected) && !error.contains('\n'), "{file}: {error}");
    }
    for (name, expected) in [
        ("NEAP_DRAIN__RATE", "drain.rate (from NEAP_DRAIN__RATE): invalid type"),
        ("NEAP_DRAIN__RAT", "drain.rat (from NEAP_DRAIN__RAT): unknown field"),
        ("NEAP_DATA_DIR", "data_dir (from NEAP_DATA_DIR): this version does not have"),
        ("NEAP_THREADS__X", "NEAP_THREADS__X: names no key"),
    ] {
        let error = load("", &[(name, "fast")], true).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn without_dev_it_says_what_to_set() {
    let error = |file| load(file, &[], false).unwrap_err();
    assert!(error("").starts_with("api.key: set it"));
    assert!(error("api.key = 'neap-dev'").starts_with("api.key: set a key other"));
    assert!(error("api.key = 'k'").starts_with("auth.allow_anonymous: set it"));
    assert!(load("api.key = 'k'\nauth.allow_anonymous = true", &[], false).is_ok());
}

#[test]
fn secrets_are_never_printed() {
    let settings = Settings::for_test("api.key = '7654321'");
    let mistyped = ["api.key = 7654321", "api.key = '7654321"];
    let errors = mistyped.map(|file| load(file, &[], true).unwrap_err());
    assert!(!format!("{settings} {settings:?} {errors:?}").contains("7654321"));
}

#[test]
fn pointless_and_risky_settings_get_a_warning() {
    assert!(Settings::for_test("").warnings().is_empty());
    let file = "api.address = '0.0.0.0:1'\nchannels.default.allow_subscribe_for_client = false";
    let [exposed, idle] = Settings::for_test(file).warnings().try_into().unwrap();
    assert!(exposed.contains("0.0.0.0:1"));
    assert!(idle.starts_with("channels.default.allow_subscribe_for_anonymous has no effect"));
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
