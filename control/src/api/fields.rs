//! Reads a request's fields one by one, gathers every problem, and refuses what nobody read.
//!
//! No message here quotes a value, since any of them may be a secret.

use std::{collections::BTreeMap, fmt::Display, ops::RangeInclusive, str::FromStr};

use axum::extract::{Query, Request};
use base64::{Engine, engine::general_purpose::STANDARD};
use coolmesh_schema::secret::Secret;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::gate::List;
use crate::{
    error::{Error, Problems, Result},
    http::read_body,
};

const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_PROBLEMS: usize = 50;
const MAX_ITEMS: usize = 100;
pub const MAX_PAGE: u32 = 100;

/// The fields that a route reads, for the OpenAPI document: `name`, `name!` where it is required, and either
/// with `:type`, which is one of JSON's, `map`, or a named schema, and may end in `[]`. The default is text.
#[derive(Clone, Default)]
pub struct Declared(Vec<&'static str>);

impl Declared {
    pub fn add(&mut self, fields: &'static str) {
        self.0.push(fields);
    }

    /// Each name, whether it is required, and its type.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, bool, &'static str)> {
        self.0.iter().flat_map(|fields| fields.split_whitespace()).map(|field| {
            let (name, kind) = field.split_once(':').unwrap_or((field, "string"));
            (name.trim_end_matches('!'), name.ends_with('!'), kind)
        })
    }
}

/// The query string and the JSON body together, as Coolify reads them.
#[derive(Default)]
pub struct Fields {
    unread: Map<String, Value>,
    problems: Problems,
    declared: Option<Declared>,
}

impl Fields {
    pub async fn read(request: Request, declared: &Declared) -> Result<Self> {
        let query = Query::<Vec<(String, String)>>::try_from_uri(request.uri());
        let Query(query) = query.map_err(|_| Error::Refused("The query string cannot be read.".into()))?;
        let mut unread: Map<_, _> = query.into_iter().map(|(name, value)| (name, value.into())).collect();

        let bytes = read_body(request.into_body(), MAX_BODY_BYTES).await?;
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        if !bytes.is_empty() {
            match serde_json::from_slice(bytes) {
                Ok(Value::Object(body)) => unread.extend(body),
                Ok(_) => return Err(Error::Refused("The body must be a JSON object.".into())),
                Err(error) => return Err(Error::Refused(format!("The body is not valid JSON: {error}."))),
            }
        }
        Ok(Self { declared: Some(declared.clone()), ..Self::new(unread) })
    }

    pub fn new(unread: Map<String, Value>) -> Self {
        Self { unread, ..Self::default() }
    }

    /// The same text for the same fields, in whatever order they came.
    pub fn given(&self) -> String {
        serde_json::json!(BTreeMap::from_iter(&self.unread)).to_string()
    }

    /// The tests call every route, so they find a field that the document lacks.
    fn get(&self, name: &str) -> Option<&Value> {
        let is_declared =
            || self.declared.as_ref().is_none_or(|it| it.iter().any(|(declared, ..)| declared == name));
        debug_assert!(is_declared(), "the route does not declare the field {name}");
        self.unread.get(name)
    }

    pub fn refuse(&mut self, name: &str, problem: impl Display) {
        if self.problems.values().map(Vec::len).sum::<usize>() < MAX_PROBLEMS {
            self.problems.entry(name.chars().take(100).collect()).or_default().push(problem.to_string());
        }
    }

