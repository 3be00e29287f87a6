//! A `Deserializer` that wraps serde_json's, and applies this module's rules at every depth.

use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{
    DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Unexpected, Visitor,
};
use serde_json::value::RawValue;

use super::scalar::{Kind, Scalar};
use super::unknown::MAX_NAME;
use super::{Fields, MAX_ITEMS, Name, UnknownFields, shorten};

/// What all the levels of one text share.
pub(super) struct Context<'u> {
    pub(super) fields: Fields,
    pub(super) unknown: &'u mut UnknownFields,
    /// Empty until an error, which adds each key as it returns through that key's object.
    pub(super) path: Vec<String>,
}

/// Where a value stands.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Outermost,
    /// In a struct, where `null` means that the field was left out.
    Field,
    /// In a list or a map.
    Item,
}

/// Wraps a deserializer, or a seed or visitor that will be handed one.
pub(super) struct Reader<'c, 'u, T> {
    inner: T,
    context: &'c mut Context<'u>,
    place: Place,
}

impl<'c, 'u, T> Reader<'c, 'u, T> {
    pub(super) fn new(inner: T, context: &'c mut Context<'u>) -> Self {
        Self { inner, context, place: Place::Outermost }
    }
}

macro_rules! scalars {
    ($($method:ident: $kind:expr,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
            let optional = self.place == Place::Field;
            self.inner.deserialize_any(Scalar { visitor, kind: $kind, optional })
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Reader<'_, '_, D> {
    type Error = D::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_any(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_ignored_any(visitor)
    }

    /// serde_json asks for a raw value in this way, so no rule applies inside a newtype.
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.inner.deserialize_newtype_struct(name, visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        let Self { inner, context, place } = self;
        inner.deserialize_option(Reader { inner: visitor, context, place })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        let Self { inner, context, place } = self;
        let fields = match place {
            Place::Outermost => context.fields,
            Place::Field | Place::Item => Fields { only: None, ignored: &[], ..context.fields },
        };
        let fields = Some(Fields { only: fields.only.or(Some(names)), ..fields });
        inner.deserialize_any(Object { visitor, context, fields })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_any(Object { visitor, context: self.context, fields: None })
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_any(List { visitor, context: self.context })
    }

    scalars! {
        deserialize_bool: Kind::Bool,
        deserialize_str: Kind::Text,
        deserialize_string: Kind::Text,
        deserialize_f64: Kind::Number,
        deserialize_u32: Kind::Whole(0, u32::MAX.into()),
        deserialize_u64: Kind::Whole(0, u64::MAX),
        deserialize_i64: Kind::Whole(i64::MIN, i64::MAX.cast_unsigned()),
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 u8 u16 f32 char bytes byte_buf unit unit_struct tuple tuple_struct enum identifier
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Reader<'_, '_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, inner: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(Reader { inner, context: self.context, place: self.place })
    }
}

/// Visits an `Option`.
impl<'de, V: Visitor<'de>> Visitor<'de> for Reader<'_, '_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.inner.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        self.inner.visit_some(Reader { inner, context: self.context, place: self.place })
    }
}

/// Visits a struct, or a map if there are no `fields`.
struct Object<'c, 'u, V> {
    visitor: V,
    context: &'c mut Context<'u>,
    fields: Option<Fields>,
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Object<'_, '_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        let Self { visitor, context, fields } = self;
        visitor.visit_map(Entries { inner, context, fields, key: Name::default() })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<V::Value, A::Error> {
        match items.next_element()? {
            Some(IgnoredAny) => Err(Error::invalid_type(Unexpected::Other("a list"), &self)),
            None => self.visitor.visit_map(MapDeserializer::new(std::iter::empty::<((), ())>())),
        }
    }
}

struct Entries<'c, 'u, 'de, A> {
    inner: A,
    context: &'c mut Context<'u>,
    fields: Option<Fields>,
    /// The key whose value comes next.
    key: Name<'de>,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Entries<'_, '_, 'de, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        while let Some(Name(key)) = self.inner.next_key()? {
            let Some(Fields { only, ignored, any_case }) = self.fields else {
                self.key = Name(key);
                return seed.deserialize(StrDeserializer::new(&self.key.0)).map(Some);
            };
            let is_key = |name: &&str| *name == key || any_case && name.eq_ignore_ascii_case(&key);
            // The struct sees its own spelling, so it notices a field that comes in two cases.
            if let Some(name) = only.unwrap_or_default().iter().copied().find(is_key) {
                self.key = Name(name.into());
                return seed.deserialize(StrDeserializer::new(name)).map(Some);
            }
            let value: &RawValue = self.inner.next_value()?;
            if !ignored.iter().any(is_key) {
                self.context.unknown.add(&key, value).map_err(Error::custom)?;
            }
        }
        Ok(None)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, inner: S) -> Result<S::Value, A::Error> {
        let place = if self.fields.is_some() { Place::Field } else { Place::Item };
        let value = self.inner.next_value_seed(Reader { inner, context: self.context, place });
        value.inspect_err(|_| self.context.path.insert(0, shorten(&self.key.0, MAX_NAME)))
    }
}

struct List<'c, 'u, V> {
    visitor: V,
    context: &'c mut Context<'u>,
}

impl<'de, V: Visitor<'de>> Visitor<'de> for List<'_, '_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        self.visitor.visit_seq(Items { inner, context: self.context, count: 0 })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<V::Value, A::Error> {
        match entries.next_key()? {
            Some(IgnoredAny) => Err(Error::invalid_type(Unexpected::Other("an object"), &self)),
            None => self.visitor.visit_seq(SeqDeserializer::new(std::iter::empty::<()>())),
        }
    }
}

struct Items<'c, 'u, A> {
    inner: A,
    context: &'c mut Context<'u>,
    count: usize,
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Items<'_, '_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        inner: S,
    ) -> Result<Option<S::Value>, A::Error> {
        if self.count > MAX_ITEMS {
            return Err(Error::custom(format_args!("a list has over {MAX_ITEMS} items")));
        }
        self.count += 1;
        self.inner.next_element_seed(Reader { inner, context: self.context, place: Place::Item })
    }
}
