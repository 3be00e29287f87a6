//! The steps that a successor goes through, from its first imported connection to serving.

use std::mem;

use anyhow::bail;
use neap_engine::{Engine, FinalState, ResumedClients, Resuming};

use crate::model::Event;

#[derive(Debug)]
pub(crate) enum Takeover {
    /// Connections are being imported, and note here what they need of the engine. A process
    /// without a predecessor stays in this state until it starts.
    Importing(ResumedClients),
    /// All is imported, and the predecessor has yet to commit. Nobody may notice this process.
    AwaitingCommit { engine: Resuming, events: Vec<Event> },
    /// This process is the node, or its takeover has failed.
    Over,
}

impl Takeover {
    pub(crate) fn clients(&mut self) -> anyhow::Result<&mut ResumedClients> {
        match self {
            Self::Importing(clients) => Ok(clients),
            _ => bail!("the connections have all been imported already"),
        }
    }

    /// Takes up the predecessor's final state, and its undelivered `events`.
    pub(super) fn resume(
        &mut self,
        engine: &Engine,
        state: FinalState,
        events: Vec<Event>,
    ) -> anyhow::Result<()> {
        let clients = mem::take(self.clients()?);
        *self = Self::AwaitingCommit { engine: engine.resume(state, clients)?, events };
        Ok(())
    }

    /// Returns what the engine starts with, and the events that go ahead of this process's own.
    pub(crate) fn finish(&mut self) -> (Option<Resuming>, Vec<Event>) {
        match mem::replace(self, Self::Over) {
            Self::AwaitingCommit { engine, events } => (Some(engine), events),
            Self::Importing(_) | Self::Over => (None, Vec::new()),
        }
    }
}

impl Default for Takeover {
    fn default() -> Self {
        Self::Importing(ResumedClients::default())
    }
}
