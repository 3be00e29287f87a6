//! What stored things take from the allocator.

use bytes::Bytes;
use neap_protocol::{ClientInfo, Publication};

/// The counts in front of an `Arc`'s value.
pub(super) const ARC: usize = 2 * size_of::<usize>();

/// An allocation of `bytes`, as glibc makes it: with a header, in steps of 16, and at least 32.
pub(super) const fn block(bytes: usize) -> usize {
    match bytes {
        0 => 0,
        1..=24 => 32,
        _ => (bytes + 8).next_multiple_of(16),
    }
}

/// One `T` in a B-tree whose nodes are half full, as ascending keys leave them.
pub(super) const fn tree_entry<T>() -> usize {
    2 * size_of::<T>() + 8
}

/// A publication in an `Arc`, after [`own_publication`].
pub(super) fn publication(publication: &Publication) -> usize {
    let Publication { data, info, tags, .. } = publication;
    let info = info.as_ref().map_or(0, |info| {
        let ClientInfo { user, client, conn_info, chan_info, .. } = info;
        block(user.capacity()) + block(client.capacity()) + payload(conn_info) + payload(chan_info)
    });
    // A node has room for 11 tags, and holds at least 5.
    let nodes = tags.len().div_ceil(5) * block(16 + 11 * size_of::<(String, String)>());
    let tags = tags.iter().map(|(key, value)| block(key.capacity()) + block(value.capacity()));
    block(ARC + size_of::<Publication>()) + payload(data) + info + nodes + tags.sum::<usize>()
}

/// `Bytes` allocates its count when it is first cloned.
fn payload(bytes: &Bytes) -> usize {
    if bytes.is_empty() { 0 } else { block(bytes.len()) + block(24) }
}

/// Copies the payloads, each of which may be a slice that keeps a whole message in memory.
pub(super) fn own_publication(mut publication: Publication) -> Publication {
    let data = Bytes::copy_from_slice(&publication.data);
    let info = publication.info.take().map(own_info);
    publication.data(data).info(info)
}

/// Copies the payloads of a client's description, which may be slices of a whole message.
pub(super) fn own_info(info: ClientInfo) -> ClientInfo {
    let conn_info = Bytes::copy_from_slice(&info.conn_info);
    let chan_info = Bytes::copy_from_slice(&info.chan_info);
    info.conn_info(conn_info).chan_info(chan_info)
}