    /// Notes the problem, if there is one.
    pub fn check<T>(&mut self, name: &str, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|problem| self.refuse(name, problem)).ok()
    }

    /// A field that is given as null counts as absent.
    pub fn take<T>(
        &mut self,
        name: &str,
        expected: &str,
        read: impl FnOnce(Value) -> Option<T>,
    ) -> Option<T> {
        self.get(name)?;
        let value = self.unread.remove(name).filter(|value| !value.is_null())?;
        self.check(name, read(value).ok_or_else(|| format!("it must be {expected}")))
    }

    /// Trimmed. Null reads as empty, which is how a field is cleared.
    pub fn text(&mut self, name: &str) -> Option<String> {
        if self.unread.get(name).is_some_and(Value::is_null) {
            return self.unread.remove(name).map(|_| String::new());
        }
        self.take(name, "text", |value| match value {
            Value::String(text) if !text.contains('\0') => Some(text.trim().to_owned()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        })
    }

    /// The outer option is whether it was given, and the inner whether it is not empty.
    pub fn clearable<T: FromStr<Err: Display>>(&mut self, name: &str) -> Option<Option<T>> {
        let text = self.text(name)?;
        if text.is_empty() { Some(None) } else { self.check(name, text.parse()).map(Some) }
    }

    /// Empty counts as absent.
    pub fn parsed<T: FromStr<Err: Display>>(&mut self, name: &str) -> Option<T> {
        self.clearable(name).flatten()
    }

    pub fn name(&mut self) -> Option<String> {
        let name: String = self.parsed("name")?;
        let is_fine = name.chars().count() <= 255 && !name.contains(char::is_control);
        self.check("name", is_fine.then_some(name).ok_or("it must be one line of at most 255 characters"))
    }

    pub fn description(&mut self) -> Option<Option<String>> {
        let text: Option<String> = self.clearable("description")?;
        let is_fine = text.as_ref().is_none_or(|text| text.len() <= 4096);
        self.check("description", is_fine.then_some(text).ok_or("it may take 4,096 bytes"))
    }

    pub fn number(&mut self, name: &str, range: RangeInclusive<u32>) -> Option<u32> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.take(name, &expected, |value| {
            let number = value.as_str().map_or(value.as_u64(), |text| text.trim().parse().ok())?;
            u32::try_from(number).ok().filter(|number| range.contains(number))
        })
    }

    pub fn flag(&mut self, name: &str) -> Option<bool> {
        self.take(name, "true or false", |value| match plain(&value).as_str() {
            "true" | "1" => Some(true),
            "false" | "0" | "" => Some(false),
            _ => None,
        })
    }

    /// Whether the caller wants the secrets that they may see. Showing one is recorded.
    pub fn reveals(&mut self) -> bool {
        self.flag("reveal").unwrap_or(true)
    }

    /// Whether a field whose name starts so is given, and not empty.
    pub fn has_any(&self, start: &str) -> bool {
        self.unread.iter().any(|(name, value)| name.starts_with(start) && !value.is_null() && value != "")
    }

    /// Byte for byte.
    pub fn exact(&mut self, name: &str) -> Option<String> {
        self.take(name, "a string", |value| if let Value::String(text) = value { Some(text) } else { None })
    }

    pub fn secret(&mut self, name: &str) -> Option<Secret> {
        self.exact(name).map(Into::into)
    }

    /// A provider's key, as it is pasted. It goes into a header.
    pub fn key(&mut self, name: &str) -> Option<Secret> {
        let key = self.parsed::<String>(name)?.trim_start_matches('\u{feff}').trim().to_owned();
        let is_word = (1..=512).contains(&key.len()) && key.bytes().all(|b| b.is_ascii_graphic());
        self.check(name, is_word.then(|| key.into()).ok_or("give the key alone, as one word of ASCII"))
    }

    /// Whatever its type reads from JSON.
    pub fn json<T: DeserializeOwned>(&mut self, name: &str, expected: &str) -> Option<T> {
        self.take(name, expected, |value| serde_json::from_value(value).ok())
    }

    /// An id that is a number.
    pub fn serial(&mut self, name: &str) -> Option<i64> {
        self.take(name, "a whole number", |value| plain(&value).trim().parse().ok().filter(|it| *it >= 0))
    }

    /// A list of strings, or one string with commas. Empty or null clears it.
    pub fn list<T: FromStr<Err: Display>>(&mut self, name: &str) -> Option<Vec<T>> {
        let items: Vec<String> = match self.get(name)? {
            Value::Array(_) => {
                let text = |item: &Value| (item.is_string() || item.is_number()).then(|| plain(item));
                self.take(name, "a list of strings", |value| value.as_array()?.iter().map(text).collect())?
            }
            _ => self.text(name)?.split(',').map(String::from).collect(),
        };
        self.check(
            name,
            (items.len() <= MAX_ITEMS).then_some(()).ok_or(format!("give at most {MAX_ITEMS}")),
        )?;
        let items = items.iter().map(|item| item.trim()).filter(|item| !item.is_empty());
        self.check(name, items.map(str::parse).collect::<Result<_, _>>())
    }

    /// An object of strings or numbers. It replaces the whole of what was there.
    pub fn map<K, V>(&mut self, name: &str) -> Option<BTreeMap<K, V>>
    where
        K: FromStr<Err: Display> + Ord,
        V: FromStr<Err: Display>,
    {
        let object =
            self.take(name, &format!("an object of at most {MAX_ITEMS} strings or numbers"), |value| {
                let Value::Object(object) = value else { return None };
                (object.len() <= MAX_ITEMS && object.values().all(|it| it.is_string() || it.is_number()))
                    .then_some(object)
            })?;
        let pair = |(key, value): (&String, &Value)| {
            Some((self.check(name, key.parse())?, self.check(name, plain(value).parse())?))
        };
        object.iter().map(pair).collect()
    }

    /// Coolify's `skip` and `take`, which end a request for a list.
    pub fn page(mut self, default: impl Into<i64>) -> Result<(i64, i64)> {
        let skip = self.number("skip", 0..=u32::MAX).unwrap_or(0);
        let take = self.number("take", 1..=MAX_PAGE).map_or(default.into(), i64::from);
        self.finish().map(|()| (skip.into(), take))
    }

    /// The same, for a list that is given whole unless a page is asked for.
    pub fn slice<T>(self, items: impl IntoIterator<Item = T>) -> Result<List<T>> {
        let (skip, take) = self.page(u32::MAX)?;
        Ok(items.into_iter().skip(skip as usize).take(take as usize).collect())
    }

    /// For fields that change nothing here, whatever they say.
    pub fn ignore(&mut self, names: &[&str]) {
        self.unread.retain(|name, _| !names.contains(&name.as_str()));
    }

    /// For fields that we lack, with the one value that asks for what happens anyway.
    pub fn ignore_defaults(&mut self, defaults: &[(&str, &str)]) {
        self.unread.retain(|name, value| {
            !defaults
                .iter()
                .any(|(field, default)| field == name && plain(value).eq_ignore_ascii_case(default))
        });
    }

    /// For fields that would have no effect as things stand.
    pub fn refuse_unread(&mut self, is_it: impl Fn(&str) -> bool, problem: &str) {
        let given = self.unread.iter().filter(|(name, value)| is_it(name) && asks_for_something(value));
        for name in Vec::from_iter(given.map(|(name, _)| name.clone())) {
            self.unread.remove(&name);
            self.refuse(&name, problem);
        }
    }

    /// Gives up, for want of a field that is absent or was refused.
    pub fn lacking(mut self, name: &str, problem: &str) -> Error {
        if self.problems.is_empty() {
            self.refuse(name, problem);
        }
        Error::Invalid(self.problems)
    }

    /// Fails if anything was wrong, or if a field that nobody read asks for something.
    pub fn finish(mut self) -> Result<()> {
        self.refuse_unread(|_| true, "this field is not supported");
        if self.problems.is_empty() { Ok(()) } else { Err(Error::Invalid(self.problems)) }
    }
}

/// A field that is absent keeps its value.
pub fn set<T>(field: &mut T, given: Option<T>) {
    if let Some(value) = given {
        *field = value;
    }
}

pub fn required<T>(name: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::invalid(name, "it is required"))
}

fn asks_for_something(value: &Value) -> bool {
    !matches!(plain(value).as_str(), "" | "null" | "false" | "0" | "[]" | "{}")
}

/// As it would stand in a query string.
/// Coolify's clients send a compose file or a Dockerfile in base64, which neither can be mistaken for.
pub fn unless_base64(text: String) -> String {
    let bytes = STANDARD.decode(text.trim().replace(['\r', '\n'], "")).ok();
    bytes.and_then(|bytes| coolmesh_schema::text::decode(&bytes)).unwrap_or(text)
}

pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
