//! Strings, numbers and booleans, with errors that name JSON's types instead of Rust's.

use std::fmt;

use serde::de::{Error, Unexpected, Visitor};

/// Up to here, a float holds every whole number exactly.
const MAX_EXACT: f64 = (1_u64 << 53) as f64;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Bool,
    Text,
    Number,
    /// With the least and the greatest value.
    Whole(i64, u64),
}

/// Passes a value of the expected `kind` on to `visitor`.
pub(super) struct Scalar<V> {
    pub(super) visitor: V,
    pub(super) kind: Kind,
    /// Whether `null` is allowed. It then gives false, zero or an empty string.
    pub(super) optional: bool,
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Scalar<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Bool => f.write_str("true or false"),
            Kind::Text => f.write_str("a string"),
            Kind::Number => f.write_str("a number"),
            Kind::Whole(least, greatest) => write!(f, "a whole number from {least} to {greatest}"),
        }
    }

    fn visit_unit<E: Error>(self) -> Result<V::Value, E> {
        match self.kind {
            _ if !self.optional => Err(E::invalid_type(Unexpected::Unit, &self)),
            Kind::Bool => self.visitor.visit_bool(false),
            Kind::Text => self.visitor.visit_str(""),
            Kind::Number | Kind::Whole(..) => self.visitor.visit_u64(0),
        }
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<V::Value, E> {
        match self.kind {
            Kind::Bool => self.visitor.visit_bool(value),
            _ => Err(E::invalid_type(Unexpected::Bool(value), &self)),
        }
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<V::Value, E> {
        match self.kind {
            Kind::Text => self.visitor.visit_str(value),
            // The string itself is left out, since it may be long or secret.
            _ => Err(E::invalid_type(Unexpected::Other("a string"), &self)),
        }
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<V::Value, E> {
        match self.kind {
            Kind::Number => self.visitor.visit_u64(value),
            Kind::Whole(_, greatest) if value <= greatest => self.visitor.visit_u64(value),
            _ => Err(E::invalid_value(Unexpected::Unsigned(value), &self)),
        }
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<V::Value, E> {
        match self.kind {
            _ if value >= 0 => self.visit_u64(value.cast_unsigned()),
            Kind::Number => self.visitor.visit_i64(value),
            Kind::Whole(least, _) if value >= least => self.visitor.visit_i64(value),
            _ => Err(E::invalid_value(Unexpected::Signed(value), &self)),
        }
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<V::Value, E> {
        match self.kind {
            Kind::Number => self.visitor.visit_f64(value),
            Kind::Whole(..) if value.fract() == 0.0 && value.abs() <= MAX_EXACT => {
                self.visit_i64(value as i64)
            }
            _ => Err(E::invalid_value(Unexpected::Float(value), &self)),
        }
    }
}
