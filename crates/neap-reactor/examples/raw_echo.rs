//! The reactor alone: an echo server with back-pressure, which runs until its input is closed.
//!
//! ```sh
//! cargo run -p neap-reactor --example raw_echo
//! ```

use std::cell::RefCell;
use std::error::Error;
use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use neap_executor::{DEFAULT_SHUTDOWN_TIMEOUT, on_shutdown};
use neap_reactor::{Acceptor, Admission, Reactor, Registered, Watcher, bind};
use slab::Slab;
use socket2::Socket;

fn main() -> Result<(), Box<dyn Error>> {
    let executor = Reactor::builder().name("echo").build()?;
    let listener = bind(SocketAddr::from(([127, 0, 0, 1], 0)))?;
    println!("listening on {}; Ctrl-D stops", listener.local_addr()?.as_socket().unwrap());
    executor.call(|| serve(listener)).wait()??;

    io::copy(&mut io::stdin(), &mut io::sink())?;
    println!("{}", executor.shutdown_gracefully(Duration::ZERO, DEFAULT_SHUTDOWN_TIMEOUT).wait());
    Ok(())
}

fn serve(listener: Socket) -> io::Result<()> {
    let table = Rc::new(Connections::default());
    let acceptor = Acceptor::start(listener, move |socket, _peer| {
        let key = table.0.borrow().vacant_key() as u32;
        match Registered::new(socket, table.clone(), key) {
            Ok(socket) => {
                _ = table.0.borrow_mut().insert(Connection { socket, unsent: Vec::new() })
            }
            Err(error) => eprintln!("cannot register a connection: {error}"),
        }
        Admission::Taken
    })?;
    on_shutdown(|| drop(acceptor));
    Ok(())
}

#[derive(Default)]
struct Connections(RefCell<Slab<Connection>>);

impl Watcher for Connections {
    fn ready(self: Rc<Self>, key: u32) {
        let result = self.0.borrow_mut()[key as usize].echo();
        if result.is_err_and(|error| error.kind() != ErrorKind::WouldBlock) {
            self.close(key);
        }
    }

    fn close(self: Rc<Self>, key: u32) {
        self.0.borrow_mut().remove(key as usize);
    }
}

struct Connection {
    socket: Registered<Socket>,
    unsent: Vec<u8>,
}

impl Connection {
    /// Moves one buffer's worth. Nothing more is read until the peer has taken it.
    fn echo(&mut self) -> io::Result<()> {
        let Self { socket, unsent } = self;
        if unsent.is_empty() {
            let mut buffer = [0; 16 * 1024];
            match socket.read_stream(buffer.len(), |mut io| io.read(&mut buffer))? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                count => unsent.extend(&buffer[..count]),
            }
        }
        let sent = socket.write_stream(unsent.len(), |mut io| io.write(unsent))?;
        unsent.drain(..sent);
        if socket.is_writable() && (socket.is_readable() || !unsent.is_empty()) {
            socket.requeue();
        }
        Ok(())
    }
}
