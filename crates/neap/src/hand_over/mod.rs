//! Hands a server's listeners and connections to the process that replaces it.
//!
//! ```text
//! successor                           predecessor
//! Hello          -------------->
//!                <--------------      Offer: the listeners, and the estate's bulk
//! Ready          -------------->      lets futures finish, and stops accepting and reading
//!                <--------------      Rest: what the estate has gained since
//!                <--------------      Connections, in batches, while the loops stand still,
//!                                     and a Block for each buffer that their output shares
//!                <--------------      End
//! Imported       -------------->      decides
//!                <--------------      Commit
//! ```
//!
//! Until the commit the successor touches no socket, and the predecessor has changed nothing that
//! it cannot undo. After it, the predecessor never runs a connection that has moved. So only one
//! process ever goes on from an exported state, which TLS depends on.

mod connections;
mod error;
mod estate;
mod exporter;
#[cfg(any(feature = "__fuzz", all(test, target_os = "linux")))]
#[cfg_attr(not(feature = "__fuzz"), allow(unreachable_pub))]
pub mod fuzz;
mod importer;
mod link;
mod paused_loops;
mod predecessor;
mod shared_output;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod wiped;
mod wire;
mod workload;

use std::fmt;
use std::fs::{self, Permissions};
use std::ops::RangeInclusive;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;

pub use error::HandOverError;
pub use estate::{Estate, Parcel};
pub(crate) use exporter::Exporter;
pub(crate) use importer::{Imports, take_over};
pub use predecessor::Predecessor;

use crate::worker::Worker;
use crate::{BoxPipeline, Limits, Listener, Pipeline, Result, StartError};

/// Lets a server take over from the one that runs, and hand over to the next in its turn. Give it to
/// [`ServerBuilder::hand_over`](crate::ServerBuilder::hand_over).
///
/// The listeners move, and each connection whose stages and handler [export](crate::Handler::export)
/// their state. The old server drains the rest, and stops. If anything fails before its commit, it
/// serves on and kills the successor; one that hangs in the pause is given 2 s. Its import gets
/// more time: 50 µs for each connection, and about 0.1 s for each MB of state beyond 4 MiB and 2 KiB
/// a connection. Only Linux is supported.
#[must_use]
pub struct HandOver {
    path: PathBuf,
    pub(crate) imports: MakeImports,
    versions: RangeInclusive<u32>,
    futures_timeout: Duration,
    pub(crate) estate: Box<dyn Estate>,
    /// The outer `None` means that no search for a predecessor has been made yet.
    predecessor: Option<Option<Predecessor>>,
}

/// Its last argument says whether the connections are an admin listener's.
pub(crate) type MakeImports =
    Arc<dyn Fn(&Rc<Worker>, Limits, bool) -> Rc<dyn Imports> + Send + Sync>;

impl HandOver {
    /// The two processes meet at the Unix socket `path`, which only the same user can open.
    ///
    /// `import` makes a connection's pipeline from what its handler exported, with the same kinds of
    /// stages. It runs on the connection's loop, before the commit, and an error fails the whole
    /// hand-over. These connections get the [server's limits](crate::ServerBuilder::limits), and
    /// admin connections those of the first [admin listener](Listener::admin).
    pub fn new<P: Pipeline>(
        path: impl Into<PathBuf>,
        import: impl Fn(&[u8]) -> Result<P> + Send + Sync + 'static,
    ) -> Self {
        Self {
            path: path.into(),
            imports: importer::imports(import),
            versions: 1..=1,
            futures_timeout: Duration::from_secs(2),
            estate: Box::new(estate::NoState),
            predecessor: None,
        }
    }

    /// For a server whose connections never move, such as one of HTTP. The successor takes the
    /// listeners, so that no client is refused, and the old server drains its connections.
    pub fn listeners_only(path: impl Into<PathBuf>) -> Self {
        let import =
            |_: &[u8]| Err::<BoxPipeline<()>, _>("this server imports no connection".into());
        // No version lies in this range, so no predecessor sends a connection.
        Self::new(path, import).versions(RangeInclusive::new(1, 0)).patience(Duration::ZERO)
    }

    /// The versions of the handlers' state that `import` reads, of which they export the last. From
    /// a server that exports another, only the listeners move. The default is `1..=1`.
    pub fn versions(self, versions: RangeInclusive<u32>) -> Self {
        Self { versions, ..self }
    }

    /// How long the handlers' futures may take to finish, after which their connections stay behind.
    /// The default is 2 s.
    ///
    /// Only those connections stop reading meanwhile. Then all stop, and wait up to 500 ms more, or
    /// `patience` if that is less, for futures that have begun since. The futures of
    /// [admin](Listener::admin) connections come last, and all connections wait for them.
    pub fn patience(self, patience: Duration) -> Self {
        Self { futures_timeout: patience, ..self }
    }

    /// Has the application's own state move as well.
    pub fn estate(self, estate: impl Estate) -> Self {
        Self { estate: Box::new(estate), ..self }
    }

    /// For an application that has [looked](Predecessor::find) already, or is not to take over.
    pub fn predecessor(self, predecessor: Option<Predecessor>) -> Self {
        Self { predecessor: Some(predecessor), ..self }
    }

    pub(crate) fn find_predecessor(&mut self) -> Outcome<Option<Predecessor>> {
        self.predecessor
            .take()
            .map_or_else(|| Predecessor::find(&self.path, self.versions.clone()), Ok)
    }

    /// The socket that successors connect to.
    pub(crate) fn socket(&self, predecessor: Option<&Predecessor>) -> Result<Socket, StartError> {
        if let Some(predecessor) = predecessor {
            return Ok(predecessor.socket.try_clone()?);
        }
        let socket = Listener::from(&*self.path).bind(None)?;
        // A process that connects before the mode is set still has its user checked.
        fs::set_permissions(&self.path, Permissions::from_mode(0o600))?;
        Ok(socket)
    }
}

impl fmt::Debug for HandOver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HandOver").field("path", &self.path).finish_non_exhaustive()
    }
}

type Outcome<T = ()> = std::result::Result<T, HandOverError>;
