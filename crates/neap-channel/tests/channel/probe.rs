//! A handler that logs its callbacks and runs a test's script in each.

use std::cell::RefCell;
use std::rc::Rc;

use futures::FutureExt;
use futures::channel::oneshot;
use neap_channel::{
    CloseReason, Context, Drain, Error, Flushed, Handler, Idle, MemoryChannel, Pipeline, Result,
};

use crate::stages::{Frames, HELLO, LINES, Records, seal};

pub(crate) type Cx<'a> = Context<'a, Probe>;
pub(crate) type Stacked = MemoryChannel<(Records, Frames, Probe)>;

pub(crate) trait Script: FnMut(&mut Cx<'_>, &str) -> Result + 'static {}

impl<F: FnMut(&mut Cx<'_>, &str) -> Result + 'static> Script for F {}

/// What a script hands to its test.
pub(crate) struct Shared<T>(Rc<RefCell<Vec<T>>>);

impl<T> Shared<T> {
    pub(crate) fn new() -> Self {
        Self(Rc::default())
    }

    pub(crate) fn push(&self, item: T) {
        self.0.borrow_mut().push(item);
    }

    pub(crate) fn take(&self) -> Vec<T> {
        self.0.take()
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

pub(crate) type Log = Shared<String>;

impl Log {
    /// The callbacks since the last look.
    pub(crate) fn trace(&self) -> String {
        self.take().join(", ")
    }

    /// The same without `complete`, which depends on how the input was split.
    pub(crate) fn calls(&self) -> String {
        let mut calls = self.take();
        calls.retain(|call| call != "complete");
        calls.join(", ")
    }

    pub(crate) fn probe(&self, script: impl FnMut(&mut Cx<'_>, &str) -> Result + 'static) -> Probe {
        Probe { log: self.clone(), script: Box::new(script), tolerant: false }
    }

    /// A probe of lines inside records, before the handshake.
    pub(crate) fn stacked(
        &self,
        script: impl FnMut(&mut Cx<'_>, &str) -> Result + 'static,
    ) -> Stacked {
        MemoryChannel::new((Records::default(), LINES, self.probe(script)))
    }

    /// A probe of lines, with `active` taken off the log.
    pub(crate) fn lines(
        &self,
        script: impl FnMut(&mut Cx<'_>, &str) -> Result + 'static,
    ) -> MemoryChannel<(Frames, Probe)> {
        let channel = MemoryChannel::new((LINES, self.probe(script)));
        self.0.borrow_mut().remove(0);
        channel
    }
}

pub(crate) struct Probe {
    log: Log,
    script: Box<dyn Script>,
    tolerant: bool,
}

impl Probe {
    /// Stays open after a decoding error and after the end of input.
    pub(crate) fn tolerant(self) -> Self {
        Self { tolerant: true, ..self }
    }

    fn call(&mut self, cx: &mut Cx<'_>, call: &str) -> Result {
        self.log.push(call.into());
        (self.script)(cx, call)
    }
}

impl Handler for Probe {
    type Stage = Frames;
    type Event = String;

    fn active(&mut self, cx: &mut Cx<'_>) -> Result {
        self.call(cx, "active")
    }

    fn read(&mut self, cx: &mut Cx<'_>, frame: &[u8]) -> Result {
        self.call(cx, &format!("read {}", str::from_utf8(frame)?))
    }

    fn read_complete(&mut self, cx: &mut Cx<'_>) -> Result {
        self.call(cx, "complete")
    }

    fn event(&mut self, cx: &mut Cx<'_>, event: String) -> Result {
        self.call(cx, &format!("event {event}"))
    }

    fn writability(&mut self, cx: &mut Cx<'_>) -> Result {
        self.call(cx, if cx.is_writable() { "writable" } else { "unwritable" })
    }

    fn timeout(&mut self, cx: &mut Cx<'_>) -> Result {
        self.call(cx, "timeout")
    }

    fn idle(&mut self, cx: &mut Cx<'_>, kind: Idle, first: bool) -> Result {
        self.call(cx, &format!("{}idle {kind:?}", if first { "first " } else { "" }))
    }

    fn end_of_input(&mut self, cx: &mut Cx<'_>) -> Result {
        self.call(cx, "end")?;
        if !self.tolerant {
            cx.close();
        }
        Ok(())
    }

    fn error(&mut self, cx: &mut Cx<'_>, error: Error) -> Result {
        self.call(cx, &format!("error {error}"))?;
        if self.tolerant { Ok(()) } else { Err(error) }
    }

    fn drain(&mut self, cx: &mut Cx<'_>) -> Result<Drain> {
        self.call(cx, "drain").map(|()| Drain::Notified)
    }

    fn closed(&mut self, cx: &mut Cx<'_>, reason: &CloseReason) {
        _ = self.call(cx, &format!("closed {reason}"));
    }
}

/// The script that most tests use or fall back on. It obeys the frames and events that name a
/// method of the context, and echoes the others.
pub(crate) fn obey(cx: &mut Cx<'_>, call: &str) -> Result {
    match call.split_once(' ') {
        Some(("read" | "event", text)) => match text {
            "pause" => cx.pause(),
            "resume" => cx.resume(),
            "close" => cx.close(),
            "close_output" => cx.close_output(),
            "abort" => cx.abort(),
            "fail" => return Err("told to".into()),
            text => cx.write(text)?,
        },
        _ => return Ok(()),
    }
    Ok(())
}

/// Sends an event, and lets the channel act on it.
pub(crate) fn tell<P: Pipeline<Event = String>>(channel: &mut MemoryChannel<P>, event: &str) {
    channel.handle().send(event.into()).unwrap();
    channel.run();
}

/// Futures that finish when the test says so.
pub(crate) type Gates = Shared<oneshot::Sender<String>>;

impl Gates {
    pub(crate) fn future(&self) -> impl Future<Output = String> + use<> {
        let (sender, receiver) = oneshot::channel();
        self.push(sender);
        receiver.map(Result::unwrap_or_default)
    }

    pub(crate) fn open_oldest(&self, output: &str) {
        self.0.borrow_mut().remove(0).send(output.into()).unwrap();
    }
}

/// Whether the flush succeeded, once that is known.
pub(crate) fn outcome(flushed: &mut Flushed) -> Option<bool> {
    flushed.now_or_never().map(|result| result.is_ok())
}

/// `bytes` cut in two at each point, and into single bytes.
pub(crate) fn splits(bytes: &[u8]) -> Vec<Vec<Vec<u8>>> {
    let halves = (0..bytes.len()).map(|at| vec![bytes[..at].to_vec(), bytes[at..].to_vec()]);
    halves.chain([bytes.chunks(1).map(Vec::from).collect()]).collect()
}

/// A handshake and `plain`, at each split into records and each split of those into packets.
pub(crate) fn sealed_splits(plain: impl AsRef<[u8]>) -> Vec<Vec<Vec<u8>>> {
    let stream = |parts: Vec<Vec<u8>>| -> Vec<u8> {
        HELLO.iter().copied().chain(parts.iter().flat_map(seal)).collect()
    };
    splits(plain.as_ref()).into_iter().flat_map(|parts| splits(&stream(parts))).collect()
}

pub(crate) fn feed<P: Pipeline>(channel: &mut MemoryChannel<P>, packets: &[Vec<u8>]) {
    packets.iter().for_each(|packet| channel.receive(packet));
}

/// A handshake and `plain` in one packet.
pub(crate) fn hello_and(plain: &str) -> Vec<u8> {
    [HELLO, &seal(plain)].concat()
}
