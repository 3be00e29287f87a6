//! Cuts an input as a network might.

/// Pieces of 1 to 16 bytes, whose sizes follow from `seed`. Zero gives single bytes.
pub(crate) fn pieces(mut bytes: &[u8], seed: u8) -> impl Iterator<Item = &[u8]> {
    let sizes = [seed & 0xf, seed >> 4].into_iter().cycle();
    sizes.map_while(move |size| {
        let piece = bytes.split_off(..bytes.len().min(1 + usize::from(size)));
        piece.filter(|piece| !piece.is_empty())
    })
}
