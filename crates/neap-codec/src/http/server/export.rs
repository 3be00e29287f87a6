//! The stage's state in a hand-over.
//!
//! It is empty until a head is complete. After that it is four bytes: the format, what is being
//! read, what is being written, and the request's flags. The state of an unfinished body follows.

use super::{Reading, RequestFlags, State, Writing};
use crate::http::body::BodyReader;

const FORMAT: u8 = 1;

const BODY: u8 = 0;
const SKIPPING: u8 = 1;
const COMPLETE: u8 = 2;

impl State {
    pub(super) fn export(&self) -> Option<Vec<u8>> {
        let (reading, body) = match &self.reading {
            Reading::Head(_) => return Some(Vec::new()),
            Reading::Body(body) => (BODY, Some(body)),
            Reading::Skipping(body) => (SKIPPING, Some(body)),
            Reading::Complete { .. } => (COMPLETE, None),
            Reading::Closed | Reading::Switched => return None,
        };
        let RequestFlags { is_head_method, is_http_10, keep_alive, awaits_continue } = self.request;
        let flags = u8::from(is_head_method)
            | u8::from(is_http_10) << 1
            | u8::from(keep_alive) << 2
            | u8::from(awaits_continue) << 3;
        let mut state = vec![FORMAT, reading, self.writing as u8, flags];
        if let Some(body) = body {
            body.export(&mut state);
        }
        Some(state)
    }

    pub(super) fn import(&mut self, state: &[u8]) -> Option<()> {
        self.is_reused = true;
        if state.is_empty() {
            return Some(());
        }
        let (&[FORMAT, reading, writing, flags @ 0..16], body) = state.split_first_chunk()? else {
            return None;
        };
        let all = [Writing::Idle, Writing::Owed, Writing::Streaming];
        self.writing = all.into_iter().find(|&it| it as u8 == writing)?;
        self.reading = match (reading, self.writing == Writing::Idle) {
            (BODY, false) => Reading::Body(BodyReader::import(body)?),
            (SKIPPING, true) => Reading::Skipping(BodyReader::import(body)?),
            (COMPLETE, false) if body.is_empty() => Reading::Complete { has_more_input: false },
            _ => return None,
        };
        self.request = RequestFlags {
            is_head_method: flags & 1 != 0,
            is_http_10: flags & 2 != 0,
            keep_alive: flags & 4 != 0,
            awaits_continue: flags & 8 != 0,
        };
        Some(())
    }
}
