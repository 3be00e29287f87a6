//! The stages that watch or pace a connection without changing its bytes.

mod logging;
mod throttle;

use neap_channel::{Context, Handler, Raw, Result};

/// Fails, quoting its input, if that starts with `!`.
struct Echo;

impl Handler for Echo {
    type Stage = Raw;
    type Event = ();

    fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
        if bytes.starts_with(b"!") {
            return Err(String::from_utf8_lossy(bytes).into());
        }
        cx.write(bytes)
    }
}
