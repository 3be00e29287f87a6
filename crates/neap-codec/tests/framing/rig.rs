use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;

use neap_channel::{Codec, Context, Error, Handler, MemoryChannel, Payload, Result};
use neap_codec::framing::FrameError;

use crate::support::receive_split;

pub(crate) type Outcome = Result<Vec<u8>, FrameError>;

pub(crate) fn ok(frame: impl AsRef<[u8]>) -> Outcome {
    Ok(frame.as_ref().to_vec())
}

pub(crate) trait Framing:
    for<'a> Codec<In<'a>: AsRef<[u8]>, Out<'a> = Payload<'a>> + Clone + std::fmt::Debug
{
}

impl<C> Framing for C where
    C: for<'a> Codec<In<'a>: AsRef<[u8]>, Out<'a> = Payload<'a>> + Clone + std::fmt::Debug
{
}

pub(crate) enum Order<C> {
    Write(Vec<u8>),
    Change(fn(&mut C)),
}

/// Notes each frame and error, and carries on.
pub(crate) struct Recorder<C>(Rc<RefCell<Vec<Outcome>>>, PhantomData<C>);

impl<C: Framing> Handler for Recorder<C> {
    type Stage = C;
    type Event = Order<C>;

    fn read(&mut self, _: &mut Context<Self>, frame: C::In<'_>) -> Result {
        self.0.borrow_mut().push(ok(frame));
        Ok(())
    }

    fn event(&mut self, cx: &mut Context<Self>, order: Order<C>) -> Result {
        match order {
            Order::Write(frame) => return cx.write(frame).or_else(|error| self.error(cx, error)),
            Order::Change(change) => change(cx.stage()),
        }
        Ok(())
    }

    fn error(&mut self, _: &mut Context<Self>, error: Error) -> Result {
        self.0.borrow_mut().push(Err(*error.downcast().unwrap()));
        Ok(())
    }
}

pub(crate) struct Rig<C: Framing> {
    pub(crate) channel: MemoryChannel<(C, Recorder<C>)>,
    seen: Rc<RefCell<Vec<Outcome>>>,
}

impl<C: Framing> Rig<C> {
    pub(crate) fn new(codec: C) -> Self {
        let seen = Rc::<RefCell<_>>::default();
        Self { channel: MemoryChannel::new((codec, Recorder(seen.clone(), PhantomData))), seen }
    }

    pub(crate) fn receive(&mut self, bytes: impl AsRef<[u8]>) -> Vec<Outcome> {
        self.channel.receive(bytes);
        self.seen.take()
    }

    pub(crate) fn order(&mut self, order: Order<C>) {
        assert!(self.channel.handle().send(order).is_ok());
        self.channel.run();
    }
}

/// All that `codec` makes of `bytes`, in reads of these sizes and with EOF after them.
pub(crate) fn decode_split(codec: &impl Framing, bytes: &[u8], sizes: &[usize]) -> Vec<Outcome> {
    let mut rig = Rig::new(codec.clone());
    receive_split(&mut rig.channel, bytes, sizes);
    rig.channel.receive_eof();
    let reason = rig.channel.close_reason().unwrap();
    assert!(reason.is_orderly(), "{reason}");
    rig.seen.take()
}

/// The same, where one read and single bytes must agree.
#[track_caller]
pub(crate) fn decode(codec: &impl Framing, bytes: impl AsRef<[u8]>) -> Vec<Outcome> {
    let whole = decode_split(codec, bytes.as_ref(), &[usize::MAX]);
    assert_eq!(decode_split(codec, bytes.as_ref(), &[1]), whole, "byte by byte");
    whole
}

pub(crate) fn encode(codec: &impl Framing, frame: impl AsRef<[u8]>) -> Outcome {
    let mut rig = Rig::new(codec.clone());
    rig.order(Order::Write(frame.as_ref().to_vec()));
    let output = rig.channel.take_output();
    let Some(refusal) = rig.seen.take().pop() else { return Ok(output) };
    assert_eq!(output, b"", "a refused frame was written in part");
    refusal
}
