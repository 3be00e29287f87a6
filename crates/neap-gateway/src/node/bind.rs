//! Binds the addresses of the listeners and the API, which may share a port.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use anyhow::{Context, anyhow, ensure};
use neap::Predecessor;
use socket2::SockRef;

use super::systemd::PassedSockets;
use crate::settings::Settings;

/// A socket for each client listener. Only those that nobody has passed in are bound anew.
pub(super) fn bind_listeners(
    settings: &Settings,
    mut passed: PassedSockets,
    mut predecessor: Option<&mut Predecessor>,
) -> anyhow::Result<Vec<TcpListener>> {
    let sockets = settings.listeners.iter().map(|listener| {
        let address = listener.address;
        let inherited = predecessor.as_mut().and_then(|it| it.listener(address));
        if let Some((socket, predecessor)) = inherited.as_ref().zip(predecessor.as_deref_mut()) {
            ensure_ipv4_stays(socket, predecessor, settings)?;
        }
        match inherited.or_else(|| passed.take(address)) {
            Some(inherited) => Ok(inherited),
            None => bind(address, settings).with_context(|| format!("cannot listen on {address}")),
        }
    });
    sockets.collect()
}

pub(super) fn bind_api(
    settings: &Settings,
    inherited: Option<TcpListener>,
) -> anyhow::Result<TcpListener> {
    let address = settings.api.address;
    let fits = |bound: SocketAddr| {
        bound.ip() == address.ip() && [0, bound.port()].contains(&address.port())
    };
    match inherited.filter(|listener| listener.local_addr().is_ok_and(fits)) {
        Some(listener) => Ok(listener),
        None => bind(address, settings)
            .with_context(|| format!("cannot listen on {address} for the API")),
    }
}

/// `[::]` also takes IPv4 clients, unless the settings have an IPv4 address with the same port.
fn bind(address: SocketAddr, settings: &Settings) -> anyhow::Result<TcpListener> {
    let socket = neap::reactor::bind_with(address, |socket| {
        if leaves_ipv4_to_another(address, settings) { socket.set_only_v6(true) } else { Ok(()) }
    });
    socket.map(Into::into).map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => overlap(address, settings).unwrap_or_default(),
            ErrorKind::AddrNotAvailable => "; this machine has no such address".into(),
            ErrorKind::PermissionDenied => "; a port below 1024 needs CAP_NET_BIND_SERVICE".into(),
            _ => String::new(),
        };
        anyhow!("{error}{remedy}")
    })
}

/// Refuses an upgrade from `0.0.0.0` and `[::]` to `[::]` alone. A bound socket cannot begin to
/// take IPv4, so those clients would silently lose their listener.
fn ensure_ipv4_stays(
    inherited: &TcpListener,
    predecessor: &mut Predecessor,
    settings: &Settings,
) -> anyhow::Result<()> {
    let address = inherited.local_addr()?;
    if address.ip() == Ipv6Addr::UNSPECIFIED && !leaves_ipv4_to_another(address, settings) {
        let ipv4 = SocketAddr::from((Ipv4Addr::UNSPECIFIED, address.port()));
        ensure!(
            !SockRef::from(inherited).only_v6()? || predecessor.listener(ipv4).is_none(),
            "the running gateway's socket at {address} takes no IPv4 clients; keep the listener \
             at {ipv4}, or restart instead of upgrading"
        );
    }
    Ok(())
}

fn leaves_ipv4_to_another(address: SocketAddr, settings: &Settings) -> bool {
    address.ip() == Ipv6Addr::UNSPECIFIED && on_same_port(address, settings).any(|it| it.is_ipv4())
}

/// Says which other address in the settings may be the reason why `address` is in use.
fn overlap(address: SocketAddr, settings: &Settings) -> Option<String> {
    let mut others = on_same_port(address, settings);
    let is_wildcard = |it: &SocketAddr| it.ip().is_unspecified();
    let same_family = on_same_port(address, settings)
        .find(|it| it.is_ipv4() == address.is_ipv4() && (is_wildcard(it) || is_wildcard(&address)));
    if let Some(other) = same_family {
        return Some(format!("; it overlaps {other}, so remove one or change its port"));
    }
    let other = others.find(|it| it.is_ipv6() && is_wildcard(it))?;
    Some(format!(
        "; if the socket at {other} came from the running gateway or systemd, it takes IPv4 too, \
         so remove {address}, or restart (with BindIPv6Only=ipv6-only in a socket unit)"
    ))
}

/// The other addresses in the settings that have the port of `address`.
fn on_same_port(address: SocketAddr, settings: &Settings) -> impl Iterator<Item = SocketAddr> {
    let all = settings.addresses().map(|(_, other)| other);
    all.filter(move |other| {
        *other != address && other.port() == address.port() && other.port() != 0
    })
}
