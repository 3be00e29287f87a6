//! Opens listening sockets.

use std::io::{self};

use socket2::{SockAddr, Socket, Type};

/// Opens a non-blocking TCP or Unix listener with the largest backlog that the system allows.
///
/// A TCP listener has `SO_REUSEADDR`, so that a server can restart at once.
pub fn bind(address: impl Into<SockAddr>) -> io::Result<Socket> {
    bind_with(address, |_| Ok(()))
}

/// Like [`bind`], and lets `configure` set options before the socket is bound.
pub fn bind_with(
    address: impl Into<SockAddr>,
    configure: impl FnOnce(&Socket) -> io::Result<()>,
) -> io::Result<Socket> {
    let address = address.into();
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    if !address.is_unix() {
        socket.set_reuse_address(true)?;
    }
    socket.set_nonblocking(true)?;
    configure(&socket)?;
    socket.bind(&address)?;
    // The kernel cuts this down to its own limit.
    socket.listen(i32::MAX)?;
    Ok(socket)
}
