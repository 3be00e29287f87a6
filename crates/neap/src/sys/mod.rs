//! The calls that differ between systems.

#[cfg_attr(not(target_os = "linux"), path = "no_passing.rs")]
mod passing;

pub(crate) use passing::{
    Process, make_room_for_descriptors, process_of_same_user, receive_with, send_with,
};
use socket2::Socket;

/// The most that Linux passes in one message.
pub(crate) const MAX_DESCRIPTORS: usize = 253;

/// The bytes that the kernel has taken, but the peer has not acknowledged.
///
/// A send buffer grows to 4 MiB by default, so a slow reader's whole backlog can sit there while
/// neap's own queue is empty. No safe wrapper offers `SIOCOUTQ`.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub(crate) fn unacknowledged(socket: &Socket) -> u64 {
    use std::os::fd::AsRawFd;

    let mut bytes: libc::c_int = 0;
    // SAFETY: the descriptor is open while `socket` is borrowed, and SIOCOUTQ, which has the number
    // of TIOCOUTQ, writes one `int` through the pointer. If it fails, `bytes` stays zero.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    bytes.try_into().unwrap_or(0)
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn unacknowledged(_: &Socket) -> u64 {
    0
}

/// A write to a closed socket must fail, and not raise SIGPIPE. On a Mac, socket2 sets an option.
#[cfg(target_os = "linux")]
pub(crate) const SEND_FLAGS: libc::c_int = libc::MSG_NOSIGNAL;

#[cfg(not(target_os = "linux"))]
pub(crate) const SEND_FLAGS: libc::c_int = 0;

#[cfg(target_os = "linux")]
pub(crate) fn is_listening(socket: &Socket) -> std::io::Result<bool> {
    socket.is_listener()
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn is_listening(_: &Socket) -> std::io::Result<bool> {
    Ok(true)
}
