//! What the measurements need from Linux.

use std::io::{self, IoSliceMut, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
use nix::sys::time::TimeSpec;
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use socket2::{Domain, Socket, Type};

const THIS_THREAD: Pid = Pid::from_raw(0);

/// User and system time of all of a process's threads, from the scheduler's nanosecond clock.
pub(crate) fn cpu_time(pid: u32) -> Result<Duration> {
    Ok(clock_getcpuclockid(Pid::from_raw(pid.try_into()?))?.now()?.into())
}

/// Counted from the page tables, because the figure in `/proc/PID/status` is approximate.
pub(crate) fn resident_bytes(pid: u32) -> Result<u64> {
    let rollup = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let kib = rollup.lines().find_map(|line| line.strip_prefix("Rss:")?.strip_suffix("kB"));
    Ok(kib.context("smaps_rollup has no Rss")?.trim().parse::<u64>()? * 1024)
}

pub(crate) fn descriptors(pid: u32) -> Result<usize> {
    Ok(std::fs::read_dir(format!("/proc/{pid}/fd"))?.count())
}

pub(crate) fn terminate(pid: u32) -> Result<()> {
    Ok(kill(Pid::from_raw(pid.try_into()?), Signal::SIGTERM)?)
}

pub(crate) fn allowed_cores() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(THIS_THREAD)?;
    Ok((0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true)).collect())
}

/// Pins this thread, and with it the threads and processes that it starts from now on.
pub(crate) fn pin_to(cores: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cores.iter().try_for_each(|&core| set.set(core))?;
    sched_setaffinity(THIS_THREAD, &set).with_context(|| format!("cannot pin to cores {cores:?}"))
}

/// Lets this process, and each that it starts from now on, hold so many connections.
pub(crate) fn allow_connections(connections: usize) -> Result<()> {
    const OTHER_FILES: usize = 100;
    let needed = (connections + OTHER_FILES).try_into()?;
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    ensure!(
        hard >= needed,
        "{connections} connections need {needed} descriptors, but `ulimit -Hn` is {hard}"
    );
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?)
}

/// A load generator's blocking connection number `index`.
pub(crate) fn connect(
    address: SocketAddr,
    index: usize,
    timeout: Duration,
) -> io::Result<TcpStream> {
    let socket = load_socket(address, index)?;
    socket.connect_timeout(&address.into(), timeout)?;
    socket.set_read_timeout(Some(timeout))?;
    Ok(socket.into())
}

/// The socket for a load generator's connection number `index`.
///
/// Dropping it sends a reset, since thousands of sockets in TIME_WAIT would use up the ports.
pub(crate) fn load_socket(server: SocketAddr, index: usize) -> io::Result<Socket> {
    // The search for a free port takes milliseconds once a source address has used half of them.
    const PER_SOURCE: usize = 4096;
    let source = Ipv4Addr::from_bits(Ipv4Addr::LOCALHOST.to_bits() + (index / PER_SOURCE) as u32);

    let socket = Socket::new(Domain::for_address(server), Type::STREAM, None)?;
    if server.is_ipv4() && server.ip().is_loopback() {
        setsockopt(&socket, sockopt::IpBindAddressNoPort, &true)?;
        socket.bind(&SocketAddr::from((source, 0)).into())?;
    }
    socket.set_tcp_nodelay(true)?;
    socket.set_linger(Some(Duration::ZERO))?;
    Ok(socket)
}

/// Keeps the kernel's time of arrival, which stays true however late this process gets to read.
pub(crate) struct StampedStream {
    pub(crate) stream: TcpStream,
    /// When the last of the bytes that were read reached the socket.
    pub(crate) arrival: Option<SystemTime>,
}

impl StampedStream {
    pub(crate) fn new(stream: TcpStream) -> io::Result<Self> {
        setsockopt(&stream, sockopt::ReceiveTimestampns, &true)?;
        Ok(Self { stream, arrival: None })
    }
}

impl Read for StampedStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut control = nix::cmsg_space!(TimeSpec);
        let (descriptor, mut buffers) = (self.stream.as_raw_fd(), [IoSliceMut::new(buffer)]);
        let received =
            recvmsg::<()>(descriptor, &mut buffers, Some(&mut control), MsgFlags::empty())?;
        self.arrival = received.cmsgs()?.find_map(|message| match message {
            ControlMessageOwned::ScmTimestampns(at) => {
                Some(SystemTime::UNIX_EPOCH + Duration::from(at))
            }
            _ => None,
        });
        Ok(received.bytes)
    }
}

impl Write for StampedStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

/// `None` in place of `WouldBlock`.
pub(crate) fn if_ready<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
