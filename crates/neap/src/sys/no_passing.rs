//! Stands in for `passing` on other systems than Linux, where every hand-over is refused.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

fn unsupported<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "a hand-over needs Linux"))
}

pub(crate) fn send_with(_: &UnixStream, _: &[u8], _: &[BorrowedFd]) -> io::Result<usize> {
    unsupported()
}

pub(crate) fn receive_with(
    _: &UnixStream,
    _: &mut [u8],
    _: &mut Vec<OwnedFd>,
) -> io::Result<usize> {
    unsupported()
}

pub(crate) fn process_of_same_user(_: &UnixStream) -> io::Result<u32> {
    unsupported()
}

pub(crate) fn make_room_for_descriptors(_: impl AsFd, _: u32) {}

pub(crate) struct Process;

impl Process {
    pub(crate) fn open(_: u32) -> Self {
        Self
    }

    pub(crate) fn end(self, _: Duration) {}
}
