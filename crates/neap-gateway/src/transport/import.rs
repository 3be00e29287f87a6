//! Builds the pipeline of a connection that a predecessor has exported.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;

use neap::codec::tls::Tls;
use neap::{BoxPipeline, Handler, Raw};
use neap_engine::ResumedClients;
use prost::Message;
use uuid::Uuid;

use super::connection::Connection;
use super::effects::Client;
use super::export::ExportedConnection;
use super::handshake::{PendingClient, TcpHandshake};
use super::http_handshake::HttpHandshake;
use super::listeners;
use super::peer::{Accepted, Extras, Layers, Peer};
use super::stage::{Framing, Pings, Transport};
use super::worker::{Shared, Worker};
use crate::hub::Event;
use crate::model::Format;
use crate::session::{Header, Session};
use crate::settings::Settings;

/// It runs on the loop that will serve the connection, and notes in `resumed` what the engine must know.
///
/// `with_api` is as in [`listen`](super::listen).
pub(crate) fn import<H: Handler<Event = Event>>(
    shared: &Arc<Shared>,
    state: &[u8],
    resumed: &mut ResumedClients,
    with_api: impl FnOnce(HttpHandshake) -> (H::Stage, H),
) -> anyhow::Result<BoxPipeline<Event>> {
    let worker = Worker::local(shared);
    let ExportedConnection {
        is_proxied,
        accepted,
        format,
        session,
        listener,
        ip,
        headers,
        has_shown_key,
        stream_secret,
        post,
        is_reused,
        is_tls,
    } = ExportedConnection::decode(state)?;
    let accepted = Accepted(accepted);
    let format = *Format::ALL.get(format as usize).context("a client has an unknown encoding")?;
    let (layers, settings) = (Layers { is_proxied, is_tls }, &*shared.settings);

    let Some(session) = session else {
        let listener =
            shared.settings.listeners.iter().position(|it| it.address.to_string() == listener);
        let pending = shared.admission.pending();
        let client =
            Box::new(PendingClient { worker, listener, accepted, layers, is_reused, pending });
        return Ok(match format {
            Format::Tcp => behind(layers, settings, Raw, TcpHandshake(client)),
            _ if client.listener().is_some_and(|listener| listener.api) => {
                let mut handshake = HttpHandshake::new(client, post);
                if has_shown_key {
                    handshake.note_key();
                }
                let (stage, handler) = with_api(handshake);
                behind(layers, settings, stage, handler)
            }
            _ => behind(
                layers,
                settings,
                listeners::http(&shared.settings),
                HttpHandshake::new(client, post),
            ),
        });
    };

    let hub_key = worker.hub.reserve();
    let session =
        Session::import(session, format, Instant::now(), |client, name, at, is_member| {
            let channel = worker.hub.attach(hub_key, name);
            resumed.subscriber(worker.hub.feed(), &channel, at);
            if is_member {
                resumed.member(client, &channel);
            }
            channel
        })?;
    if let Some((user, device, client)) = session.login() {
        worker.hub.identify(hub_key, user);
        let login = shared.settings.clients.login(user, device, client, accepted.time());
        if !login.user.is_empty() && !login.device.is_empty() {
            resumed.login(login);
        }
    }
    let framing = Framing::of(format, shared.settings.clients.max_message.0);
    let transport = Transport::new(format, Pings::Messages, framing, shared.admission.inherit());
    let peer = Peer {
        ip: ip.parse().ok(),
        format,
        accepted,
        extras: Extras::new(Header::pairs(headers), stream_secret.map(Uuid::try_from).transpose()?),
        layers,
    };
    Ok(behind(
        layers,
        settings,
        transport,
        Connection::resume(session, Client::new(worker, hub_key, peer)),
    ))
}

fn behind<H: Handler<Event = Event>>(
    Layers { is_proxied, is_tls }: Layers,
    settings: &Settings,
    stage: H::Stage,
    handler: H,
) -> BoxPipeline<Event> {
    match is_proxied.then(|| listeners::proxy(settings)) {
        proxy if is_tls => BoxPipeline::new((proxy, Tls::moved(), stage, handler)),
        Some(proxy) => BoxPipeline::new((proxy, stage, handler)),
        None => BoxPipeline::new((stage, handler)),
    }
}

