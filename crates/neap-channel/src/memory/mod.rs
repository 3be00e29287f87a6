mod setup;
mod socket;

use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use futures::executor::LocalPool;
use futures::task::LocalSpawnExt;
use neap_executor::ManualClock;

pub use setup::MemorySetup;
use socket::Socket;

use crate::driver::{Batch, Channel, Host, Imported, Inbox, Round, Transport};
use crate::pipeline::earliest;
use crate::{CloseReason, Drain, Handle, Limits, Pipeline, Result};

const READ_BYTES: usize = 64 * 1024;

/// A pipeline on a pretend socket and a pretend clock, for tests.
///
/// It runs the same code as a real connection does. The test plays the peer, and each call returns
/// when the pipeline, its events and its futures have nothing left to do. The peer's address is
/// `127.0.0.1:50000`, unless a [`MemorySetup`] says otherwise.
///
/// In its handlers and futures, `sleep`, `sleep_until` and `timeout` of `neap-executor` follow the
/// pretend clock.
///
/// ```
/// use neap_channel::{Context, Handler, MemoryChannel, Raw, Result};
///
/// struct Shout;
///
/// impl Handler for Shout {
///     type Stage = Raw;
///     type Event = ();
///
///     fn read(&mut self, cx: &mut Context<Self>, bytes: &[u8]) -> Result {
///         cx.write(bytes.to_ascii_uppercase())
///     }
/// }
///
/// let mut channel = MemoryChannel::new(Shout);
/// channel.receive("hello");
/// assert_eq!(channel.take_output(), b"HELLO");
/// ```
pub struct MemoryChannel<P: Pipeline> {
    connection: Connection<P>,
    inbox: Inbox<P::Event>,
    futures: LocalPool,
    buffer: Vec<u8>,
}

struct Connection<P: Pipeline> {
    channel: Channel<P>,
    socket: Socket,
    batch: Batch,
    clock: ManualClock,
}

/// Making one, and what the peer does.
impl<P: Pipeline> MemoryChannel<P> {
    /// Opens a connection with the default limits.
    pub fn new(pipeline: P) -> Self {
        Self::with_limits(pipeline, Limits::default())
    }

    /// Opens a connection. [`MemorySetup`] has further choices.
    pub fn with_limits(pipeline: P, limits: Limits) -> Self {
        MemorySetup::default().limits(limits).open(pipeline)
    }

    fn open(pipeline: P, MemorySetup { limits, peer, local, tls, window }: MemorySetup) -> Self {
        let channel = |host| {
            let mut channel = Channel::new(pipeline, host, 0, peer);
            if tls.is_some() {
                channel.state.rare().tls = tls;
            }
            channel
        };
        // An `Instant` has no other source. Only `advance` moves it from here.
        Self::start(channel, limits, Socket { window, local, ..Socket::default() }, Instant::now())
    }

    /// Moves the connection as a hand-over to another process does: `import` is given what the
    /// handler exported. It fails if the connection cannot move at this moment.
    pub fn hand_over<Q: Pipeline>(
        mut self,
        import: impl FnOnce(&[u8]) -> Result<Q>,
    ) -> Result<MemoryChannel<Q>> {
        self.run();
        let now = self.now();
        let Connection { channel, socket, .. } = self.connection;
        let exported = channel
            .export(now)
            .map_err(|cause| format!("the connection cannot be exported: {cause}"))?;
        let imported = Imported::new(import(&exported.handler)?, exported)?;
        Ok(MemoryChannel::start(
            |host| imported.into_channel(host, 0),
            channel.limits(),
            socket,
            now,
        ))
    }

    fn start(
        channel: impl FnOnce(Rc<Host<P::Event>>) -> Channel<P>,
        limits: Limits,
        socket: Socket,
        now: Instant,
    ) -> Self {
        let futures = LocalPool::new();
        let spawner = futures.spawner();
        let (host, inbox) = Host::new(limits, move |future| _ = spawner.spawn_local(future));
        let connection = Connection {
            channel: channel(host),
            socket,
            batch: Batch::default(),
            clock: ManualClock::new(now),
        };
        let mut this = Self { connection, inbox, futures, buffer: vec![0; READ_BYTES] };
        this.connection.round(|round| round.start());
        this.run();
        this
    }

    /// The peer sends `bytes`. While reading is paused they wait in the socket.
    pub fn receive(&mut self, bytes: impl AsRef<[u8]>) {
        self.connection.socket.input.extend(bytes.as_ref());
        self.run();
    }

    /// The peer ends its output.
    pub fn receive_eof(&mut self) {
        self.connection.socket.input_ended = true;
        self.run();
    }

    /// The peer resets the connection. As on Linux, what it sent before can still be read.
    pub fn reset(&mut self) {
        self.connection.socket.reset = true;
        self.run();
    }

    /// The peer takes what has been written so far.
    pub fn take_output(&mut self) -> Vec<u8> {
        self.run();
        mem::take(&mut self.connection.socket.output)
    }

    /// Lets `peer` play the peer: carries output and EOF both ways until neither has more to say.
    /// Each keeps its own clock.
    pub fn exchange<Q: Pipeline>(&mut self, peer: &mut MemoryChannel<Q>) {
        while self.carry_to(peer) | peer.carry_to(self) {}
    }

