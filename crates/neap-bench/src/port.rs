//! A loopback port that stays ours while its server is down.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use socket2::{Domain, Socket, Type};

/// Bound but not listening: the kernel hands the port to nobody else, and a server that sets
/// `SO_REUSEADDR` can still listen on it.
pub(crate) struct Port {
    pub(crate) address: SocketAddr,
    _claim: Socket,
}

impl Port {
    pub(crate) fn reserve() -> io::Result<Self> {
        let claim = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        claim.set_reuse_address(true)?;
        claim.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
        let address = claim.local_addr()?.as_socket().expect("an IPv4 socket has an IP address");
        Ok(Self { address, _claim: claim })
    }
}