/// For the fuzz targets: imports a client's session, and exports it at the same moment.
#[cfg(feature = "__fuzz")]
pub fn reexport_client(state: &[u8]) -> Option<Vec<u8>> {
    let (exported, now) = (ExportedConnection::decode(state).ok()?, Instant::now());
    let format = *Format::ALL.get(exported.format as usize)?;
    let session =
        Session::import(exported.session?, format, now, |_, name, _, _| name.into()).ok()?;
    let session = Some(session.export(now).expect("what has just arrived can move"));
    Some(ExportedConnection { session, ..exported }.encode_to_vec())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::transport::emulation::Post;
    use crate::transport::export::export_client;

    const SAMPLE: &[u8] = include_bytes!("../node/upgrade/samples/connection-1.bin");

    fn session(exported: &ExportedConnection, now: Instant) -> anyhow::Result<Session> {
        let state = exported.session.clone().context("it has no session")?;
        Session::import(state, Format::Json, now, |_, name, _, _| name.into())
    }

    #[test]
    fn the_sample_of_version_1_comes_back_whole_also_with_a_field_added() {
        let (exported, now) = (
            ExportedConnection::decode(&[SAMPLE, b"\xf8\x07\x2a"].concat()[..]).unwrap(),
            Instant::now(),
        );
        let session = session(&exported, now).unwrap();
        assert_eq!(session.login().map(|(user, device, _)| (user, device)), Some(("ann", "phone")));
        let peer = Peer {
            ip: exported.ip.parse().ok(),
            format: Format::Protobuf,
            layers: Layers { is_proxied: exported.is_proxied, is_tls: false },
            accepted: Accepted(exported.accepted),
            extras: Extras::new(Header::pairs(exported.headers), None),
        };
        assert_eq!(export_client(session.export(now).unwrap(), &peer), SAMPLE);
    }

    /// Its client has a token, caps, two contacts, publications to confirm, and two subscriptions: one
    /// by a token and one by caps.
    #[test]
    fn the_sample_of_a_session_with_chat_features_comes_back_whole() {
        let (sample, now) = (include_bytes!("../node/upgrade/samples/chat-1.bin"), Instant::now());
        let exported = ExportedConnection::decode(&sample[..]).unwrap();
        let session = session(&exported, now).unwrap().export(now);
        assert_eq!(ExportedConnection { session, ..exported }.encode_to_vec(), sample);
    }

    #[test]
    fn the_sample_of_an_api_caller_on_a_client_listener_is_read() {
        let sample = include_bytes!("../node/upgrade/samples/shared-port-1.bin");
        let expected = ExportedConnection {
            accepted: 7,
            listener: "127.0.0.1:8000".into(),
            has_shown_key: true,
            ..ExportedConnection::default()
        };
        assert_eq!(ExportedConnection::decode(&sample[..]).unwrap(), expected);
        assert_eq!(expected.encode_to_vec(), sample);
    }

    #[test]
    fn the_sample_of_a_streams_secret_and_a_post_is_read() {
        let sample = include_bytes!("../node/upgrade/samples/stream-1.bin");
        let post =
            Post { is_protobuf: true, origin: Some("http://a".into()), body: b"half".into() };
        let (stream_secret, post) = (Some(vec![7; 16]), Some(post));
        let expected = ExportedConnection { format: 3, stream_secret, post, ..Default::default() };
        assert_eq!(ExportedConnection::decode(&sample[..]).unwrap(), expected);
        assert_eq!(Format::ALL[3..6], [Format::Sse, Format::JsonStream, Format::ProtobufStream]);
        assert_eq!(Format::ALL[6..], [Format::UniSse, Format::UniStream, Format::UniWebSocket]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_damaged_session_is_refused_or_can_move_again(at: prop::sample::Index, byte: u8) {
            let (mut bytes, now) = (SAMPLE.to_vec(), Instant::now());
            *at.get_mut(&mut bytes) = byte;
            if let Some(session) = ExportedConnection::decode(&bytes[..]).ok().and_then(|it| session(&it, now).ok()) {
                prop_assert!(session.export(now).is_some());
            }
        }
    }
}
