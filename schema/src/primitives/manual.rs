//! Holds the manual's tables to the types.

use std::collections::BTreeSet;

use serde::{
    Deserializer,
    de::{DeserializeOwned, DeserializeSeed, Error as _, SeqAccess, Visitor, value::Error},
    forward_to_deserialize_any,
};

use super::{Primitive, VERBS};

type Names = BTreeSet<&'static str>;

/// The cells of each row that starts with a verb.
fn rows() -> impl Iterator<Item = Vec<&'static str>> {
    let lines = include_str!("../../../docs/primitives.md").lines().filter(|line| line.starts_with("| `"));
    let cells = |line: &'static str| line.split('|').skip(1).map(str::trim).collect::<Vec<_>>();
    lines.map(cells).filter(|cells| cells[0].contains('.'))
}

pub fn check<P: Primitive>() {
    let row = rows().find(|cells| cells[0].trim_matches('`') == P::VERB).expect(P::VERB);
    let quoted = row[1].split('`').skip(1).step_by(2);
    let listed = quoted.filter_map(|field| field.split(['=', '?']).next()).collect();
    assert_eq!(Some(listed), fields_of::<P>(), "the fields of {}", P::VERB);
    if let Some(fields) = fields_of::<P::Reply>() {
        let listed: Names = row[2].trim_matches(['`', '[', '{', '}', ']']).split(", ").collect();
        assert_eq!(listed, fields, "the reply to {}", P::VERB);
    }
}

/// Of a struct, or of those in a list. serde does not tell them if one is flattened.
fn fields_of<T: DeserializeOwned>() -> Option<Names> {
    let mut listener = Listener(None);
    T::deserialize(&mut listener).ok();
    listener.0
}

/// Notes which fields it is asked for, and gives none.
struct Listener(Option<Names>);

impl<'de> Deserializer<'de> for &mut Listener {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("no data"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0 = Some(fields.iter().copied().collect());
        self.deserialize_any(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de> SeqAccess<'de> for &mut Listener {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        seed.deserialize(&mut **self).map(Some)
    }
}

#[test]
fn there_is_a_row_for_each_verb_and_no_other() {
    assert_eq!(rows().map(|cells| cells[0].trim_matches('`')).collect::<Vec<_>>(), VERBS);
}
