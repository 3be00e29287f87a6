//! Reads what a proxy in front of the gateway adds, and tells the operator what it gets wrong.

use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use ipnet::IpNet;
use neap::CloseReason;
use neap::codec::http::{Request, RequestError};
use neap::codec::proxy::ProxyError;
use neap::codec::tls::{TlsError, rustls};
use neap_engine::Refusal;

const NO_UPGRADE: Refusal = Refusal::new(
    "a WebSocket handshake asks for no upgrade; have the proxy use HTTP/1.1 and pass the Upgrade \
     and Connection headers",
    "listeners",
);
const OTHER_HEADER: Refusal = Refusal::new(
    "a client's address in Forwarded or X-Real-IP is ignored; have the proxy send X-Forwarded-For",
    "listeners.trusted_proxies",
);
const NO_PROXY_HEADER: Refusal = Refusal::new(
    "a connection has no PROXY header; have the proxy send one, also in its health checks",
    "listeners.proxy_protocol",
);
const NOT_HTTP: Refusal = Refusal::new(
    "a request is not HTTP/1; if it begins with a PROXY header or TLS, set proxy_protocol or tls",
    "listeners",
);
const NOT_TLS: Refusal = Refusal::new(
    "a connection does not speak TLS; use wss://, or set proxy_protocol if it has a PROXY header",
    "listeners.tls",
);

/// Follows `X-Forwarded-For` from its end, for as long as the hop that wrote an entry is trusted.
/// Whatever stands before that is the client's own invention.
pub(super) fn client_behind(
    peer: IpAddr,
    request: &Request,
    trusted: &[IpNet],
    now: Instant,
) -> IpAddr {
    let is_trusted = |hop| trusted.iter().any(|network| network.contains(&hop));
    let mut entries: Vec<_> = request.tokens("x-forwarded-for").collect();
    if entries.is_empty()
        && is_trusted(peer)
        && request.header("forwarded").or(request.header("x-real-ip")).is_some()
    {
        OTHER_HEADER.log(now);
    }
    let mut hop = peer;
    while is_trusted(hop)
        && let Some(earlier) = entries.pop().and_then(forwarded_address)
    {
        hop = earlier.to_canonical();
    }
    hop
}

/// Some proxies add quotes, brackets, the client's port or an IPv6 zone.
fn forwarded_address(entry: &str) -> Option<IpAddr> {
    let bare = entry.trim_matches('"').trim_start_matches('[').split([']', '%']).next()?;
    bare.parse().ok().or_else(|| bare.parse().ok().map(|it: SocketAddr| it.ip()))
}

/// Call it for a handshake that was refused. nginx drops these headers unless told otherwise.
pub(super) fn log_lost_upgrade(request: &Request, now: Instant) {
    let upgrades = request.has_token("upgrade", "websocket")
        && request.has_token("connection", "upgrade")
        && request.minor_version() == 1;
    if !upgrades && request.header("sec-websocket-key").is_some() {
        NO_UPGRADE.log(now);
    }
}

/// Call it for a connection that ended before it was admitted.
pub(crate) fn log_wrong_protocol(reason: &CloseReason, now: Instant) {
    let CloseReason::Error(error) = reason else { return };
    if let Some(ProxyError::Missing) = error.downcast_ref() {
        NO_PROXY_HEADER.log(now);
    } else if let Some(RequestError::Malformed(_)) = error.downcast_ref() {
        NOT_HTTP.log(now);
    } else if let Some(TlsError::Protocol(rustls::Error::InvalidMessage(_))) = error.downcast_ref()
    {
        NOT_TLS.log(now);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_spelling_of_an_address_gives_that_address(ip: IpAddr, port: u16) {
            let with_port = SocketAddr::new(ip, port).to_string();
            for entry in [ip.to_string(), format!("[{ip}]"), format!("{with_port:?}"), with_port] {
                prop_assert_eq!(forwarded_address(&entry), Some(ip));
            }
        }
    }
}
