use std::net::TcpListener;
use std::process::Command;

use serde_json::json;

use crate::harness::*;

/// The exit code, standard output and standard error.
pub(crate) fn run(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn check_prints_the_effective_settings_without_secrets() {
    let (mut check, _file) = command("\u{feff}[api]\r\nkey = 'hunter2'\r\n");
    let (code, output, _) = run(check.arg("check").env("NEAP_DRAIN__RATE", "2000"));
    assert_eq!(code, 0);
    assert!(output.contains("rate = 2000") && !output.contains("hunter2"), "{output}");
}

#[test]
fn a_bad_setting_is_one_line_and_exit_code_2() {
    let (mut serve, _file) = command("[drain]\nrate = 'fast'");
    let (code, _, errors) = run(serve.arg("serve"));
    assert_eq!((code, errors.lines().count()), (2, 1));
    assert!(errors.starts_with("error: drain.rate: "), "{errors}");
}

#[test]
fn a_bad_certificate_names_its_setting_and_its_file() {
    let home = tempfile::tempdir().unwrap();
    let [ours, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed([]).unwrap());
    for (name, text) in [
        ("cert.pem", ours.cert.pem()),
        ("key.pem", ours.signing_key.serialize_pem()),
        ("other.pem", other.signing_key.serialize_pem()),
        ("junk.pem", "junk".into()),
    ] {
        std::fs::write(home.path().join(name), text).unwrap();
    }
    let with = |subcommand, cert, key| {
        let (mut command, _file) = command(&format!(
            "[[listeners]]\n[[listeners]]\naddress = '127.0.0.1:0'\n\
             tls = {{ cert = '{cert}', key = '{key}' }}"
        ));
        run(command.arg(subcommand).current_dir(&home))
    };
    assert_eq!(with("check", "cert.pem", "key.pem").0, 0);
    for (cert, key, culprit) in [
        ("missing.pem", "key.pem", "missing.pem"),
        ("junk.pem", "key.pem", "junk.pem"),
        ("cert.pem", "junk.pem", "junk.pem"),
        ("cert.pem", "other.pem", "other.pem"),
    ] {
        for subcommand in ["check", "serve"] {
            let (code, _, errors) = with(subcommand, cert, key);
            assert_eq!((code, errors.lines().count()), (2, 1), "{subcommand}: {errors}");
            assert!(errors.starts_with("error: listeners[1].tls: "), "{errors}");
            assert!(errors.contains(culprit), "{errors}");
        }
    }
}

#[test]
fn a_port_in_use_is_one_line_and_exit_code_1() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for variable in ["NEAP_API__ADDRESS", "NEAP_LISTENERS__0__ADDRESS"] {
        let (mut serve, _file) = command("");
        let (code, _, errors) = run(serve.arg("serve").env(variable, &address));
        assert_eq!((code, errors.lines().count()), (1, 1), "{errors}");
        assert!(errors.contains(&address) && errors.contains("in use"), "{errors}");
    }
}

#[test]
fn publish_reaches_subscribers_or_says_why_not() {
    let gateway = Gateway::start("");
    let mut client = Client::open(&gateway).join("a");
    let publish = |settings, channel, data| {
        let (mut publish, _file) = command(settings);
        publish.env("NEAP_API__ADDRESS", gateway.api.to_string());
        let (code, _, errors) = run(publish.args(["publish", channel, data]));
        (code, errors)
    };
    for ((code, errors), expected) in [
        (publish("", "a", "hello"), (2, "not JSON")),
        (publish("", "nowhere:a", "1"), (1, "unknown channel")),
        (publish("api.key = 'other'", "a", "1"), (1, "api.key")),
        (publish("", "a", r#"{"n":1}"#), (0, "")),
    ] {
        assert!(code == expected.0 && errors.contains(expected.1), "{code}: {errors}");
    }
    assert_eq!(data(&client.next().unwrap()), Some(&json!({"n": 1})));
}

#[test]
fn check_prints_no_part_of_a_password_that_is_not_encoded_and_says_how_to_encode_it() {
    for password in ["2024#Winter", "2024/Winter", "2024?Winter", "Winter#2024", "a@2024#Winter"] {
        for setting in [
            "engine.url = 'redis://default:PASSWORD@127.0.0.1:1'",
            "engine.url = 'default:PASSWORD@127.0.0.1:1'",
            "engine.sentinel = { master = 'm', addresses = ['rediss://a:PASSWORD@127.0.0.1:1'] }",
            "backend.rpc = 'http://ann:PASSWORD@127.0.0.1:1/rpc'",
            "auth.jwks_url = 'https://PASSWORD@127.0.0.1:1/keys'",
        ] {
            let (mut check, _file) = command(&setting.replace("PASSWORD", password));
            let (_, output, errors) = run(check.arg("check"));
            assert!(errors.contains("%23"), "{setting}, {password}: {errors}");
            let text = (output + &errors).to_lowercase();
            assert!(!text.contains("2024") && !text.contains("winter"), "{text}");
        }
    }
}

#[test]
fn check_prints_no_secret_from_an_unusual_place() {
    for (setting, expected) in [
        ("backend.rpc = 'http://127.0.0.1:1/rpc?key=a#hunter2'", 0),
        ("backend.rpc = 'http://127.0.0.1:1/@team?to=a@b&key=hunter2'", 0),
        ("engine.url = 'unix:///run/redis@1.sock?pass=a#hunter2'", 0),
        ("engine.url = 'redis://:hunter2%23@127.0.0.1:1'", 0),
        ("engine.url = 'localhost,password=hunter2'", 2),
        ("engine.kind = 'redis://:hunter2@127.0.0.1:1'", 2),
        ("engine.tls.ca = '-----BEGIN PRIVATE KEY----- hunter2'", 1),
        ("[[listeners]]\ntls = { cert = '-----BEGIN PRIVATE KEY----- hunter2', key = 'k' }", 2),
    ] {
        let (mut check, _file) = command(setting);
        let (code, output, errors) = run(check.arg("check"));
        assert_eq!(code, expected, "{setting}: {errors}");
        assert!(!(output + &errors).contains("hunter2"), "{setting}");
    }
}
