//! A form is declared once, by its page. That says how it looks, and which call of the API it becomes.

mod field;
mod render;

use axum::{http::Method, response::Response};
use coolmesh_control::types::SESSION_COOKIE;
use serde::Serialize;
use serde_json::{Map, Value, json};

pub use self::field::Field;
use crate::api::{Api, Refusal, encode};

pub type Body = Map<String, Value>;
type Reshape = Box<dyn Fn(&mut Body) -> Result<(), Refusal> + Send + Sync>;
type Destination = Box<dyn Fn(&Value) -> Option<String> + Send + Sync>;

const CONFIRMATION: &str = "_confirmation";

/// What a browser sent, in a query or a body.
#[derive(Clone, Default)]
pub struct Typed(pub Vec<(String, String)>);

impl Typed {
    pub fn parse(bytes: &[u8]) -> Self {
        Self(form_urlencoded::parse(bytes).into_owned().collect())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(own, _)| own == name).map(|(_, value)| &**value)
    }

    pub fn one(&self, name: &str) -> &str {
        self.0.iter().find(|(own, _)| own == name).map_or("", |(_, value)| value)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Weight {
    Plain,
    Primary,
    Danger,
}

pub struct Form {
    id: String,
    method: Method,
    /// Of the API. A `{name}` in it takes that field's value.
    path: String,
    label: String,
    title: Option<String>,
    text: Option<String>,
    weight: Weight,
    is_offered: bool,
    fields: Vec<Field>,
    fixed: Body,
    confirmation: Option<String>,
    reshape: Option<Reshape>,
    destination: Option<Destination>,
    note: Option<&'static str>,
    /// The page is rendered with the answer, which may be a secret that is shown once.
    pub shows_answer: bool,
}

impl Form {
    /// `id` tells it from the page's others, and `label` is on its button.
    pub fn new(method: Method, id: impl ToString, label: &str, path: impl ToString) -> Self {
        Self {
            id: id.to_string(),
            weight: if method == Method::DELETE { Weight::Danger } else { Weight::Plain },
            method,
            path: path.to_string(),
            label: label.into(),
            title: None,
            text: None,
            is_offered: true,
            fields: Vec::new(),
            fixed: Body::new(),
            confirmation: None,
            reshape: None,
            destination: None,
            note: None,
            shows_answer: false,
        }
    }

    pub fn post(id: impl ToString, label: &str, path: impl ToString) -> Self {
        Self::new(Method::POST, id, label, path)
    }

    /// It sends only the fields that were changed.
    pub fn patch(id: impl ToString, label: &str, path: impl ToString) -> Self {
        Self::new(Method::PATCH, id, label, path).says("Saved.")
    }

    /// `loss` says what will be lost.
    pub fn delete(id: impl ToString, label: &str, path: impl ToString, loss: impl ToString) -> Self {
        Self::new(Method::DELETE, id, label, path).text(loss)
    }

    /// Of its dialog, if that is not its label.
    pub fn title(self, title: impl ToString) -> Self {
        Self { title: Some(title.to_string()), ..self }
    }

    pub fn text(self, text: impl ToString) -> Self {
        Self { text: Some(text.to_string()), ..self }
    }

    pub fn primary(self) -> Self {
        Self { weight: Weight::Primary, ..self }
    }

    pub fn danger(self, loss: impl ToString) -> Self {
        Self { weight: Weight::Danger, ..self.text(loss) }
    }

    /// One that is not offered is still declared, so that it is the API which refuses it, and records that.
    pub fn offered(self, is_offered: bool) -> Self {
        Self { is_offered, ..self }
    }

    pub fn fields(mut self, fields: impl IntoIterator<Item = Field>) -> Self {
        self.fields.extend(fields);
        self
    }

    /// Fills each field from the one of its name.
    pub fn values(mut self, from: &impl Serialize) -> Self {
        let from = json!(from);
        self.fields.iter_mut().for_each(|field| field.fill(&from[field.name]));
        self
    }

    /// What is sent whatever was typed.
    pub fn fixed(mut self, fields: Value) -> Self {
        self.fixed.extend(fields.as_object().cloned().unwrap_or_default());
        self
    }

    /// The name has to be typed.
    pub fn confirmed_by(self, name: &str) -> Self {
        let field = Field::text(CONFIRMATION, format!("Type “{name}” to confirm")).required();
        Self { confirmation: Some(name.into()), ..self.fields([field]) }
    }

    pub fn reshaped(
        self,
        reshape: impl Fn(&mut Body) -> Result<(), Refusal> + Send + Sync + 'static,
    ) -> Self {
        Self { reshape: Some(Box::new(reshape)), ..self }
    }

    pub fn then(self, to: impl ToString) -> Self {
        let to = to.to_string();
        Self { destination: Some(Box::new(move |_| Some(to.clone()))), ..self }
    }

    /// Goes to `start` and the uuid of what was made, or to its deployment if it has one.
    pub fn then_to_made(self, start: impl ToString) -> Self {
        let start = start.to_string();
        let own = move |answer: &Value| Some(format!("{start}{}", answer["uuid"].as_str()?));
        Self { destination: Some(Box::new(move |it| deployment_page(it).or_else(|| own(it)))), ..self }
    }

    /// In place of the API's own message.
    pub fn says(self, note: &'static str) -> Self {
        Self { note: Some(note), ..self }
    }

    pub fn showing_answer(self) -> Self {
        Self { shows_answer: true, ..self }
    }

    pub fn destination(&self, answer: &Value) -> Option<String> {
        self.destination.as_ref().map_or_else(|| deployment_page(answer), |destination| destination(answer))
    }

    pub fn note<'a>(&self, answer: &'a Value) -> Option<&'a str> {
        self.note.or(answer["message"].as_str()).filter(|_| deployment_page(answer).is_none())
    }

    pub async fn send(&self, mut api: Api, typed: &Typed) -> Result<Response, Refusal> {
        let (path, mut body) = self.call(typed)?;
        if let Some(Value::String(secret)) = body.remove(Field::SESSION) {
            api = api.with("cookie", &format!("{SESSION_COOKIE}={}", encode(&secret)));
        }
        api.send(self.method.clone(), &path, &body.into()).await
    }

    fn call(&self, typed: &Typed) -> Result<(String, Body), Refusal> {
        if self.confirmation.as_ref().is_some_and(|name| name != typed.one(CONFIRMATION).trim()) {
            return Err(Refusal::invalid(CONFIRMATION, "that is not its name"));
        }
        let (mut path, mut body) = (self.path.clone(), self.fixed.clone());
        for field in self.fields.iter().filter(|field| field.name != CONFIRMATION) {
            let slot = format!("{{{}}}", field.name);
            if path.contains(&slot) {
                let value = Some(typed.one(field.name)).filter(|value| !value.is_empty());
                let value = value.ok_or_else(|| Refusal::invalid(field.name, "it is required"))?;
                path = path.replace(&slot, &encode(value));
            } else if let Some(value) = field.read(typed, self.method == Method::PATCH)? {
                body.insert(field.name.into(), value);
            }
        }
        self.reshape.iter().try_for_each(|reshape| reshape(&mut body))?;
        Ok((path, body))
    }
}

