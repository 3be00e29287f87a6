use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use socket2::SockAddr;

/// Where to listen or connect, made with `into`.
///
/// | From | Means |
/// |---|---|
/// | `"example.com:80"`, `"10.0.0.1:80"`, `"[::1]:80"` | TCP, at each address of that host in turn |
/// | `SocketAddr`, or a `Vec` of them | TCP, at each in turn |
/// | `Path`, `PathBuf`, `"unix:/run/chat.sock"` | a Unix socket |
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Address(Kind);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Kind {
    Name(String),
    Known(Vec<SocketAddr>),
    Unix(PathBuf),
}

impl Address {
    /// Whether [`resolve`](Self::resolve) blocks.
    pub(crate) fn needs_lookup(&self) -> bool {
        matches!(self.0, Kind::Name(_))
    }

    pub(crate) fn resolve(&self) -> io::Result<Vec<SockAddr>> {
        Ok(match &self.0 {
            Kind::Name(name) => name.to_socket_addrs()?.map(SockAddr::from).collect(),
            Kind::Known(addresses) => addresses.iter().copied().map(SockAddr::from).collect(),
            Kind::Unix(path) => vec![SockAddr::unix(path)?],
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Name(name) => write!(f, "{}", name.escape_debug()),
            Kind::Known(addresses) if addresses.len() == 1 => addresses[0].fmt(f),
            Kind::Known(addresses) => write!(f, "{addresses:?}"),
            Kind::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

impl From<&str> for Address {
    fn from(text: &str) -> Self {
        match (text.strip_prefix("unix:"), text.parse::<SocketAddr>()) {
            (Some(path), _) => Path::new(path).into(),
            (None, Ok(address)) => address.into(),
            (None, Err(_)) => Self(Kind::Name(text.to_owned())),
        }
    }
}

impl From<&String> for Address {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl From<String> for Address {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        vec![address].into()
    }
}

impl From<Vec<SocketAddr>> for Address {
    fn from(addresses: Vec<SocketAddr>) -> Self {
        Self(Kind::Known(addresses))
    }
}

impl From<&Path> for Address {
    fn from(path: &Path) -> Self {
        path.to_owned().into()
    }
}

impl From<PathBuf> for Address {
    fn from(path: PathBuf) -> Self {
        Self(Kind::Unix(path))
    }
}
