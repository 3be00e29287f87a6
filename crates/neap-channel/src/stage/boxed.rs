use std::fmt;
use std::time::Instant;

use crate::{ByteStage, Chunk, CloseReason, Input, Payload, Result, Stage, Wire};

/// A [`ByteStage`] whose type is erased, made by [`ByteStage::boxed`].
pub struct BoxStage(Box<dyn Erased>);

impl BoxStage {
    pub(super) fn new(stage: impl ByteStage) -> Self {
        Self(Box::new(stage))
    }
}

impl fmt::Debug for BoxStage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoxStage").finish_non_exhaustive()
    }
}

/// `Stage` has generic associated types, so it cannot be a trait object. This declares a twin that
/// can, and forwards each method in and out of it.
macro_rules! erase {
    (
        $(mut fn $change:ident $(<$lifecycle:lifetime>)? ($($arg:ident: $type:ty),*) -> $changed:ty;)*
        $(fn $ask:ident() -> $answer:ty;)*
    ) => {
        trait Erased {
            $(fn $change $(<$lifecycle>)? (&mut self, $($arg: $type),*) -> $changed;)*
            $(fn $ask(&self) -> $answer;)*
        }

        impl<S: ByteStage> Erased for S {
            $(fn $change $(<$lifecycle>)? (&mut self, $($arg: $type),*) -> $changed {
                Stage::$change(self, $($arg),*)
            })*
            $(fn $ask(&self) -> $answer { Stage::$ask(self) })*
        }

        impl Stage for BoxStage {
            type In<'a> = Chunk<'a>;
            type Out<'a> = Payload<'a>;

            $(fn $change $(<$lifecycle>)? (&mut self, $($arg: $type),*) -> $changed {
                self.0.$change($($arg),*)
            })*
            $(fn $ask(&self) -> $answer { self.0.$ask() })*
        }
    };
}

erase! {
    mut fn decode<'a>(input: &mut Input<'a>, wire: &mut Wire) -> Result<Option<Chunk<'a>>>;
    mut fn decode_last<'a>(input: &mut Input<'a>, wire: &mut Wire) -> Result<Option<Chunk<'a>>>;
    mut fn encode(bytes: Payload<'_>, wire: &mut Wire) -> Result;
    mut fn start(wire: &mut Wire) -> Result;
    mut fn flush(wire: &mut Wire) -> Result;
    mut fn timeout(wire: &mut Wire) -> Result;
    mut fn close(reason: &CloseReason, wire: &mut Wire) -> Result;
    mut fn closed(reason: &CloseReason, wire: &Wire) -> ();
    mut fn import(state: &[u8]) -> Result;
    fn export() -> Option<Vec<u8>>;
    fn is_ready() -> bool;
    fn deadline() -> Option<Instant>;
    fn max_buffered() -> usize;
}