fn deployment_page(answer: &Value) -> Option<String> {
    let queued = answer["deployment_uuid"].as_str();
    let only =
        || answer["deployments"].as_array().filter(|all| all.len() == 1)?[0]["deployment_uuid"].as_str();
    Some(format!("/deployments/{}", queued.or_else(only)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields() -> [Field; 6] {
        [
            Field::text("name", ""),
            Field::check("is_on", ""),
            Field::area("script", ""),
            Field::lines("volumes", ""),
            Field::pairs("labels", ""),
            Field::words("command", ""),
        ]
    }

    fn body(form: &Form, typed: &str) -> Value {
        form.call(&Typed::parse(typed.as_bytes())).map_or_else(|it| json!(it.errors), |(_, body)| body.into())
    }

    #[test]
    fn a_change_sends_only_what_differs_and_can_clear_a_field() {
        let saved = json!({
            "name": "web", "is_on": true, "script": "a\nb", "volumes": ["x:/y"], "labels": {"a": "b=c"},
            "command": ["sh", "-c", "echo 'it'"],
        });
        let form = Form::patch("", "", "/").fields(fields()).values(&saved);
        let untouched = form
            .fields
            .iter()
            .map(|it| format!("{}={}", it.name, encode(&it.initial().replace('\n', "\r\n"))));
        assert_eq!(body(&form, &Vec::from_iter(untouched).join("&")), json!({}));
        let cleared =
            json!({"name": "", "is_on": false, "script": "", "volumes": [], "labels": {}, "command": []});
        assert_eq!(body(&form, ""), cleared);
    }

    #[test]
    fn something_new_leaves_out_what_is_empty_and_names_the_field_that_cannot_be_read() {
        let form = Form::post("", "", "/").fields(fields());
        assert_eq!(body(&form, "labels=a+%3D+b%0D%0A%0D%0A"), json!({"is_on": false, "labels": {"a": "b"}}));
        assert_eq!(body(&form, "labels=a%3Db%0Ac"), json!({"labels": ["line 2: give NAME=VALUE"]}));
        assert_eq!(body(&form, "command=echo+'a"), json!({"command": ["a quote is never closed"]}));
    }

    #[test]
    fn a_value_stays_one_part_of_the_path_and_a_name_must_be_typed_as_it_is() {
        let form = Form::post("", "", "/a/{app}/b").fields([Field::text("app", "")]).confirmed_by("web");
        let call = |typed: &str| form.call(&Typed::parse(typed.as_bytes())).map(|it| it.0).ok();
        assert_eq!(call("app=../x?y&_confirmation=web").as_deref(), Some("/a/%2E%2E%2Fx%3Fy/b"));
        assert_eq!([call("app=x&_confirmation=Web"), call("_confirmation=web")], [None, None]);
    }
}
