use std::time::Instant;

use super::decoder::{Decoder, Inside, Leftover};
use super::{Node, Scope, Signal, Stages, earliest};
use crate::driver::{Exported, Unmovable};
use crate::{ByteStage, Chunk, Result, Wire};

/// A byte stage and the rest of the pipeline inside it.
#[derive(Debug)]
pub struct Layer<S, N> {
    decoder: Decoder<S>,
    inner: N,
}

impl<S: ByteStage, N> Layer<S, N> {
    pub(super) fn new(stage: S, inner: N) -> Self {
        Self { decoder: Decoder::new(stage), inner }
    }
}

impl<E, S: ByteStage, N: Node<E>> Node<E> for Layer<S, N> {
    #[inline]
    fn handle(&mut self, signal: Signal<'_, E>, wire: &mut Wire, scope: &mut Scope<E>) {
        self.decoder.handle(signal, wire, &mut Next { node: &mut self.inner, scope });
    }

    fn deadline(&self) -> Option<Instant> {
        earliest(self.decoder.stage.deadline(), self.inner.deadline())
    }

    fn prefetch(&self) {
        self.inner.prefetch();
    }

    fn adopt(&mut self, leftover: Leftover) {
        self.decoder.leftover = leftover;
    }

    fn export(&self, now: Instant, into: &mut Exported) -> Result<(), Unmovable> {
        self.decoder.export(into)?;
        self.inner.export(now, into)
    }

    fn import(&mut self, stages: &mut Stages) -> Result {
        self.decoder.import(stages)?;
        self.inner.import(stages)
    }
}

struct Next<'a, N, E> {
    node: &'a mut N,
    scope: &'a mut Scope<E>,
}

impl<E, S: ByteStage, N: Node<E>> Inside<S> for Next<'_, N, E> {
    type Event = E;

    #[inline]
    fn deliver(&mut self, mut chunk: Chunk<'_>, stage: &mut S, wire: &mut Wire) {
        self.signal(Signal::Read(&mut chunk), stage, wire);
    }

    #[inline]
    fn signal(&mut self, signal: Signal<'_, E>, stage: &mut S, wire: &mut Wire) {
        wire.through(stage, |wire| self.node.handle(signal, wire, self.scope));
    }
}
