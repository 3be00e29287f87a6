//! Which values are pipelines.
//!
//! A value's shape is found first, and only then are its parts checked. If each tuple implemented
//! [`Pipeline`] itself, the compiler would list those tuples and not name the part that is wrong.

use super::application::Slot;
use super::layer::Layer;
use super::{Node, Pipeline};
use crate::{ByteStage, Handler, Raw, Stage};

impl<T: Shape<Parts: Assemble> + 'static> Pipeline for T {
    type Event = <T::Parts as Assemble>::Event;
    type Node = <T::Parts as Assemble>::Node;

    fn into_node(self) -> Self::Node {
        self.split().assemble()
    }
}

/// A handler, or a tuple of anything. Like the rest of this module, it cannot be named outside.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is no pipeline",
    note = "a pipeline is a handler of `Raw` bytes, or `(byte stages.., stage, handler)`"
)]
pub trait Shape {
    type Parts;

    fn split(self) -> Self::Parts;
}

/// Parts that fit together.
pub trait Assemble {
    type Event: Send + 'static;
    type Node: Node<Self::Event>;

    fn assemble(self) -> Self::Node;
}

#[derive(Debug)]
pub struct StageAndHandler<S, H>(S, H);

#[derive(Debug)]
pub struct ByteStageAndRest<S, P>(S, P);

impl<H: Handler> Shape for H {
    type Parts = StageAndHandler<Raw, H>;

    fn split(self) -> Self::Parts {
        StageAndHandler(Raw, self)
    }
}

impl<S, H> Shape for (S, H) {
    type Parts = StageAndHandler<S, H>;

    fn split(self) -> Self::Parts {
        StageAndHandler(self.0, self.1)
    }
}

macro_rules! layered {
    ($($part:ident $index:tt),*) => {
        impl<A, $($part),*> Shape for (A, $($part),*) {
            type Parts = ByteStageAndRest<A, ($($part),*)>;

            fn split(self) -> Self::Parts {
                ByteStageAndRest(self.0, ($(self.$index),*))
            }
        }
    };
}

layered!(B 1, C 2);
layered!(B 1, C 2, D 3);
layered!(B 1, C 2, D 3, E 4);
layered!(B 1, C 2, D 3, E 4, F 5);

impl<S: Stage, H: Handler<Stage = S>> Assemble for StageAndHandler<S, H> {
    type Event = H::Event;
    type Node = Slot<H>;

    fn assemble(self) -> Slot<H> {
        Slot::new(self.0, self.1)
    }
}

impl<S: ByteStage, P: Pipeline> Assemble for ByteStageAndRest<S, P> {
    type Event = P::Event;
    type Node = Layer<S, P::Node>;

    fn assemble(self) -> Self::Node {
        Layer::new(self.0, self.1.into_node())
    }
}
