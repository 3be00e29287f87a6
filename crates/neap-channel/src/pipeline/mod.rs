//! A pipeline is a chain of nodes, typed from end to end. A signal enters at the socket's end, and
//! each node passes it inwards while lending out its stage as the way back.

mod application;
mod boxed;
mod decoder;
mod layer;
mod shape;

use std::rc::Rc;
use std::time::Instant;

pub use boxed::BoxPipeline;
use decoder::Leftover;

use crate::driver::{Exported, Host, Unmovable};
use crate::{CloseReason, Handle, Result, Wire};

/// A connection's stages and handler, written as a tuple from the socket inwards.
///
/// | Value | Meaning |
/// |---|---|
/// | `handler` | a handler of [`Raw`](crate::Raw) bytes |
/// | `(stage, handler)` | a handler behind its [`Stage`](crate::Handler::Stage) |
/// | `(tls, stage, handler)` | the same behind up to four [`ByteStage`](crate::ByteStage)s |
///
/// Only these and [`BoxPipeline`] implement it. Parts that do not fit are refused by the compiler.
/// Here `Raw` gives no stream to stack on:
///
/// ```compile_fail,E0271
/// # use neap_channel::*;
/// # struct Echo;
/// # impl Handler for Echo {
/// #     type Stage = Raw;
/// #     type Event = ();
/// #     fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result { cx.write(bytes) }
/// # }
/// MemoryChannel::new((Raw, Raw, Echo));
/// ```
#[diagnostic::on_unimplemented(
    note = "a pipeline is `(byte stages.., stage, handler)`, where `stage` is the handler's `Stage`"
)]
pub trait Pipeline: 'static {
    /// The handler's [`Event`](crate::Handler::Event).
    type Event: Send + 'static;

    #[doc(hidden)]
    type Node: Node<Self::Event>;

    #[doc(hidden)]
    fn into_node(self) -> Self::Node;
}

/// One link of the chain. It is public only to appear in [`Pipeline`], and cannot be named outside.
pub trait Node<E>: 'static {
    fn handle(&mut self, signal: Signal<'_, E>, wire: &mut Wire, scope: &mut Scope<E>);

    /// The earliest deadline of this node's stage and those inside it.
    fn deadline(&self) -> Option<Instant>;

    /// See [`Handler::prefetch`](crate::Handler::prefetch).
    fn prefetch(&self);

    /// Takes over the bytes that the node it replaces had not decoded.
    fn adopt(&mut self, leftover: Leftover);

    /// Adds this node's state and that of those inside it, unless one of them cannot move.
    fn export(&self, now: Instant, into: &mut Exported) -> Result<(), Unmovable>;

    fn import(&mut self, stages: &mut Stages) -> Result;

    /// Gives up the node that has replaced this one, so that repeated upgrades do not nest.
    fn take_replacement(&mut self) -> Option<Box<dyn Node<E>>> {
        None
    }
}

/// What is left of [`Exported::stages`].
pub(crate) type Stages = std::vec::IntoIter<(zeroize::Zeroizing<Vec<u8>>, Vec<u8>)>;

#[derive(Debug)]
pub enum Signal<'a, E> {
    Start,
    Read(&'a mut [u8]),
    /// Decode what the stages hold, from the handler outwards.
    Resume,
    /// Input has ended. It is repeated after a pause, until the handler has heard.
    End,
    ReadComplete,
    Event(E),
    Writability,
    Timeout,
    Drain,
    Flush,
    CloseOutput(&'a CloseReason),
    Closed(&'a CloseReason),
}

/// The part of a connection's state that depends on its event type.
pub struct Scope<E> {
    pub(crate) host: Rc<Host<E>>,
    pub(crate) key: u32,
    /// Made on first use: most connections of a plain request-reply server never need one.
    pub(crate) handle: Option<Handle<E>>,
    pub(crate) replacement: Option<Box<dyn Node<E>>>,
}

impl<E> Scope<E> {
    pub(crate) fn handle(&mut self) -> Handle<E> {
        self.handle.get_or_insert_with(|| Handle::new(self.host.mailbox.clone(), self.key)).clone()
    }
}

impl<E> Drop for Scope<E> {
    fn drop(&mut self) {
        if let Some(handle) = &self.handle {
            handle.mark_closed();
        }
    }
}

impl<E> std::fmt::Debug for Scope<E> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scope").field("key", &self.key).finish_non_exhaustive()
    }
}

pub(crate) fn earliest(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    a.into_iter().chain(b).min()
}
