//! Descriptors that pass to another process, and that process.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::{
    Pid, PidfdFlags, Resource, Signal, geteuid, getpid, getrlimit, pidfd_open, pidfd_send_signal,
};

use super::MAX_DESCRIPTORS;

const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

pub(crate) fn send_with(
    stream: &UnixStream,
    bytes: &[u8],
    descriptors: &[BorrowedFd],
) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other(format!("more than {MAX_DESCRIPTORS} descriptors at once")));
    }
    Ok(sendmsg(stream, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
}

pub(crate) fn receive_with(
    stream: &UnixStream,
    buffer: &mut [u8],
    descriptors: &mut Vec<OwnedFd>,
) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let buffers = &mut [IoSliceMut::new(buffer)];
    let received = recvmsg(stream, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)?;
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(passed) = message {
            descriptors.extend(passed);
        }
    }
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(io::Error::other(
            "the limit on descriptors is too low for all the connections",
        ));
    }
    Ok(received.bytes)
}

/// The id of the process at the other end.
pub(crate) fn process_of_same_user(stream: &UnixStream) -> io::Result<u32> {
    // Not through rustix, whose type cannot hold the id 0.
    let peer = getsockopt(stream, PeerCredentials)?;
    let problem = match peer.pid() {
        _ if peer.uid() != geteuid().as_raw() => "the other process belongs to another user",
        0 => "the other process is in another PID namespace, such as a container's",
        id => return Ok(id.cast_unsigned()),
    };
    Err(io::Error::new(io::ErrorKind::PermissionDenied, problem))
}

/// Grows the table of descriptors in one step. Each doubling waits for all the process's threads,
/// for milliseconds that must not fall into the pause.
pub(crate) fn make_room_for_descriptors(any: impl AsFd, count: u32) {
    let highest = getrlimit(Resource::Nofile).current.map_or(u64::MAX, |limit| limit - 1);
    let wanted = highest.min(u64::from(count) * 5 / 4 + 256);
    // If it fails, the table grows as it is filled.
    _ = rustix::io::fcntl_dupfd_cloexec(any, wanted.try_into().unwrap_or(0));
}

/// A handle to another process, which stays valid even if the process's id is reused.
pub(crate) struct Process(Option<OwnedFd>);

impl Process {
    pub(crate) fn open(id: u32) -> Self {
        let other = Pid::from_raw(id.cast_signed()).filter(|&pid| pid != getpid());
        Self(other.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok()))
    }

    /// Kills the process, unless it exits within `grace`.
    pub(crate) fn end(self, grace: Duration) {
        let Some(process) = self.0 else { return };
        _ = poll(&mut [PollFd::new(&process, PollFlags::IN)], grace.try_into().ok().as_ref());
        // This fails only if the process has exited already.
        _ = pidfd_send_signal(&process, Signal::KILL);
    }
}
