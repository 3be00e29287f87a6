//! One-way server-sent events, each with an id from which a client can resume.

use std::{iter, mem};

use neap::{ChannelError, Result, Stage, Wire};
use neap_protocol::{Push, Reply, Unsubscribe, json};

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
    /// then follow as ordinary events, and so does an `unsubscribe` for each channel that is gone.
    pub(super) fn events_for(&self, mut reply: Reply) -> Result<Vec<SseEvent>, json::Error> {
        let mut pushes = Vec::new();
        if let (Some(connect), Some(id)) = (&mut reply.connect, &self.last_id) {
            connect.subs.values_mut().for_each(|result| result.was_recovering = true);
            for (channel, result) in connect.subs.iter_mut().filter(|(_, it)| it.recovered) {
                let missed = mem::take(&mut result.publications);
                result.offset = missed.first().map_or(result.offset, |it| it.offset - 1);
                pushes.extend(
                    missed.into_iter().map(|it| Push::default().channel(channel).r#pub(it)),
                );
            }
            let gone = id.recoveries().filter(|(channel, _)| !connect.subs.contains_key(channel));
            let unsubscribe = Unsubscribe::default().code(2000).reason("server unsubscribe");
            pushes.extend(
                gone.map(|(it, _)| Push::default().channel(it).unsubscribe(unsubscribe.clone())),
            );
        }
        let pushes = pushes.into_iter().map(|push| Reply::default().push(push));
        iter::once(reply).chain(pushes).map(SseEvent::new).collect()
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

/// A client may lose its connection after any event, and then resumes from the last id that it saw.
/// So every event has an id, unless the ids are so long that they would outweigh the events.
fn with_ids(events: &[SseEvent], last_id: &mut Option<EventId>) -> Vec<u8> {
    let (mut text, mut next_id_at) = (Vec::new(), 0);
    for (index, SseEvent { reply, data }) in events.iter().enumerate() {
        if reply.connect.is_some() {
            last_id.get_or_insert_default();
        }
        if let Some(id) = last_id {
            id.advance(reply);
            if text.len() >= next_id_at || index == events.len() - 1 {
                let line = format!("id: {id}\n");
                text.extend_from_slice(line.as_bytes());
                next_id_at = text.len() + line.len().saturating_sub(SseEvent::SHORT_ID);
            }
        }
        text.extend_from_slice(data);
    }
    text
}
