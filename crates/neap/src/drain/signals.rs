use std::{io, thread};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::{self, Signals};

use crate::ServerHandle;

/// Turns SIGTERM and SIGINT into a drain, until it is dropped.
#[derive(Debug)]
pub(crate) struct SignalWatch(iterator::Handle);

impl SignalWatch {
    pub(crate) fn start(server: ServerHandle) -> io::Result<Self> {
        let mut signals = Signals::new([SIGTERM, SIGINT])?;
        let watch = Self(signals.handle());
        thread::Builder::new().name("neap-signals".into()).spawn(move || {
            // A drain that began from code keeps its pace through the first signal.
            let mut signals = signals.forever();
            if signals.next().is_some() {
                server.drain();
            }
            signals.for_each(|_| server.hurry());
        })?;
        Ok(watch)
    }
}

impl Drop for SignalWatch {
    fn drop(&mut self) {
        self.0.close();
    }
}
