//! A field, and the way between what is typed in it and the API's JSON.

use serde_json::{Map, Value};

use super::Typed;
use crate::api::Refusal;

/// Each with its value and its label.
pub type Choices = Vec<(String, String)>;

pub enum Kind {
    /// With the input's type, and what a browser may fill it with.
    Input(&'static str, &'static str),
    Area,
    /// A list, one item a line.
    Lines,
    /// An object, as `NAME=VALUE` lines.
    Pairs,
    /// A list, quoted as in a shell.
    Words,
    Check,
    Select(Choices),
    Checks(Choices),
    /// A secret that a link carries after its `#`.
    Fragment,
}

pub struct Field {
    pub name: &'static str,
    pub(super) label: String,
    pub(super) kind: Kind,
    pub(super) hint: &'static str,
    pub(super) example: &'static str,
    pub(super) is_required: bool,
    /// It is folded away until it is asked for, or is at fault.
    pub(super) is_extra: bool,
    /// It stands beside the button, as it says what that does.
    pub(super) is_option: bool,
    /// Another field, and the values of it for which this one applies.
    pub(super) condition: Option<(&'static str, &'static str)>,
    is_always_sent: bool,
    initial: String,
}

macro_rules! kinds {
    ($($name:ident $kind:expr,)*) => {$(
        pub fn $name(name: &'static str, label: impl ToString) -> Self {
            Self::new(name, label, $kind)
        }
    )*};
}

impl Field {
    /// The name of a field whose value is sent as the session, in place of the browser's own.
    pub const SESSION: &str = "_session";

    kinds! {
        text Kind::Input("text", "off"),
        email Kind::Input("email", "username"),
        code Kind::Input("text", "one-time-code"),
        password Kind::Input("password", "current-password"),
        new_password Kind::Input("password", "new-password"),
        area Kind::Area,
        lines Kind::Lines,
        pairs Kind::Pairs,
        words Kind::Words,
        check Kind::Check,
        fragment Kind::Fragment,
    }

    pub fn select(
        name: &'static str,
        label: &str,
        choices: impl IntoIterator<Item = (impl ToString, impl ToString)>,
    ) -> Self {
        Self::new(name, label, Kind::Select(choices_of(choices)))
    }

    pub fn checks(
        name: &'static str,
        label: &str,
        choices: impl IntoIterator<Item = (impl ToString, impl ToString)>,
    ) -> Self {
        Self::new(name, label, Kind::Checks(choices_of(choices)))
    }

    fn new(name: &'static str, label: impl ToString, kind: Kind) -> Self {
        Self {
            name,
            label: label.to_string(),
            kind,
            hint: "",
            example: "",
            is_required: false,
            is_extra: false,
            is_option: false,
            condition: None,
            is_always_sent: false,
            initial: String::new(),
        }
    }

    /// Coolify's way to have a change deployed at once.
    pub fn deploying(label: &str) -> Self {
        Self { is_option: true, ..Self::check("instant_deploy", label) }
    }

    pub fn hint(self, hint: &'static str) -> Self {
        Self { hint, ..self }
    }

    pub fn example(self, example: &'static str) -> Self {
        Self { example, ..self }
    }

    pub fn required(self) -> Self {
        Self { is_required: true, ..self }
    }

    pub fn extra(self) -> Self {
        Self { is_extra: true, ..self }
    }

    /// `values` stand between spaces.
    pub fn when(self, field: &'static str, values: &'static str) -> Self {
        Self { condition: Some((field, values)), ..self }
    }

    /// Even if it is empty, or has not been changed.
    pub fn always(self) -> Self {
        Self { is_always_sent: true, ..self }
    }

    pub fn value(mut self, value: impl Into<Value>) -> Self {
        self.fill(&value.into());
        self
    }

    pub(super) fn fill(&mut self, value: &Value) {
        let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        self.initial = match (value, &self.kind) {
            (Value::Null, _) => return,
            (Value::Bool(is_on), _) => if *is_on { "on" } else { "" }.into(),
            (Value::Array(words), Kind::Words) => {
                shlex::try_join(words.iter().filter_map(Value::as_str)).unwrap_or_default()
            }
            (Value::Array(items), _) => Vec::from_iter(items.iter().map(plain)).join("\n"),
            (Value::Object(pairs), _) => {
                Vec::from_iter(pairs.iter().map(|(name, value)| format!("{name}={}", plain(value))))
                    .join("\n")
            }
            _ => plain(value),
        };
    }

    pub(super) fn initial(&self) -> &str {
        &self.initial
    }

    /// The hidden field with the [`digest`] of what the browser was shown. Without it, a tab that had been
    /// left open would undo whatever had been changed elsewhere.
    pub(super) fn witness(&self) -> String {
        format!("_was.{}", self.name)
    }

    /// In the form that [`Self::initial`] has. A browser sends each line break as CR LF.
    pub(super) fn typed(&self, typed: &Typed) -> String {
        Vec::from_iter(typed.all(self.name)).join("\n").replace("\r\n", "\n")
    }

    /// `None` if it is not to be sent.
    pub(super) fn read(&self, typed: &Typed, is_change: bool) -> Result<Option<Value>, Refusal> {
        let applies = |(field, values): (_, &str)| values.split(' ').any(|value| value == typed.one(field));
        let text = self.typed(typed);
        let is_idle = match self.kind {
            _ if is_change => text == self.initial || typed.one(&self.witness()) == digest(&text),
            Kind::Check | Kind::Checks(_) => false,
            _ => text.is_empty(),
        };
        if !self.condition.is_none_or(applies) || is_idle && !self.is_always_sent {
            return Ok(None);
        }
        let lines = || text.lines().map(str::trim).enumerate().filter(|(_, line)| !line.is_empty());
        let pair = |(index, line): (usize, &str)| {
            let fault = || Refusal::invalid(self.name, format!("line {}: give NAME=VALUE", index + 1));
            let (name, value) = line.split_once('=').ok_or_else(fault)?;
            Ok((name.trim().to_owned(), value.trim().into()))
        };
        Ok(Some(match self.kind {
            Kind::Check => (!text.is_empty()).into(),
            Kind::Lines | Kind::Checks(_) => lines().map(|(_, line)| line).collect(),
            Kind::Pairs => lines().map(pair).collect::<Result<Map<_, _>, Refusal>>()?.into(),
            Kind::Words => shlex::split(&text)
                .ok_or_else(|| Refusal::invalid(self.name, "a quote is never closed"))?
                .into(),
            _ => text.into(),
        }))
    }
}

fn choices_of(choices: impl IntoIterator<Item = (impl ToString, impl ToString)>) -> Choices {
    choices.into_iter().map(|(value, label)| (value.to_string(), label.to_string())).collect()
}

pub(super) fn digest(text: &str) -> String {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::new().hash_one(text).to_string()
}
