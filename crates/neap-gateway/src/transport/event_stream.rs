//! One-way server-sent events, each with an id from which a client can resume.

use std::io::Write;
use std::{iter, mem};

use neap::{ChannelError, Result, Stage, Wire};
use neap_protocol::{Push, Reply, json};

use super::event_id::EventId;
use super::response_body::ResponseBody;
use crate::model::SseEvent;

#[derive(Debug)]
pub(super) struct EventStream {
    pub(super) body: ResponseBody,
    /// It is `None` until `connect` is answered, unless the client is resuming.
    last_id: Option<EventId>,
}

impl EventStream {
    pub(super) fn new(body: ResponseBody, last_id: Option<EventId>) -> Self {
        Self { body, last_id }
    }

    /// The events that carry `reply`.
    ///
    /// A page may not look at `connect` when its browser resumes. So the recovered publications
    /// then follow as ordinary events, and every subscription says whether it was recovered.
    pub(super) fn events_for(&self, mut reply: Reply) -> Result<Vec<SseEvent>, json::Error> {
        let mut recovered = Vec::new();
        if let (Some(connect), Some(_)) = (&mut reply.connect, &self.last_id) {
            for (channel, result) in &mut connect.subs {
                result.was_recovering = true;
                let publications = mem::take(&mut result.publications);
                result.offset = publications.first().map_or(result.offset, |it| it.offset - 1);
                let push = |it| Reply::default().push(Push::default().channel(channel).r#pub(it));
                recovered.extend(publications.into_iter().map(push));
            }
        }
        iter::once(reply).chain(recovered).map(SseEvent::new).collect()
    }

    pub(super) fn write(&mut self, events: &[SseEvent], wire: &mut Wire) -> Result {
        let text = with_ids(events, &mut self.last_id);
        self.body.encode(text.into(), wire)
    }

    /// The state is the body's one byte, followed by the last id.
    pub(super) fn export(&self) -> Option<Vec<u8>> {
        let id = self.last_id.as_ref().map(EventId::to_string).unwrap_or_default();
        Some([self.body.export()?, id.into_bytes()].concat())
    }

    pub(super) fn import(&mut self, state: &[u8]) -> Result {
        let (body, id) = state.split_at_checked(1).ok_or(ChannelError::NotImportable)?;
        if !id.is_empty() {
            let id = EventId::parse(str::from_utf8(id)?).ok_or(ChannelError::NotImportable)?;
            self.last_id = Some(id);
        }
        self.body.import(body)
    }
}

/// The body of a response that has only this event.
pub(super) fn lone_event(reply: Reply, mut last_id: Option<EventId>) -> Vec<u8> {
    with_ids(SseEvent::new(reply).ok().as_slice(), &mut last_id)
}

/// Every event repeats the id, because a client may lose the connection after any of them.
fn with_ids(events: &[SseEvent], last_id: &mut Option<EventId>) -> Vec<u8> {
    let mut text = Vec::new();
    for SseEvent { reply, data } in events {
        if reply.connect.is_some() {
            last_id.get_or_insert_default();
        }
        if let Some(id) = last_id {
            id.advance(reply);
            writeln!(text, "id: {id}").expect("a vector has room");
        }
        text.extend_from_slice(data);
    }
    text
}