    fn carry_to<Q: Pipeline>(&mut self, peer: &mut MemoryChannel<Q>) -> bool {
        let output = self.take_output();
        let ended = self.is_output_closed() || self.connection.channel.is_closed();
        let socket = &mut peer.connection.socket;
        let has_news = !output.is_empty() || (ended && !socket.input_ended);
        socket.input_ended |= ended;
        peer.receive(output);
        has_news
    }

    /// The socket takes only so many more bytes, until the next call. `None`, the default, takes all.
    pub fn set_window(&mut self, bytes: impl Into<Option<usize>>) {
        self.connection.socket.window = bytes.into();
        self.run();
    }
}

/// What the server does.
impl<P: Pipeline> MemoryChannel<P> {
    /// Moves the clock on, stopping at each deadline on the way.
    pub fn advance(&mut self, duration: Duration) {
        self.run();
        let (clock, end) = (self.connection.clock.clone(), self.now() + duration);
        while let Some(next) =
            earliest(self.deadline(), clock.next_deadline()).filter(|at| *at <= end)
        {
            clock.advance_to(next);
            self.run();
        }
        clock.advance_to(end);
    }

    /// Asks the handler to drain. `None` if the connection was closing already.
    pub fn drain(&mut self) -> Option<Drain> {
        self.run();
        let answer = self.connection.round(|round| round.drain());
        self.run();
        answer.flatten()
    }

    /// Ends the connection at once, as a server does with [`CloseReason::Forced`] or
    /// [`CloseReason::Shutdown`].
    pub fn abort(&mut self, reason: CloseReason) {
        self.run();
        self.connection.round(|round| round.abort(reason));
        self.run();
    }

    /// Runs `future` beside the pipeline, as the connection's loop would.
    pub fn spawn(&mut self, future: impl Future<Output = ()> + 'static) {
        _ = self.futures.spawner().spawn_local(future);
        self.run();
    }

    /// A handle to the connection. What is sent through it arrives during the next call.
    pub fn handle(&mut self) -> Handle<P::Event> {
        self.connection.channel.handle()
    }

    /// Does whatever can be done: delivers events, polls futures that were woken, reads and writes.
    pub fn run(&mut self) {
        let Self { connection, inbox, futures, buffer } = self;
        loop {
            connection.clock.enter(|| futures.run_until_stalled());
            let had_mail = inbox.deliver(|_, mail| {
                connection.round(|round| mail.for_each(|mail| round.mail(mail)));
            });
            if connection.is_ready() {
                connection.round(|round| {
                    round.timeout();
                    round.read(buffer);
                });
            } else if !had_mail {
                break;
            }
        }
    }
}

/// Looking at it.
impl<P: Pipeline> MemoryChannel<P> {
    /// The pretend time.
    pub fn now(&self) -> Instant {
        self.connection.clock.now()
    }

    /// Whether the handshakes are over, so that the handler has been started.
    pub fn is_active(&self) -> bool {
        self.connection.channel.is_active()
    }

    /// When the pipeline next wants to be woken, if ever.
    pub fn deadline(&self) -> Option<Instant> {
        self.connection.channel.deadline()
    }

    /// How many bytes from the peer are still in the socket.
    pub fn unread(&self) -> usize {
        self.connection.socket.input.len()
    }

    /// How many bytes the socket has refused so far or, after the end, were never sent.
    pub fn queued(&self) -> usize {
        self.connection.channel.unsent()
    }

    /// How many writes to the socket took something: the system calls of a real connection.
    pub fn writes(&self) -> usize {
        self.connection.socket.writes
    }

    /// Whether the peer has been sent EOF.
    pub fn is_output_closed(&self) -> bool {
        self.connection.socket.output_ended
    }

    /// Why the connection is closing or has ended. Unlike [`close_reason`](Self::close_reason), it
    /// shows an error as soon as it happens, while the graceful close still waits for the peer.
    pub fn closing_reason(&self) -> Option<&CloseReason> {
        self.connection.channel.state.reason()
    }

    /// Why the connection ended, if it has. A graceful close ends only with the peer's EOF.
    pub fn close_reason(&self) -> Option<&CloseReason> {
        self.connection.channel.close_reason()
    }
}

impl<P: Pipeline> fmt::Debug for MemoryChannel<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryChannel")
            .field("channel", &self.connection.channel)
            .field("socket", &self.connection.socket)
            .finish_non_exhaustive()
    }
}

impl<P: Pipeline> Connection<P> {
    fn round<T>(&mut self, act: impl FnOnce(&mut Round<P>) -> T) -> Option<T> {
        if self.channel.is_closed() {
            return None;
        }
        let Self { channel, socket, batch, clock } = self;
        clock.enter(|| {
            let mut round = channel.round(socket, batch, clock.now());
            let outcome = act(&mut round);
            round.finish();
            Some(outcome)
        })
    }

    fn is_ready(&self) -> bool {
        let Self { channel, socket, clock, .. } = self;
        let readable = !socket.input.is_empty() || socket.input_ended || socket.reset;
        let writable = socket.window != Some(0) || socket.reset;
        (readable && channel.wants_input())
            || (writable && channel.has_output())
            || channel.deadline().is_some_and(|at| at <= clock.now())
            || (socket.is_read_closed() && channel.state.has_cancellable())
    }
}
