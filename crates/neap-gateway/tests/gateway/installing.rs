//! What a newcomer meets first: the help, the completions and the sample settings.

use std::fs;
use std::process::Command;

use crate::cli::run;

const SAMPLE: &str = include_str!("../../neap.toml");

/// The binary without any settings.
fn bare() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_neap-gateway"));
    command.env_clear();
    command
}

/// Runs `check` on a file, with a certificate beside it.
fn check(file: impl AsRef<[u8]>) -> (i32, String, String) {
    let (home, pair) =
        (tempfile::tempdir().unwrap(), rcgen::generate_simple_self_signed([]).unwrap());
    fs::write(home.path().join("cert.pem"), pair.cert.pem()).unwrap();
    fs::write(home.path().join("key.pem"), pair.signing_key.serialize_pem()).unwrap();
    fs::write(home.path().join("neap.toml"), file).unwrap();
    run(bare().args(["--config", "neap.toml", "check"]).current_dir(&home))
}

fn filled_sample() -> String {
    SAMPLE.replace("= \"\"", "= \"a secret\"")
}

#[test]
fn the_sample_needs_its_secrets_and_nothing_else() {
    let (code, _, errors) = check(SAMPLE);
    assert!(code == 2 && errors.starts_with("error: api.key: set it"), "{errors}");
    let (code, _, errors) = check(filled_sample());
    assert_eq!((code, &*errors), (0, ""));
}

#[test]
fn what_the_sample_comments_out_is_valid() {
    // Prose has a space after its `#`.
    let file = filled_sample().replace("\n# ", "\n## ").replace("\n#", "\n");
    let (code, output, errors) = check(file);
    assert_eq!((code, &*errors), (0, ""));
    assert!(output.contains("cert.pem") && output.contains("kind = \"redis\""), "{output}");
}

#[test]
fn a_file_that_an_editor_or_a_paste_has_spoilt_says_how() {
    let utf16 = "\u{feff}threads = 1".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (file, line, cause) in [
        (utf16, 1, "save it as UTF-8"),
        (b"threads = 1\nnode = 'zo\xeb'".to_vec(), 2, "save it as UTF-8"),
        ("threads = 1\nnode = “a”".into(), 2, "a curly quote"),
        ("```toml\nthreads = 1\n```".into(), 1, "a Markdown code fence"),
    ] {
        let (code, _, errors) = check(file);
        assert!(errors.starts_with(&format!("error: neap.toml, line {line}: ")), "{errors}");
        assert!(code == 2 && errors.contains(cause), "{errors}");
    }
}

#[test]
fn the_version_and_completions_need_no_settings() {
    let version = format!("neap-gateway {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(run(bare().arg("--version")), (0, version, String::new()));
    for shell in ["bash", "zsh", "fish"] {
        let (code, script, errors) = run(bare().args(["completions", shell]));
        assert!(code == 0 && script.contains("takeover"), "{shell}: {errors}");
    }
}

#[test]
fn bash_completes_a_command() {
    let (_, script, _) = run(bare().args(["completions", "bash"]));
    let press_tab = r#"
        COMP_WORDS=(neap-gateway up) COMP_CWORD=1
        $(complete -p neap-gateway | sed 's/.*-F \([^ ]*\).*/\1/') neap-gateway up neap-gateway
        echo "${COMPREPLY[@]}""#;
    let (_, offered, errors) = run(Command::new("bash").arg("-c").arg(script + press_tab));
    assert_eq!(offered, "upgrade\n", "{errors}");
}
