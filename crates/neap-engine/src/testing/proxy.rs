//! A network between a node and one server, which the test can break.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;

/// How a message of a subscription begins.
const MESSAGE: &[u8] = b">3\r\n$7\r\nmessage\r\n";

/// What a slow connection adds in each direction.
const DELAY: Duration = Duration::from_millis(30);

#[derive(Debug)]
pub struct Proxy {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Debug, Default)]
struct State {
    is_cut: bool,
    /// How many connections, from the first, lose their subscriptions' messages.
    deaf: usize,
    /// How many connections, from the first, are slow.
    slow: usize,
    /// Whether subscriptions' messages are slow, on any connection.
    has_slow_messages: bool,
    connections: Vec<TcpStream>,
}

impl Proxy {
    pub fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let weak = Arc::downgrade(&proxy.state);
        thread::spawn(move || {
            while let (Ok((near, _)), Some(state)) = (listener.accept(), weak.upgrade()) {
                let mut state = state.lock();
                if !state.is_cut
                    && let Ok(far) = TcpStream::connect(server)
                {
                    relay(&near, &far, state.connections.len(), &weak);
                    relay(&far, &near, state.connections.len(), &weak);
                    state.connections.push(near);
                }
            }
        });
        proxy
    }

    /// Closes every connection, and each new one until it is mended.
    pub fn cut(&self) {
        let mut state = self.state.lock();
        state.is_cut = true;
        for connection in &state.connections {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    pub fn mend(&self) {
        self.state.lock().is_cut = false;
    }

    /// Delays the present connections, and not later ones.
    pub fn slow_down(&self) {
        let mut state = self.state.lock();
        state.slow = state.connections.len();
    }

    /// Delays the subscriptions' messages, so that each comes long after its publisher's reply.
    pub fn slow_down_messages(&self) {
        self.state.lock().has_slow_messages = true;
    }

    /// The present connections go on answering commands, but deliver no more messages.
    pub fn deafen(&self) {
        let mut state = self.state.lock();
        state.deaf = state.connections.len();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state = Arc::default();
        // Wakes the listener, which then ends.
        let _ = TcpStream::connect(self.address);
    }
}

fn relay(from: &TcpStream, to: &TcpStream, number: usize, state: &Weak<Mutex<State>>) {
    let (mut from, mut to, state) =
        (from.try_clone().unwrap(), to.try_clone().unwrap(), state.clone());
    to.set_nodelay(true).unwrap();
    thread::spawn(move || -> io::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let bytes = &mut buffer[..length];
            // As a push of an unknown kind it is ignored, and the replies around it stay whole.
            while state.upgrade().is_some_and(|state| number < state.lock().deaf)
                && let Some(at) = bytes.windows(MESSAGE.len()).position(|it| it == MESSAGE)
            {
                bytes[at + MESSAGE.len() - 3] = b'_';
            }
            if state.upgrade().is_some_and(|state| number < state.lock().slow) {
                thread::sleep(DELAY);
            }
            if state.upgrade().is_some_and(|state| state.lock().has_slow_messages)
                && bytes.starts_with(MESSAGE)
            {
                thread::sleep(5 * DELAY);
            }
            to.write_all(bytes)?;
        }
        to.shutdown(Shutdown::Both)
    });
}
