use std::fmt;
use std::time::Instant;

use super::{Leftover, Node, Pipeline, Scope, Signal, Stages};
use crate::driver::{Exported, Unmovable};
use crate::{Result, Wire};

/// A [`Pipeline`] whose type is erased, so that one function can give any of several.
pub struct BoxPipeline<E>(Box<dyn Node<E>>);

impl<E> BoxPipeline<E> {
    /// Erases the type of `pipeline`.
    pub fn new(pipeline: impl Pipeline<Event = E>) -> Self {
        Self(Box::new(pipeline.into_node()))
    }
}

impl<E: Send + 'static> Pipeline for BoxPipeline<E> {
    type Event = E;
    type Node = Box<dyn Node<E>>;

    fn into_node(self) -> Self::Node {
        self.0
    }
}

impl<E> fmt::Debug for BoxPipeline<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoxPipeline").finish_non_exhaustive()
    }
}

impl<E: 'static> Node<E> for Box<dyn Node<E>> {
    #[inline]
    fn handle(&mut self, signal: Signal<'_, E>, wire: &mut Wire, scope: &mut Scope<E>) {
        (**self).handle(signal, wire, scope);
        if let Some(replacement) = (**self).take_replacement() {
            *self = replacement;
        }
    }

    fn deadline(&self) -> Option<Instant> {
        (**self).deadline()
    }

    fn prefetch(&self) {
        (**self).prefetch();
    }

    fn adopt(&mut self, leftover: Leftover) {
        (**self).adopt(leftover);
    }

    fn export(&self, now: Instant, into: &mut Exported) -> Result<(), Unmovable> {
        (**self).export(now, into)
    }

    fn import(&mut self, stages: &mut Stages) -> Result {
        (**self).import(stages)
    }
}
