//! Reads the reply to `CLUSTER NODES`, and merges the replies of several nodes.
//!
//! `CLUSTER SLOTS` would not do: it leaves out a new master until that has got its first slot.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result};

use super::slots::{SLOTS, Slot};

/// One line of the reply.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct ClusterNode {
    pub(super) id: String,
    /// The name that it announces, or else its IP address. A node that has met no other has neither.
    pub(super) host: String,
    pub(super) port: u16,
    /// It is the node that replied.
    pub(super) is_myself: bool,
    /// It is a master, and the Cluster has not declared it failed.
    pub(super) is_serving: bool,
    /// Of two masters that claim a slot, the one with the higher epoch has it.
    pub(super) config_epoch: u64,
    pub(super) slots: Vec<RangeInclusive<Slot>>,
    /// The slots that it is moving away, each with the id of the node that imports it.
    pub(super) migrating: Vec<(Slot, String)>,
}

pub(super) fn parse(reply: &str) -> Result<Vec<ClusterNode>> {
    let node = |line| parse_line(line).with_context(|| format!("CLUSTER NODES lists {line:?}"));
    reply.lines().map(node).collect()
}

/// `ID IP:PORT@BUS[,HOSTNAME] FLAGS MASTER PING PONG EPOCH LINK SLOT...`
fn parse_line(line: &str) -> Option<ClusterNode> {
    let fields: Vec<_> = line.split(' ').collect();
    let [id, address, flags, _, _, _, config_epoch, _, slots @ ..] = &fields[..] else {
        return None;
    };
    let (socket, rest) = address.split_once('@')?;
    let (ip, port) = socket.rsplit_once(':')?;
    let hostname = rest.split(',').nth(1).filter(|name| !name.is_empty());
    let has = |flag| flags.split(',').any(|it| it == flag);
    let mut node = ClusterNode {
        id: (*id).into(),
        host: hostname.unwrap_or(ip).into(),
        port: port.parse().ok()?,
        is_myself: has("myself"),
        is_serving: has("master") && !["fail", "handshake", "noaddr"].into_iter().any(has),
        config_epoch: config_epoch.parse().ok()?,
        slots: Vec::new(),
        migrating: Vec::new(),
    };
    let slot = |text: &str| text.parse().ok().filter(|&slot| slot < SLOTS);
    for entry in slots {
        let Some(open) = entry.strip_prefix('[') else {
            let (first, last) = entry.split_once('-').unwrap_or((entry, entry));
            node.slots.push(slot(first)?..=slot(last)?);
            continue;
        };
        if let Some((number, importer)) = open.strip_suffix(']')?.split_once("->-") {
            node.migrating.push((slot(number)?, importer.into()));
        }
    }
    Some(node)
}

/// Returns the masters that serve, with the lowest config epoch first.
///
/// A node's own line is believed over what others say of it, unless they say that it has failed:
/// a master that is cut off does not know that it has been replaced.
pub(super) fn masters<'a>(lines: impl Iterator<Item = &'a ClusterNode>) -> Vec<ClusterNode> {
    let mut by_id = BTreeMap::<&str, Vec<&ClusterNode>>::new();
    lines.for_each(|line| by_id.entry(&line.id).or_default().push(line));
    let merge = |lines: Vec<&ClusterNode>| {
        let best = lines.iter().max_by_key(|it| (it.is_myself, it.config_epoch, it.is_serving))?;
        // Whoever still takes a promoted replica for a replica knows it by an older epoch.
        let is_denied = lines.iter().any(|it| {
            !it.is_serving && !it.is_myself && it.config_epoch >= best.config_epoch && it.port > 0
        });
        (best.is_serving && !is_denied).then(|| ClusterNode::clone(best))
    };
    let mut masters: Vec<_> = by_id.into_values().filter_map(merge).collect();
    masters.sort_by_key(|master| master.config_epoch);
    masters
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_line_gives_its_endpoint_slots_and_migrations() {
        let reply = "a ::1:7000@17000,db.test,shard-id=x myself,master - 0 0 3 connected \
                     0-9 12 [12->-b] [13-<-b]\nb 10.0.0.2:7001@17001,,tls-port=0 slave a 0 0 3 connected\n";
        let [a, b] = parse(reply).unwrap().try_into().unwrap();
        assert_eq!((&*a.host, a.port, a.is_serving, a.config_epoch), ("db.test", 7000, true, 3));
        assert_eq!((a.slots, a.migrating), (vec![0..=9, 12..=12], vec![(12, "b".into())]));
        assert_eq!((&*b.host, b.is_serving, b.is_myself), ("10.0.0.2", false, false));
        assert!(parse("a h:1@2 master - 0 0 1 connected 16384").is_err());
    }

    #[test]
    fn a_master_that_was_replaced_is_not_believed() {
        let replies = "old h:1@2 myself,master - 0 0 1 connected 0-9\n\
                       new h:3@4 slave old 0 0 1 connected\n\
                       old h:1@2 master,fail - 0 0 1 disconnected\n\
                       new h:3@4 master - 0 0 5 connected 0-9";
        let ids: Vec<_> =
            masters(parse(replies).unwrap().iter()).into_iter().map(|it| it.id).collect();
        assert_eq!(ids, ["new"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_line_names_a_slot_that_does_not_exist(
            line in r"a h?:1@2(,h?)? master - 0 0 1 up( \[?[0-9]{0,5}(-|->-|-<-)?[0-9]{0,5}\]?){0,3}",
        ) {
            for node in parse(&line).into_iter().flatten() {
                prop_assert!(node.slots.iter().all(|it| *it.start() < SLOTS && *it.end() < SLOTS));
                prop_assert!(node.migrating.iter().all(|(slot, _)| *slot < SLOTS));
            }
        }
    }
}
