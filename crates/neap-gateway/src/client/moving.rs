//! A connection on its way to another process, as Protobuf.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use neap::codec::proxy::Proxy;
use neap::{BoxPipeline, Handler, Raw};
use prost::Message;

use super::arrival::{Accepted, Headers};
use super::connection::{Connection, Place};
use super::format::Format;
use super::front_door::{FrontDoor, TcpDoor, Visitor};
use super::hub::Hub;
use super::transport::{Pings, Transport};
use super::{Arrival, Event, listeners};
use crate::session::{Header, MovingSession, Session};
use neap_engine::Login;

#[derive(Clone, PartialEq, prost::Message)]
struct Moving {
    /// A stage for the PROXY protocol comes first.
    #[prost(bool, tag = "1")]
    is_proxied: bool,
    /// In nanoseconds since 1970.
    #[prost(uint64, tag = "2")]
    accepted: u64,
    /// 0 for JSON, 1 for Protobuf, 2 for bare TCP. Before admission only the last is known.
    #[prost(uint32, tag = "3")]
    format: u32,
    /// Absent before admission.
    #[prost(message, optional, tag = "4")]
    session: Option<MovingSession>,
    /// Before admission, the address that its listener has in the settings.
    #[prost(string, tag = "5")]
    listener: String,
    #[prost(string, tag = "6")]
    ip: String,
    #[prost(message, repeated, tag = "7")]
    headers: Vec<Header>,
}

const FORMATS: [Format; 3] = [Format::Json, Format::Protobuf, Format::Tcp];

impl Moving {
    fn new(is_proxied: bool, Accepted(accepted): Accepted, format: Format) -> Self {
        let format = FORMATS.iter().position(|known| *known == format).expect("all are listed");
        Self { is_proxied, accepted, format: format as u32, ..Self::default() }
    }
}

pub(super) fn export_visitor(visitor: &Visitor, format: Format) -> Vec<u8> {
    let listener = visitor.listener().map(|it| it.address.to_string()).unwrap_or_default();
    Moving { listener, ..Moving::new(visitor.is_proxied, visitor.accepted, format) }.encode_to_vec()
}

pub(super) fn export_client(session: MovingSession, arrival: &Arrival) -> Vec<u8> {
    let Arrival { ip, format, accepted, headers, is_proxied } = arrival;
    let ip = ip.map(|ip| ip.to_string()).unwrap_or_default();
    let blank = Moving::new(*is_proxied, *accepted, *format);
    Moving { session: Some(session), ip, headers: Header::list(headers.pairs()), ..blank }
        .encode_to_vec()
}

/// Makes the pipeline of a connection that either of the two has exported.
pub(super) fn import(hub: Rc<Hub>, state: &[u8]) -> anyhow::Result<BoxPipeline<Event>> {
    let Moving { is_proxied, accepted, format, session, listener, ip, headers } =
        Moving::decode(state)?;
    let accepted = Accepted(accepted);
    let format = *FORMATS.get(format as usize).context("a client has an unknown encoding")?;
    let node = Arc::clone(&hub.node);
    let proxy = is_proxied.then(|| listeners::proxy(&node.settings));

    let Some(session) = session else {
        let listener =
            node.settings.listeners.iter().position(|it| it.address.to_string() == listener);
        let pending = node.admission.pending();
        let visitor = Box::new(Visitor { hub, listener, accepted, is_proxied, pending });
        return Ok(match format {
            Format::Tcp => behind(proxy, Raw, TcpDoor(visitor)),
            _ => behind(proxy, listeners::http(&node.settings), FrontDoor(visitor)),
        });
    };

    let (seat, mut takeover) = (hub.reserve(), node.succession.takeover.lock());
    let resumed = takeover.clients()?;
    let session = Session::import(
        session,
        format.encoding(),
        Instant::now(),
        |client, name, at, is_member| {
            let channel = hub.attach(seat, name);
            resumed.subscriber(hub.feed(), &channel, at);
            if is_member {
                resumed.member(client, &channel);
            }
            channel
        },
    )?;
    if let Some((user, device, client)) = session.login() {
        hub.identify(seat, user);
        if !user.is_empty() && !device.is_empty() {
            resumed.login(Login {
                user: user.into(),
                device: device.into(),
                client,
                accepted: accepted.time(),
            });
        }
    }
    let max_message = node.settings.clients.max_message.0;
    let transport = Transport::new(format, Pings::Messages, max_message, node.admission.inherit());
    let arrival = Arrival {
        ip: ip.parse().ok(),
        format,
        accepted,
        headers: Headers::new(Header::pairs(headers)),
        is_proxied,
    };
    Ok(behind(
        proxy,
        transport,
        Connection::resume(session, Place { hub, seat, arrival, call: None }),
    ))
}

fn behind<H: Handler<Event = Event>>(
    proxy: Option<Proxy>,
    stage: H::Stage,
    handler: H,
) -> BoxPipeline<Event> {
    match proxy {
        Some(proxy) => BoxPipeline::new((proxy, stage, handler)),
        None => BoxPipeline::new((stage, handler)),
    }
}

/// For the fuzz targets: imports a client's session, and exports it at the same moment.
#[cfg(feature = "__fuzz")]
pub fn reexport_client(state: &[u8]) -> Option<Vec<u8>> {
    let (moving, now) = (Moving::decode(state).ok()?, Instant::now());
    let encoding = FORMATS.get(moving.format as usize)?.encoding();
    let session =
        Session::import(moving.session?, encoding, now, |_, name, _, _| name.into()).ok()?;
    let session = Some(session.export(now).expect("what has just arrived can move"));
    Some(Moving { session, ..moving }.encode_to_vec())
}

#[cfg(test)]
mod tests {
    use neap_protocol::Encoding;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SAMPLE: &[u8] = include_bytes!("../upgrade/samples/connection-1.bin");

    fn session(moving: &Moving, now: Instant) -> anyhow::Result<Session> {
        let state = moving.session.clone().context("it has no session")?;
        Session::import(state, Encoding::Json, now, |_, name, _, _| name.into())
    }

    #[test]
    fn the_sample_of_version_1_comes_back_whole_also_with_a_field_added() {
        let (moving, now) =
            (Moving::decode(&[SAMPLE, b"\xf8\x07\x2a"].concat()[..]).unwrap(), Instant::now());
        let session = session(&moving, now).unwrap();
        assert_eq!(session.login().map(|(user, device, _)| (user, device)), Some(("ann", "phone")));
        let arrival = Arrival {
            ip: moving.ip.parse().ok(),
            format: Format::Protobuf,
            is_proxied: moving.is_proxied,
            accepted: Accepted(moving.accepted),
            headers: Headers::new(Header::pairs(moving.headers)),
        };
        assert_eq!(export_client(session.export(now).unwrap(), &arrival), SAMPLE);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_damaged_session_is_refused_or_can_move_again(at: prop::sample::Index, byte: u8) {
            let (mut bytes, now) = (SAMPLE.to_vec(), Instant::now());
            *at.get_mut(&mut bytes) = byte;
            if let Some(session) = Moving::decode(&bytes[..]).ok().and_then(|it| session(&it, now).ok()) {
                prop_assert!(session.export(now).is_some());
            }
        }
    }
}
