//! A channel on its way to another process.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use zeroize::Zeroizing;

use super::{Channel, Host};
use crate::pipeline::{Node, Scope};
use crate::state::{Activation, Inflow, Lifecycle, Notice, Outflow, State};
use crate::{ChannelError, Pipeline, Result, TlsInfo};

/// A channel's whole state, as plain data.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exported {
    /// The peer's address, as the stages last set it.
    pub peer: Option<SocketAddr>,
    /// From the socket inwards: what each stage [exported](crate::Stage::export), and the input that
    /// it had not consumed. A stage's state may hold secrets.
    pub stages: Vec<(Zeroizing<Vec<u8>>, Vec<u8>)>,
    /// What its TLS handshake established, if it had one.
    pub tls: Option<TlsInfo>,
    /// How long the driver meant to keep it. The channel itself neither sets nor reads this.
    pub time_left: Option<Duration>,
    /// What the handler [exported](crate::Handler::export).
    pub handler: Vec<u8>,
    /// Whether the handler had become active.
    pub is_active: bool,
    /// The output that the transport had not taken. Its entries may share memory with those of
    /// other channels.
    pub unsent: Vec<Bytes>,
}

/// Why a channel could not be exported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unmovable {
    /// It holds the stage's type.
    #[error("`export` of the stage `{0}` returned `None`")]
    Stage(&'static str),
    /// It holds the handler's type.
    #[error("`export` of the handler `{0}` returned `None`")]
    Handler(&'static str),
    /// No other process could finish that future.
    #[error("a future of the handler was still running")]
    Awaiting,
    /// A direction has ended, or a drain has reached it.
    #[error("the connection was ending")]
    Ending,
}

/// A pipeline that has been given the state of an [`Exported`] one, and has not run yet.
pub struct Imported<P: Pipeline> {
    state: State,
    node: P::Node,
}

impl<P: Pipeline> Imported<P> {
    /// `pipeline` must have the same kinds of stages as the exported one. No callback is called.
    pub fn new(pipeline: P, exported: Exported) -> Result<Self> {
        let Exported { peer, stages, tls, is_active, unsent, .. } = exported;
        let (mut node, mut stages) = (pipeline.into_node(), stages.into_iter());
        node.import(&mut stages)?;
        if stages.next().is_some() {
            return Err(ChannelError::NotImportable.into());
        }
        let activation = if is_active { Activation::Imported } else { Activation::Pending };
        let mut state = State { peer, activation, stalled: true, ..State::default() };
        if tls.is_some() {
            state.rare().tls = tls;
        }
        unsent.into_iter().for_each(|entry| state.outbound.push(entry));
        Ok(Self { state, node })
    }

    /// Like [`Channel::new`].
    pub fn into_channel(self, host: Rc<Host<P::Event>>, key: u32) -> Channel<P> {
        let Self { state, node } = self;
        Channel { state, scope: Scope { host, key, handle: None, replacement: None }, node }
    }
}

impl<P: Pipeline> std::fmt::Debug for Imported<P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Imported").field("state", &self.state).finish_non_exhaustive()
    }
}

impl<P: Pipeline> Channel<P> {
    /// While it is frozen it reads nothing and no deadline passes, but events and writes go on. A
    /// round must follow the thaw.
    pub fn set_frozen(&mut self, is_frozen: bool) {
        self.state.frozen = is_frozen;
    }

    /// Whether it is open and waits for a future of its handler's, which no other process could.
    pub fn is_awaiting(&self) -> bool {
        self.state.lifecycle == Lifecycle::Open && self.state.running > 0
    }

    /// The entries of its queued output whose memory has another owner too.
    pub fn shared_output(&self) -> impl Iterator<Item = &Bytes> {
        self.state.outbound.entries().filter(|entry| !entry.is_unique())
    }

    /// A copy of its state, unless it is awaiting or ending, or a stage or the handler cannot move.
    pub fn export(&self, now: Instant) -> Result<Exported, Unmovable> {
        let State { lifecycle, inflow, outflow, notice, running, peer, outbound, .. } = &self.state;
        if (*lifecycle, *inflow, *outflow, *notice)
            != (Lifecycle::Open, Inflow::Open, Outflow::Open, Notice::None)
        {
            return Err(Unmovable::Ending);
        }
        if *running > 0 {
            return Err(Unmovable::Awaiting);
        }
        let mut exported = Exported { peer: *peer, ..Exported::default() };
        self.node.export(now, &mut exported)?;
        let tls = self.state.rare.as_ref().and_then(|rare| rare.tls.clone());
        Ok(Exported { tls, unsent: outbound.entries().cloned().collect(), ..exported })
    }
}
