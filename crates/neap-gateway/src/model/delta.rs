//! Publications as a subscriber gets them who has asked for deltas.

use neap_protocol::{Encoding, Publication};

use super::fossil;
use super::payload::is_json;

/// Turns each of `publications` into a delta from the one before it, where that is shorter.
///
/// `base` is the last one that the subscriber has been sent.
pub(crate) fn as_deltas<'a>(
    mut base: Option<&'a Publication>,
    publications: impl IntoIterator<Item = &'a Publication>,
    encoding: Encoding,
) -> Vec<Publication> {
    let arrives_whole = |it: &Publication| encoding == Encoding::Protobuf || is_json(&it.data);
    let convert = |publication: &'a Publication| {
        let previous = base.replace(publication).filter(|it| arrives_whole(it));
        if !arrives_whole(publication) {
            // The SDK parses each payload from a string, and throws on a bare null.
            return publication.clone().data(&br#""null""#[..]);
        }
        let delta = previous.map(|it| fossil::delta(&it.data, &publication.data));
        let shorter = delta.filter(|delta| delta.len() < publication.data.len());
        let (is_delta, data) =
            (shorter.is_some(), shorter.map_or(publication.data.clone(), Into::into));
        let data = match encoding {
            Encoding::Protobuf => data,
            Encoding::Json => {
                let text = str::from_utf8(&data).expect("JSON and its deltas are UTF-8");
                serde_json::to_vec(text).expect("any text fits JSON").into()
            }
        };
        publication.clone().data(data).delta(is_delta)
    };
    publications.into_iter().map(convert).collect()
}
