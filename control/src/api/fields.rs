//! Reads a request's fields one by one, gathers every problem, and refuses what nobody read.
//!
//! No message here quotes a value, since any of them may be a secret.

use std::{collections::BTreeMap, fmt::Display, ops::RangeInclusive, str::FromStr};

use axum::extract::{FromRequest, Query, Request};
use serde_json::{Map, Value};

use crate::{
    error::{Error, Problems, Result},
    http::read_body,
};

const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_PROBLEMS: usize = 50;
const MAX_ITEMS: usize = 100;
pub const MAX_PAGE: u32 = 100;

/// The query string and the JSON body together, as Coolify reads them.
#[derive(Default)]
pub struct Fields {
    unread: Map<String, Value>,
    problems: Problems,
}

impl<S: Sync> FromRequest<S> for Fields {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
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
        Ok(Self::new(unread))
    }
}

impl Fields {
    pub fn new(unread: Map<String, Value>) -> Self {
        Self { unread, problems: Problems::new() }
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

    /// Whether a field whose name starts so is given, and not empty.
    pub fn has_any(&self, start: &str) -> bool {
        self.unread.iter().any(|(name, value)| name.starts_with(start) && !value.is_null() && value != "")
    }

    /// Byte for byte.
    pub fn exact(&mut self, name: &str) -> Option<String> {
        self.take(name, "a string", |value| if let Value::String(text) = value { Some(text) } else { None })
    }

    /// A list of strings, or one string with commas. Empty or null clears it.
    pub fn list<T: FromStr<Err: Display>>(&mut self, name: &str) -> Option<Vec<T>> {
        let items: Vec<String> = match self.unread.get(name)? {
            Value::Array(_) => {
                self.take(name, "a list of strings", |value| serde_json::from_value(value).ok())?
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
    pub fn page(mut self, default: u32) -> Result<(i64, i64)> {
        let skip = self.number("skip", 0..=u32::MAX).unwrap_or(0);
        let take = self.number("take", 1..=MAX_PAGE).unwrap_or(default);
        self.finish().map(|()| (skip.into(), take.into()))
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
fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
