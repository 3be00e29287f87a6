//! A look at a connection's traffic, through [`tracing`].

use std::fmt;

use neap_channel::{Chunk, CloseReason, Input, Payload, Result, Stage, Wire};
use tracing::{debug, field, trace};

/// A [`ByteStage`](neap_channel::ByteStage) that changes nothing, and logs what passes through it.
///
/// | Event | Level | Fields besides `name` and `peer` |
/// |---|---|---|
/// | `open` | debug | |
/// | `read`, `write` | trace | `bytes`, and `contents` if [asked for](Self::contents) |
/// | `closed` | debug | `reason`, and the `contents` of its error if asked for |
///
/// The target is `neap_codec::logging`. Nothing is formatted or allocated for a disabled level.
/// Subscribers run on the connection's loop, so use one that does not block. Before TLS the stage
/// sees ciphertext, and behind it plain text.
///
/// ```
/// use neap_channel::{Context, Handler, MemoryChannel, Raw, Result};
/// use neap_codec::logging::Logging;
/// # struct Echo;
/// # impl Handler for Echo {
/// #     type Stage = Raw;
/// #     type Event = ();
/// #     fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result { cx.write(bytes) }
/// # }
///
/// let mut channel = MemoryChannel::new((Logging::new("echo").contents(64), Raw, Echo));
/// channel.receive("hi\n"); // read name="echo" peer=127.0.0.1:50000 bytes=3 contents="hi\n"
/// assert_eq!(channel.take_output(), b"hi\n");
/// ```
#[derive(Debug, Clone, Copy)]
pub struct Logging {
    name: &'static str,
    contents: usize,
}

impl Logging {
    /// Logs sizes but no contents. `name` tells its events from those of other such stages.
    pub fn new(name: &'static str) -> Self {
        Self { name, contents: 0 }
    }

    /// Also logs the first `bytes` of each read and write, and of a closing error, which may quote
    /// the peer. They are escaped to printable ASCII.
    ///
    /// **Passwords and tokens in the traffic then reach the log.**
    #[must_use]
    pub fn contents(self, bytes: usize) -> Self {
        Self { contents: bytes, ..self }
    }

    fn excerpt<'a>(&self, bytes: &'a [u8]) -> Option<Excerpt<'a>> {
        (self.contents > 0).then_some(Excerpt { bytes, most: self.contents })
    }

    #[inline]
    fn log(&self, event: &'static str, bytes: &[u8], wire: &Wire) {
        trace!(
            name = self.name,
            peer = wire.peer_addr().map(field::display),
            bytes = bytes.len(),
            contents = self.excerpt(bytes).map(field::display),
            "{event}"
        );
    }
}

impl Stage for Logging {
    type In<'a> = Chunk<'a>;
    type Out<'a> = Payload<'a>;

    fn start(&mut self, wire: &mut Wire) -> Result {
        debug!(name = self.name, peer = wire.peer_addr().map(field::display), "open");
        Ok(())
    }

    #[inline]
    fn decode<'a>(&mut self, input: &mut Input<'a>, wire: &mut Wire) -> Result<Option<Chunk<'a>>> {
        if input.is_empty() {
            return Ok(None);
        }
        self.log("read", input, wire);
        Ok(Some(input.take_all().into()))
    }

    #[inline]
    fn encode(&mut self, bytes: Payload<'_>, wire: &mut Wire) -> Result {
        self.log("write", &bytes, wire);
        wire.write(bytes);
        Ok(())
    }

    fn closed(&mut self, reason: &CloseReason, wire: &Wire) {
        let has_error = matches!(reason, CloseReason::Error(_) | CloseReason::Io(_));
        let error = || Some(self.excerpt(reason.to_string().as_bytes())?.to_string());
        debug!(
            name = self.name,
            peer = wire.peer_addr().map(field::display),
            reason = reason.label(),
            contents = has_error.then(error).flatten().map(field::display),
            "closed"
        );
    }

    fn export(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}

/// Quoted and escaped, with dots behind it if it was cut.
struct Excerpt<'a> {
    bytes: &'a [u8],
    most: usize,
}

impl fmt::Display for Excerpt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, cut) = self.bytes.split_at(self.most.min(self.bytes.len()));
        write!(f, "\"{}\"{}", shown.escape_ascii(), if cut.is_empty() { "" } else { "..." })
    }
}
