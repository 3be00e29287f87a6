//! JSON that compresses as an application's does: its keys repeat, and its ids do not.

use fastrand::Rng;
use serde_json::{Value, json};

const PAGE_BYTES: usize = 2048;

const WORDS: &str = "the a to and of in is it you that we for on with this can have will be at \
    meeting tomorrow order shipped thanks please check review update release today later again \
    sorry great looks good question about invoice customer ticket deploy morning lunch weekend \
    photo link document number address change before after sent received waiting ready almost";

/// A page of chat messages, of exactly 2 KiB, that no other `number` gives.
pub(super) fn chat_page(number: usize) -> String {
    let mut random = Rng::with_seed(number as u64);
    let page = |messages: &[Value], topic: &str| {
        json!({ "page": number, "topic": topic, "messages": messages }).to_string()
    };
    let mut messages = Vec::new();
    while page(&messages, "").len() <= PAGE_BYTES {
        messages.push(message(&mut random));
    }
    messages.pop();
    let room = PAGE_BYTES - page(&messages, "").len();
    page(&messages, &sentence(&mut random, room))
}

fn message(random: &mut Rng) -> Value {
    let (user, length) = (random.u32(..1_000_000), random.usize(20..120));
    json!({
        "id": format!("{:032x}", random.u128(..)),
        "sent_at": 1_800_000_000_000 + random.u64(..100_000_000),
        "author": { "id": user, "avatar": format!("https://example.com/avatars/{user}.png") },
        "text": sentence(random, length),
        "edited": random.bool(),
        "likes": random.u8(..20),
    })
}

fn sentence(random: &mut Rng, length: usize) -> String {
    let (words, mut text) = (Vec::from_iter(WORDS.split(' ')), String::new());
    while text.len() < length {
        text.extend([words[random.usize(..words.len())], " "]);
    }
    text.truncate(length);
    text
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use flate2::Compression;
    use flate2::read::DeflateEncoder;

    use super::*;

    #[test]
    fn a_page_has_its_length_and_compresses_neither_too_well_nor_too_badly() {
        for page in (0..100).map(chat_page) {
            assert_eq!(page.len(), PAGE_BYTES);
            let mut encoder = DeflateEncoder::new(page.as_bytes(), Compression::default());
            let compressed = encoder.read_to_end(&mut Vec::new()).unwrap();
            assert!((PAGE_BYTES / 4..PAGE_BYTES / 2).contains(&compressed), "{compressed}");
        }
    }
}
