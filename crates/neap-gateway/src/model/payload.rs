//! Payloads that are not JSON, which a JSON client cannot be given as they are.

use bytes::Bytes;
use neap_protocol::{ClientInfo, Publication, Reply};
use serde_json::value::RawValue;

pub(crate) fn is_json(payload: &[u8]) -> bool {
    serde_json::from_slice::<&RawValue>(payload).is_ok()
}

/// Puts `null` in place of each publication's data, and each client's info, that is not JSON.
///
/// Other users choose those bytes, so they must not be able to close the receiver's connection.
pub(crate) fn with_null_for_binary(mut reply: Reply) -> Reply {
    let Reply { push, connect, subscribe, history, presence, .. } = &mut reply;
    if let Some(push) = push {
        push.r#pub.iter_mut().for_each(null_publication);
        push.join.iter_mut().flat_map(|join| &mut join.info).for_each(null_info);
        push.leave.iter_mut().flat_map(|leave| &mut leave.info).for_each(null_info);
    }
    let subscriptions = connect.iter_mut().flat_map(|it| it.subs.values_mut()).chain(subscribe);
    subscriptions.flat_map(|it| &mut it.publications).for_each(null_publication);
    history.iter_mut().flat_map(|it| &mut it.publications).for_each(null_publication);
    presence.iter_mut().flat_map(|it| it.presence.values_mut()).for_each(null_info);
    reply
}

fn null_publication(publication: &mut Publication) {
    null_unless_json(&mut publication.data);
    publication.info.iter_mut().for_each(null_info);
}

fn null_info(info: &mut ClientInfo) {
    null_unless_json(&mut info.conn_info);
    null_unless_json(&mut info.chan_info);
}

fn null_unless_json(payload: &mut Bytes) {
    if !payload.is_empty() && !is_json(payload) {
        *payload = Bytes::from_static(b"null");
    }
}
