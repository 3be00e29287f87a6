//! Ports for servers that are killed and started again.

use std::net::SocketAddr;

use socket2::{Domain, Socket, Type};

/// A free port. It is bound without listening, so that no other test gets it while its server is down.
#[derive(Debug)]
pub struct Port {
    pub address: SocketAddr,
    _held: Socket,
}

impl Port {
    pub fn reserve() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        Self { address: socket.local_addr().unwrap().as_socket().unwrap(), _held: socket }
    }
}
