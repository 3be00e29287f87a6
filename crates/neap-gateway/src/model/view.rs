//! How a subscription changes the publications that it gets.

use std::sync::Arc;

use neap_protocol::{Encoding, Publication};

use super::delta::as_deltas;
use super::filter::Filter;

#[derive(Debug, Clone)]
pub(crate) enum View {
    Filter(Arc<Filter>),
    /// `base` is the last publication that was sent, if that has an offset.
    Deltas {
        base: Option<Arc<Publication>>,
    },
}

/// Views with the same key give the same result for one batch.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum ViewKey {
    Filter([u8; 32]),
    /// The base's offset. A batch without positions, in which that could be of any epoch, is never
    /// given a base.
    Deltas(Option<u64>),
}

impl View {
    /// The publications as the subscriber gets them.
    pub(crate) fn apply(
        &self,
        publications: &[Arc<Publication>],
        encoding: Encoding,
    ) -> Vec<Publication> {
        let publications = publications.iter().map(|it| &**it);
        match self {
            Self::Filter(_) => publications.filter(|it| self.keeps(it)).cloned().collect(),
            Self::Deltas { base } => as_deltas(base.as_deref(), publications, encoding),
        }
    }

    pub(crate) fn keeps(&self, publication: &Publication) -> bool {
        match self {
            Self::Filter(filter) => filter.matches(&publication.tags),
            Self::Deltas { .. } => true,
        }
    }

    /// Notes that the subscriber has been sent these.
    pub(crate) fn advance(&mut self, publications: &[Arc<Publication>]) {
        if let (Self::Deltas { base }, Some(last)) = (self, publications.last()) {
            *base = (last.offset > 0).then(|| Arc::clone(last));
        }
    }

    pub(super) fn key(&self) -> ViewKey {
        match self {
            Self::Filter(filter) => ViewKey::Filter(filter.digest),
            Self::Deltas { base } => ViewKey::Deltas(base.as_ref().map(|it| it.offset)),
        }
    }
}
