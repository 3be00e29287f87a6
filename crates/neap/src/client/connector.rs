use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use neap_channel::driver::Channel;
use neap_executor::{sleep, timeout};

use super::dial::dial;
use super::{Backoff, ReconnectingHandle};
use crate::drain::CountGuard;
use crate::worker::{Table, Worker};
use crate::{Address, CloseReason, Handle, Limits, Pipeline, SocketOptions};

/// Opens connections on the loop that awaits it: a server's worker, any other reactor, or the loop
/// of [`run`](crate::run). So the two sides of a proxy share a thread.
///
/// On a server's loop, outgoing connections outlive the accepted ones, and are then drained too.
///
/// ```no_run
/// use neap::{Connector, Context, Handler, Raw, Result};
///
/// struct Greet;
///
/// impl Handler for Greet {
///     type Stage = Raw;
///     type Event = ();
///
///     fn active(&mut self, cx: &mut Context<Self>) -> Result {
///         cx.write("hello\n")
///     }
///
///     fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
///         println!("{}", bytes.escape_ascii());
///         cx.close();
///         Ok(())
///     }
/// }
///
/// fn main() -> Result {
///     neap::run(async || {
///         let connection = Connector::new().connect("localhost:7000", Greet).await?;
///         connection.closed().await;
///         Ok(())
///     })
/// }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Connector {
    timeout: Duration,
    options: SocketOptions,
    limits: Limits,
    backoff: Backoff,
}

/// Why a connection could not be opened. It displays as one line, cause included.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The name was not found, no address answered, or time ran out.
    #[error("cannot connect to {address}: {cause}")]
    #[non_exhaustive]
    Unreachable {
        /// Where it was to lead.
        address: Address,
        /// What the system said of the last address, or [`ErrorKind::TimedOut`].
        cause: io::Error,
    },
    /// The connection ended before its stages had finished their handshakes.
    #[error("the handshake with {address} failed: {reason}")]
    #[non_exhaustive]
    Handshake {
        /// Where it led.
        address: Address,
        /// Why it ended.
        reason: CloseReason,
    },
    /// The loop is closing its outgoing connections, and opens no more.
    #[error("cannot connect, because the loop is stopping")]
    Stopping,
    /// The future was polled on a thread that is no reactor's.
    #[error("connecting needs a neap loop, such as that of `neap::run`")]
    NoLoop,
}

impl Connector {
    /// A connector with the default settings.
    pub fn new() -> Self {
        Self {
            timeout: Duration::from_secs(30),
            options: SocketOptions::default(),
            limits: Limits::default(),
            backoff: Backoff::default(),
        }
    }

    /// Bounds the name lookup, the attempts and the handshakes together. Each address gets an equal
    /// share of the time that is left. The default is 30 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets the options of its sockets.
    pub fn options(self, options: SocketOptions) -> Self {
        Self { options, ..self }
    }

    /// Sets the limits of its connections.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Sets the pauses of [`stay_connected`](Self::stay_connected).
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { backoff, ..self }
    }

    /// Connects, and resolves once the handler is active. Names are looked up off the loop.
    ///
    /// Dropping the future gives up the attempt. The handler's `closed` is called only if a socket
    /// was connected.
    pub fn connect<A: Into<Address>, P: Pipeline>(
        &self,
        address: A,
        pipeline: P,
    ) -> impl Future<Output = Result<Handle<P::Event>, ConnectError>> + use<A, P> {
        let (this, address) = (self.clone(), address.into());
        async move {
            let worker = Worker::try_current().ok_or(ConnectError::NoLoop)?;
            let opened = timeout(this.timeout, this.open(&worker, &address, pipeline)).await;
            let cause = ErrorKind::TimedOut.into();
            opened.unwrap_or(Err(ConnectError::Unreachable { address, cause }))
        }
    }

    /// Connects again, after a [pause](Self::backoff), whenever an attempt fails or the connection
    /// ends. `pipeline` is called for each attempt, and is given the error of the last, if that
    /// failed.
    ///
    /// It ends when `pipeline` returns `None` or the loop is stopping. Dropping the future ends it
    /// too, and leaves the current connection open.
    pub async fn stay_connected<P: Pipeline>(
        self,
        address: impl Into<Address>,
        pipeline: impl FnMut(Option<ConnectError>) -> Option<P>,
    ) -> Result<(), ConnectError> {
        self.stay_connected_with(ReconnectingHandle::new(), address, pipeline).await
    }

    /// Like [`stay_connected`](Self::stay_connected), and `handle` reaches each connection in turn.
    pub async fn stay_connected_with<P: Pipeline>(
        mut self,
        handle: ReconnectingHandle<P::Event>,
        address: impl Into<Address>,
        mut pipeline: impl FnMut(Option<ConnectError>) -> Option<P>,
    ) -> Result<(), ConnectError> {
        let _open = handle.keep_open();
        let (address, mut failure) = (address.into(), None);
        while let Some(pipeline) = pipeline(failure.take()) {
            match self.connect(address.clone(), pipeline).await {
                Ok(connection) => {
                    let opened = Instant::now();
                    handle.attach(&connection).await;
                    connection.closed().await;
                    self.backoff.note_uptime(opened.elapsed());
                }
                Err(ConnectError::NoLoop) => return Err(ConnectError::NoLoop),
                Err(error) => failure = Some(error),
            }
            if Worker::current().is_stopping() {
                break;
            }
            sleep(self.backoff.next_delay()).await;
        }
        Ok(())
    }

    async fn open<P: Pipeline>(
        &self,
        worker: &Rc<Worker>,
        address: &Address,
        pipeline: P,
    ) -> Result<Handle<P::Event>, ConnectError> {
        let unreachable = |cause| ConnectError::Unreachable { address: address.clone(), cause };
        let is_welcome = || if worker.is_stopping() { Err(ConnectError::Stopping) } else { Ok(()) };
        is_welcome()?;
        let (socket, peer) =
            dial(address, &self.options, self.timeout).await.map_err(unreachable)?;
        is_welcome()?;

        let (sender, opened) = oneshot::channel();
        let table = Table::for_outgoing(worker, self.limits, sender);
        worker.add_outgoing(Rc::downgrade(&table) as _);
        let (guard, mut opening) = (CountGuard::outgoing(&worker.status), Opening(None));
        let channel = |host, key| {
            let mut channel = Channel::new(pipeline, host, key, peer);
            opening.0 = Some(channel.handle());
            channel
        };
        table.insert(socket, guard, channel).map_err(unreachable)?;
        drop(table);

        match opened.await {
            Ok(Ok(())) => opening.0.take().ok_or(ConnectError::Stopping),
            Ok(Err(reason)) => Err(ConnectError::Handshake { address: address.clone(), reason }),
            Err(oneshot::Canceled) => Err(ConnectError::Stopping),
        }
    }
}

impl Default for Connector {
    fn default() -> Self {
        Self::new()
    }
}

/// Aborts a connection whose opener stopped waiting for it.
struct Opening<E>(Option<Handle<E>>);

impl<E> Drop for Opening<E> {
    fn drop(&mut self) {
        if let Some(connection) = &self.0 {
            connection.abort();
        }
    }
}
