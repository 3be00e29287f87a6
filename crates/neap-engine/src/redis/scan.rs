//! Reads a hash in pages of an exact length.
//!
//! `HSCAN` returns chunks of any length, so a page may end inside one. Its cursor then names that
//! chunk and the last field, and the next page reads the chunk again and skips as far as that field.

use bytes::Buf;

use super::RedisStore;
use super::client::op;
use crate::page::{bad_cursor, from_cursor, to_cursor};
use crate::{Page, PageQuery, Result, default_deadline};

/// A field and its value.
pub(super) type Entry = (Vec<u8>, Vec<u8>);

/// Where a page has ended.
#[derive(Debug, PartialEq)]
struct Cursor {
    /// Redis's cursors before and after the chunk.
    chunk: (u64, u64),
    last_field: Vec<u8>,
}

impl Cursor {
    fn parse(text: &str) -> Result<Self> {
        let mut bytes = &from_cursor(text)?[..];
        let chunk =
            bytes.try_get_u64().ok().zip(bytes.try_get_u64().ok()).ok_or_else(bad_cursor)?;
        Ok(Self { chunk, last_field: bytes.into() })
    }

    fn to_text(&self) -> String {
        let (before, after) = (self.chunk.0.to_be_bytes(), self.chunk.1.to_be_bytes());
        to_cursor(&[&before[..], &after, &self.last_field].concat())
    }
}

impl RedisStore {
    /// `kind` and `tag` name the hash.
    pub(super) async fn scan(
        &self,
        kind: &str,
        tag: &str,
        query: PageQuery,
    ) -> Result<Page<Entry>> {
        let from = query.cursor.as_deref().map(Cursor::parse).transpose()?;
        let scan = op!("scan", kind, tag, from.as_ref().map_or(0, |it| it.chunk.0), query.limit);
        let (has_all, chunks): (bool, Vec<(u64, u64, Vec<Entry>)>) =
            self.client.run(scan, default_deadline()).await?;
        let mut found = Vec::new();
        for (before, after, mut entries) in chunks {
            // A chunk whose end has moved may hold fields that no page has had, so none is skipped.
            if let Some(from) = from.as_ref().filter(|from| from.chunk == (before, after)) {
                entries.retain(|(field, _)| *field > from.last_field);
            }
            entries.sort_unstable();
            found.extend(entries.into_iter().map(|entry| ((before, after), entry)));
        }
        let has_more = !has_all || found.len() > query.limit;
        found.truncate(query.limit);
        let last = found.last().filter(|_| has_more);
        let cursor = last.map(|(chunk, (field, _))| {
            Cursor { chunk: *chunk, last_field: field.clone() }.to_text()
        });
        Ok(Page { items: found.into_iter().map(|(_, entry)| entry).collect(), cursor })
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
        fn a_cursor_is_read_back_and_other_text_is_a_bad_request(
            chunk: (u64, u64),
            last_field: Vec<u8>,
            other in "A[Q-Z][a-z=é]{0,19}",
        ) {
            let cursor = Cursor { chunk, last_field };
            prop_assert_eq!(Cursor::parse(&cursor.to_text()), Ok(cursor));
            prop_assert_eq!(Cursor::parse(&other), Err(bad_cursor()));
        }
    }
}
