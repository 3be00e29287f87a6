//! Counts the node's connections from each address, for `clients.max_connections_per_ip`.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::{IpAddr, Ipv6Addr};

use parking_lot::Mutex;

#[derive(Debug, Default)]
pub(crate) struct AddressCounts(Mutex<BTreeMap<IpAddr, usize>>);

/// The part of an address that stands for one customer. With IPv6, each has a whole /64.
pub(super) fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

impl AddressCounts {
    /// Counts a connection unless its address has `limit` already, which must be above zero.
    /// Returns whether it did.
    pub(super) fn add(&self, address: IpAddr, limit: usize) -> bool {
        let mut counts = self.0.lock();
        let count = counts.entry(network_of(address)).or_default();
        let has_room = *count < limit;
        *count += usize::from(has_room);
        has_room
    }

    pub(super) fn remove(&self, address: IpAddr) {
        if let Entry::Occupied(mut count) = self.0.lock().entry(network_of(address)) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_addresses_of_one_ipv6_network_share_a_count() {
        let counts = AddressCounts::default();
        let add = |address: &str| counts.add(address.parse().unwrap(), 1);
        let added =
            ["2001:db8::1", "2001:db8::2", "2001:db8:0:1::1", "192.0.2.1", "::ffff:192.0.2.1"]
                .map(add);
        assert_eq!(added, [true, false, true, true, false]);
    }
}
