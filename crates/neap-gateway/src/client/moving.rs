//! A connection on its way to another process, as Protobuf.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use neap::codec::proxy::Proxy;
use neap::{BoxPipeline, Handler, Raw};
use prost::Message;

use super::connection::{Connection, Place};
use super::front_door::{FrontDoor, TcpDoor, Visitor};
use super::hub::Hub;
use super::transport::{Format, Pings, Transport};
use super::{Arrival, Event, listeners};
use crate::engine::Login;
use crate::session::{Header, MovingSession, Session};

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
    fn new(is_proxied: bool, accepted: SystemTime, format: Format) -> Self {
        let accepted = accepted.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let format = FORMATS.iter().position(|known| *known == format).expect("all are listed");
        Self { is_proxied, accepted: accepted.as_nanos() as u64, format: format as u32, ..Self::default() }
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
    Moving { session: Some(session), ip, headers: Header::list(headers), ..blank }.encode_to_vec()
}

/// Makes the pipeline of a connection that either of the two has exported.
pub(super) fn import(hub: Rc<Hub>, state: &[u8]) -> anyhow::Result<BoxPipeline<Event>> {
    let Moving { is_proxied, accepted, format, session, listener, ip, headers } = Moving::decode(state)?;
    let accepted = SystemTime::UNIX_EPOCH + Duration::from_nanos(accepted);
    let format = *FORMATS.get(format as usize).context("a client has an unknown encoding")?;
    let node = Arc::clone(&hub.node);
    let proxy = is_proxied.then(|| listeners::proxy(&node.settings));

    let Some(session) = session else {
        let listener = node.settings.listeners.iter().position(|it| it.address.to_string() == listener);
        let visitor = Box::new(Visitor { hub, listener, accepted, is_proxied });
        return Ok(match format {
            Format::Tcp => behind(proxy, Raw, TcpDoor(visitor)),
            _ => behind(proxy, listeners::http(&node.settings), FrontDoor(visitor)),
        });
    };

    let (seat, mut roll) = (hub.reserve(), node.succession.roll.lock());
    let session = Session::import(session, format.encoding(), Instant::now(), |client, name, at, is_member| {
        let channel = hub.attach(seat, name);
        roll.subscriber(hub.feed(), &channel, at);
        if is_member {
            roll.member(client, &channel);
        }
        channel
    })?;
    if let Some((user, device, client)) = session.login() {
        hub.identify(seat, user);
        if !user.is_empty() && !device.is_empty() {
            roll.login(Login { user: user.into(), device: device.into(), client, accepted });
        }
    }
    let max_message = node.settings.clients.max_message.0;
    let transport = Transport::new(format, Pings::Messages, max_message, node.admission.inherit());
    let arrival = Arrival { ip: ip.parse().ok(), format, accepted, headers: Header::pairs(headers), is_proxied };
    Ok(behind(proxy, transport, Connection::resume(session, Place { hub, seat, arrival, call: None })))
}

fn behind<H: Handler<Event = Event>>(proxy: Option<Proxy>, stage: H::Stage, handler: H) -> BoxPipeline<Event> {
    match proxy {
        Some(proxy) => BoxPipeline::new((proxy, stage, handler)),
        None => BoxPipeline::new((stage, handler)),
    }
}
