//! The state that most sessions never have. It is boxed, so that an idle session stays small.

use super::confirmation::Confirmations;
use super::contacts::Contacts;
use super::overlap::Overlapping;
use crate::model::Capability;

#[derive(Debug, Default)]
pub(super) struct Extras(Option<Box<Fields>>);

#[derive(Debug, Default)]
pub(super) struct Fields {
    pub(super) overlapping: Overlapping,
    pub(super) caps: Box<[Capability]>,
    pub(super) contacts: Option<Contacts>,
    pub(super) confirmations: Confirmations,
}

impl Extras {
    pub(super) fn get(&self) -> Option<&Fields> {
        self.0.as_deref()
    }

    pub(super) fn get_mut(&mut self) -> Option<&mut Fields> {
        self.0.as_deref_mut()
    }

    pub(super) fn get_or_insert(&mut self) -> &mut Fields {
        self.0.get_or_insert_default()
    }

    /// Frees the box if nothing is left in it.
    pub(super) fn shrink(&mut self) {
        self.0.take_if(|it| {
            it.overlapping.is_empty()
                && it.caps.is_empty()
                && it.contacts.is_none()
                && it.confirmations.is_empty()
        });
    }
}
