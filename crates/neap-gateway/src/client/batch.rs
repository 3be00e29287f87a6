//! Turns the publications of one round into one encoded frame per channel.

use std::collections::HashMap;
use std::sync::Arc;

use neap::codec::websocket::Frame;
use neap_protocol::{Push, Reply, json};

use crate::engine::Published;

/// Consecutive publications of one channel, ready to be written to each subscriber.
#[derive(Debug)]
pub(crate) struct Batch {
    pub(super) channel: Arc<str>,
    pub(super) json: Frame,
}

/// The batches of one round, while they are being filled.
#[derive(Debug, Default)]
pub(super) struct Batcher {
    /// In the order of each channel's first publication.
    texts: Vec<(Arc<str>, Vec<u8>)>,
    places: HashMap<Arc<str>, usize>,
    bytes: usize,
}

impl Batcher {
    pub(super) fn add(&mut self, Published { channel, publication }: &Published) {
        let place = *self.places.entry(Arc::clone(channel)).or_insert_with(|| {
            self.texts.push((Arc::clone(channel), Vec::new()));
            self.texts.len() - 1
        });
        let text = &mut self.texts[place].1;
        let before = text.len();
        let r#pub = Some(publication.clone());
        let push = Push { channel: channel.to_string(), r#pub, ..Push::default() };
        json::encode(&Reply { push: Some(push), ..Reply::default() }, text)
            .expect("every payload arrived as JSON");
        self.bytes += text.len() - before;
    }

    /// What has been encoded in this round.
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn finish(&mut self) -> impl Iterator<Item = Batch> {
        self.bytes = 0;
        self.places.clear();
        self.texts.drain(..).map(|(channel, text)| {
            let text = str::from_utf8(&text).expect("JSON is UTF-8");
            Batch { channel, json: Frame::text(text) }
        })
    }
}
