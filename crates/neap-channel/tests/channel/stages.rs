//! A record layer and a framing codec, shaped like TLS and what runs inside it.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{mem, panic};

use neap_channel::{Chunk, CloseReason, Codec, Input, Payload, Result, Stage, TlsInfo, Wire};

pub(crate) const GREETING: &[u8] = b"S";
pub(crate) const HELLO: &[u8] = b"hi";
pub(crate) const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
pub(crate) const GOODBYE: u8 = 0;
pub(crate) const PING: u8 = 255;

/// Makes one method of a [`Records`] fail or panic from now on.
#[derive(Clone, Default)]
pub(crate) struct Fault(Rc<Cell<(&'static str, bool)>>);

impl Fault {
    pub(crate) fn fail(&self, method: &'static str) {
        self.0.set((method, false));
    }

    pub(crate) fn panic(&self, method: &'static str) {
        self.0.set((method, true));
    }

    fn check(&self, method: &str) -> Result {
        match self.0.get() {
            (faulty, _) if faulty != method => Ok(()),
            (_, true) => explode(),
            (_, false) => Err(format!("{method} failed").into()),
        }
    }
}

/// Panics without the noise of the panic hook.
pub(crate) fn explode<T>() -> T {
    panic::resume_unwind(Box::new("on purpose"))
}

/// Greets, waits for [`HELLO`], and then carries inverted bytes behind a length. It holds output
/// until it is flushed, and answers [`PING`] by itself.
#[derive(Default)]
pub(crate) struct Records {
    ready: bool,
    deadline: Option<Instant>,
    held: Vec<u8>,
    fault: Fault,
}

impl Records {
    pub(crate) fn with(fault: &Fault) -> Self {
        Self { fault: fault.clone(), ..Self::default() }
    }
}

impl Stage for Records {
    type In<'a> = Chunk<'a>;
    type Out<'a> = Payload<'a>;

    fn start(&mut self, wire: &mut Wire) -> Result {
        self.fault.check("start")?;
        self.deadline = Some(wire.now() + HANDSHAKE_TIME);
        wire.write(GREETING);
        Ok(())
    }

    fn is_ready(&self) -> bool {
        self.ready
    }

    fn decode<'a>(&mut self, input: &mut Input<'a>, wire: &mut Wire) -> Result<Option<Chunk<'a>>> {
        self.fault.check("decode")?;
        if !self.ready {
            let Some(hello) = input.take(HELLO.len()) else { return Ok(None) };
            if hello != HELLO {
                return Err("bad hello".into());
            }
            (self.ready, self.deadline) = (true, None);
            let mut info = TlsInfo::default();
            info.server_name = Some("example.test".into());
            wire.set_tls(info);
            return Ok(None);
        }
        match input.first() {
            None => return Ok(None),
            Some(&GOODBYE) => wire.end_input(),
            Some(&PING) => wire.write(&[PING]),
            Some(&length) => {
                let Some(record) = input.take(1 + usize::from(length)) else { return Ok(None) };
                record.iter_mut().for_each(|byte| *byte = !*byte);
                return Ok(Some((&mut record[1..]).into()));
            }
        }
        input.skip(1);
        Ok(None)
    }

    fn decode_last<'a>(&mut self, _: &mut Input<'a>, _: &mut Wire) -> Result<Option<Chunk<'a>>> {
        self.fault.check("decode_last").map(|()| None)
    }

    fn encode(&mut self, bytes: Payload<'_>, _: &mut Wire) -> Result {
        self.fault.check("encode")?;
        self.held.extend_from_slice(&bytes);
        Ok(())
    }

    fn flush(&mut self, wire: &mut Wire) -> Result {
        if self.ready && !self.held.is_empty() {
            self.fault.check("flush")?;
            wire.write(seal(mem::take(&mut self.held)));
        }
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        self.fault.check("deadline").ok().and(self.deadline)
    }

    fn timeout(&mut self, _: &mut Wire) -> Result {
        self.fault.check("timeout")?;
        Err("handshake timed out".into())
    }

    fn close(&mut self, _: &CloseReason, wire: &mut Wire) -> Result {
        self.fault.check("close")?;
        wire.write(&[GOODBYE]);
        Ok(())
    }
}

/// `plain` in as few records as possible.
pub(crate) fn seal(plain: impl AsRef<[u8]>) -> Vec<u8> {
    let mut sealed = Vec::new();
    for body in plain.as_ref().chunks(usize::from(PING - 1)) {
        sealed.push(body.len() as u8);
        sealed.extend(body.iter().map(|byte| !byte));
    }
    sealed
}

/// The text in a whole output of [`Records`], with `$` for [`GOODBYE`].
pub(crate) fn unseal(output: &[u8]) -> String {
    let mut rest = output.strip_prefix(GREETING).expect("a greeting");
    let mut text = String::new();
    while let Some(&length) = rest.split_off_first() {
        let body = rest.split_off(..usize::from(length)).expect("a whole record");
        text.extend(body.iter().map(|byte| char::from(!byte)));
        text.extend((length == GOODBYE).then_some('$'));
    }
    text
}

pub(crate) const MAX_FRAME: usize = 64;

/// Frames that end in a delimiter or, without one, plain bytes. The frame `bad` is an error that
/// is consumed, and `stuck` one that is not.
pub(crate) struct Frames(pub(crate) Option<u8>);

pub(crate) const LINES: Frames = Frames(Some(b'\n'));
pub(crate) const CLAUSES: Frames = Frames(Some(b';'));
pub(crate) const BYTES: Frames = Frames(None);

impl Codec for Frames {
    type In<'a> = &'a [u8];
    type Out<'a> = Payload<'a>;

    fn decode<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<&'a [u8]>> {
        let Some(delimiter) = self.0 else { return Ok(Some(input.take_all())) };
        let Some(end) = input.iter().position(|byte| *byte == delimiter) else { return Ok(None) };
        if &input[..end] == b"stuck" {
            return Err("stuck frame".into());
        }
        match input.take(end + 1).map(|frame| &frame[..end]) {
            Some(b"bad") => Err("bad frame".into()),
            frame => Ok(frame),
        }
    }

    fn decode_last<'a>(&mut self, input: &mut Input<'a>) -> Result<Option<&'a [u8]>> {
        Ok(Some(input.take_all()))
    }

    fn encode(&mut self, body: Payload<'_>, wire: &mut Wire) -> Result {
        if self.0.is_some_and(|delimiter| body.contains(&delimiter)) {
            return Err("delimiter in frame".into());
        }
        wire.write(body);
        wire.write(self.0.as_slice());
        Ok(())
    }

    fn max_buffered(&self) -> usize {
        MAX_FRAME
    }
}
