//! The part of an exported session that most sessions lack.

use neap_engine::Position;

use super::confirmation::Confirmations;
use super::extras::Fields;
use crate::model::{Capability, Contact};

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct ExportedExtras {
    #[prost(message, repeated, tag = "1")]
    caps: Vec<ExportedCapability>,
    #[prost(fixed64, repeated, tag = "2")]
    contacts: Vec<u64>,
    /// When to close a connection that has missed changes of its contacts.
    #[prost(sint64, optional, tag = "3")]
    pub(super) close_at: Option<i64>,
    /// The positions that the outstanding ping would confirm, one after the other.
    #[prost(bytes = "vec", tag = "4")]
    pinged: Vec<u8>,
    /// The positions that wait for the next ping.
    #[prost(bytes = "vec", tag = "5")]
    unpinged: Vec<u8>,
    #[prost(bool, tag = "6")]
    may_get_late_pong: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
struct ExportedCapability {
    #[prost(string, tag = "1")]
    pattern: String,
    #[prost(bool, tag = "2")]
    exact: bool,
    #[prost(bool, tag = "3")]
    subscribe: bool,
    #[prost(bool, tag = "4")]
    publish: bool,
    #[prost(bool, tag = "5")]
    presence: bool,
    #[prost(bool, tag = "6")]
    history: bool,
}

impl ExportedExtras {
    pub(super) fn new(
        Fields { caps, contacts, confirmations, .. }: &Fields,
        close_at: Option<i64>,
    ) -> Self {
        let export = |Capability { pattern, exact, subscribe, publish, presence, history }| {
            ExportedCapability { pattern, exact, subscribe, publish, presence, history }
        };
        let bytes =
            |positions: &[Position]| positions.iter().flat_map(|it| it.to_bytes()).collect();
        Self {
            caps: caps.iter().cloned().map(export).collect(),
            contacts: contacts.iter().flat_map(|it| &it.watched).map(|it| it.0).collect(),
            close_at,
            pinged: bytes(&confirmations.pinged),
            unpinged: bytes(&confirmations.unpinged),
            may_get_late_pong: confirmations.may_get_late_pong,
        }
    }

    pub(super) fn into_parts(self) -> (Box<[Capability]>, Box<[Contact]>, Confirmations) {
        let import =
            |ExportedCapability { pattern, exact, subscribe, publish, presence, history }| {
                Capability { pattern, exact, subscribe, publish, presence, history }
            };
        let positions =
            |mut bytes: &[u8]| std::iter::from_fn(|| Position::take(&mut bytes)).collect();
        let confirmations = Confirmations {
            pinged: positions(&self.pinged),
            unpinged: positions(&self.unpinged),
            may_get_late_pong: self.may_get_late_pong,
        };
        (
            self.caps.into_iter().map(import).collect(),
            self.contacts.into_iter().map(Contact).collect(),
            confirmations,
        )
    }
}
