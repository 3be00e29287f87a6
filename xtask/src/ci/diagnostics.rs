//! A pipeline whose parts do not fit must get a compile error that names the cause.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::build::target_dir;

const PARTS: &str = "
    use neap_channel::*;
    struct Echo;
    impl Handler for Echo {
        type Stage = Raw;
        type Event = ();
        fn read(&mut self, _: &mut Context<Self>, _: &[u8]) -> Result { Ok(()) }
    }
    fn listen<P: Pipeline>(_: impl Fn() -> P) {}";

/// Each pipeline, and what its error must say.
const CASES: [(&str, &str); 5] = [
    (
        "(Raw, Bridge::run(async |_: Connection<Bytes>| Ok(())))",
        "Bytes` must implement `From<&'a [u8]>`",
    ),
    ("(Raw, Bridge::run(async |_: Connection<Vec<u8>, u32>| Ok(())))", "Payload<'a>: From<u32>`"),
    (
        "(None::<BoxStage>, Echo)",
        "type mismatch resolving `<Echo as Handler>::Stage == Option<BoxStage>`",
    ),
    ("(Raw, Raw, Echo)", "Raw` to implement `ByteStage`"),
    ("(Raw, Raw)", "Handler` is not implemented for"),
];

pub(super) fn check(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo build --locked -p neap-channel").run()?;
    let (debug, scratch) = (target_dir(sh).join("debug"), sh.create_temp_dir()?);
    let scratch = scratch.path();
    for (pipeline, cause) in CASES {
        let output =
            cmd!(sh, "rustc - --edition 2024 --emit metadata --out-dir {scratch} -L {debug}/deps")
                .arg(format!("--extern=neap_channel={}/libneap_channel.rlib", debug.display()))
                .stdin(format!("{PARTS} fn main() {{ listen(|| {pipeline}) }}"))
                .ignore_status()
                .output()?;
        let error = String::from_utf8_lossy(&output.stderr);
        ensure!(error.contains(cause), "the error for {pipeline} lacks {cause}:\n{error}");
    }
    Ok(())
}
