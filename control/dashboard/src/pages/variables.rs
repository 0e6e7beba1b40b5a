//! Variables, whoever has them. A value is fetched only when somebody asks to see it, which is recorded.

use axum::http::Method;
use coolmesh_control::{compose::dotenv, types::EnvironmentVariable};
use maud::{Markup, html};
use serde_json::{Value, json};

use crate::{
    api::{Refusal, Result, encode},
    context::Cx,
    form::{Body, Field, Form},
    ui::{self, card, empty, faint, tag},
};

pub struct Owner {
    /// In the API.
    pub path: String,
    /// The word by which others refer to its variables, if they are shared.
    pub scope: Option<&'static str>,
    pub is_built: bool,
    pub has_previews: bool,
    pub may_change: bool,
    pub may_reveal: bool,
}

impl Owner {
    pub fn shared(path: String, scope: &'static str, may_change: bool, may_reveal: bool) -> Self {
        Self { path, scope: Some(scope), is_built: false, has_previews: false, may_change, may_reveal }
    }

    fn flags(&self) -> impl Iterator<Item = Field> {
        let flags = [
            (self.is_built, Field::check("is_buildtime", "Give it to the build too, as a secret")),
            (
                self.scope.is_none(),
                Field::check("is_literal", "Literal: do not expand {{team.KEY}} and the like").extra(),
            ),
            (true, Field::check("is_shown_once", "Never show it again").extra()),
        ];
        flags.into_iter().filter_map(|(applies, field)| applies.then_some(field))
    }

    fn preview(&self) -> Option<Field> {
        self.has_previews.then(|| Field::check("is_preview", "For previews only"))
    }
}

/// A pasted `.env` file, as an object. There is no environment here for a lone key to take its value from.
pub fn parse(field: &str, text: &str) -> Result<Body, Refusal> {
    let fault = |line, problem: String| Refusal::invalid(field, format!("line {line}: {problem}"));
    let entries = dotenv::parse(text).map_err(|(line, problem)| fault(line, problem))?;
    let pair = |it: dotenv::Entry| match it.value {
        Some(value) => Ok((it.key, value.plain.into())),
        None => Err(fault(it.line, "give KEY=VALUE".into())),
    };
    entries.into_iter().map(pair).collect()
}

pub async fn section(cx: &Cx, owner: Owner) -> Result<Markup> {
    let path = format!("{}/envs", owner.path);
    let all: Vec<EnvironmentVariable> = cx.get(format!("{path}?reveal=false")).await?;
    let (quiet, saved) = (json!({"reveal": false}), "Saved. It takes effect at the next deployment.");
    let add = Form::post("add", "Add variable", &path)
        .fields([Field::text("key", "Name").required(), Field::area("value", "Value").always()])
        .fields(owner.flags().chain(owner.preview()))
        .fixed(json!({"reveal": false, "is_buildtime": false}))
        .says(saved)
        .primary();
    let file = Field::area("data", "The file’s text")
        .example("KEY=value\n# A comment\nOTHER=\"two\\nlines\"\n\n\n\n");
    let paste = Form::new(Method::PATCH, "paste", "Paste .env", format!("{path}/bulk"))
        .text("Variables of the same names are replaced, and the others stay.")
        .fields([file.required()].into_iter().chain(owner.preview()))
        .fixed(quiet)
        .reshaped(read_file)
        .says(saved);
    let actions = html! { @for form in [paste, add] { (cx.dialog(form.offered(owner.may_change))) } };
    let next = match (owner.may_change, owner.scope) {
        (false, _) => "Those that your team adds will be listed here.".into(),
        (true, None) => "Add one, or paste a whole .env file.".into(),
        (true, Some(scope)) => {
            format!("Add one here, and any resource in this {scope} can use it as {{{{{scope}.KEY}}}}.")
        }
    };
    let rows = ui::paged(cx, &all).map(|it| row(cx, &owner, &path, it));
    let table = ui::table(&["Name", "Value", "Changed", ""], rows, empty("No variables", next));
    Ok(card("Variables", actions, html! { (table) (ui::pager(cx, all.len())) }))
}

fn read_file(body: &mut Body) -> Result<(), Refusal> {
    let is_preview = body.remove("is_preview");
    let pairs = parse("data", body.get("data").and_then(Value::as_str).unwrap_or_default())?;
    if pairs.is_empty() {
        return Err(Refusal::invalid("data", "it holds no variable"));
    }
    let item = |(key, value)| json!({"key": key, "value": value, "is_preview": is_preview});
    body.insert("data".into(), pairs.into_iter().map(item).collect());
    Ok(())
}

fn row(cx: &Cx, owner: &Owner, path: &str, variable: &EnvironmentVariable) -> Vec<Markup> {
    let EnvironmentVariable { uuid, key, .. } = variable;
    let (reveal, list) = (format!("reveal-{uuid}"), format!("{path}?key={}", encode(key)));
    let shown: Vec<EnvironmentVariable> = cx.outcome(&reveal).unwrap_or_default();
    let shown = shown.into_iter().find(|it| it.uuid == *uuid).and_then(|it| it.value);
    let reveal = Form::new(Method::GET, reveal, "Reveal", list)
        .showing_answer()
        .offered(owner.may_reveal && !variable.is_shown_once && shown.is_none());
    let value = Field::area("value", "New value").always().required();
    let replace = Form::new(Method::PATCH, format!("edit-{uuid}"), "Edit", format!("{path}/bulk"))
        .title(format!("Edit {key}"))
        .text("The value that you give replaces the one that it has.")
        .fields([value.value(shown.as_ref().map(|it| it.expose()))].into_iter().chain(owner.flags()))
        .values(&json!({"is_buildtime": variable.is_buildtime, "is_literal": variable.is_literal, "is_shown_once": variable.is_shown_once}))
        .fixed(json!({"key": key, "is_preview": variable.is_preview.then_some(true)}))
        .reshaped(|body| {
            // The box is empty unless the value was revealed, and must not wipe it.
            if body["value"] == "" {
                return Err(Refusal::invalid("value", "give it again, even to change only a flag"));
            }
            *body = Body::from_iter([("data".into(), json!([body])), ("reveal".into(), false.into())]);
            Ok(())
        })
        .says("Saved. It takes effect at the next deployment.");
    let loss = format!("The value of {key} is lost. What runs now keeps it until its next deployment.");
    let delete = Form::delete(format!("delete-{uuid}"), "Delete", format!("{path}/{uuid}"), loss)
        .title(format!("Delete {key}"));
    let tags = [
        (variable.is_preview, "Preview"),
        (variable.is_buildtime && owner.is_built, "Build"),
        (variable.is_shared, "Shared"),
    ];
    cells![
        html! { code.name { (key) } @for (_, word) in tags.iter().filter(|it| it.0) { " " (tag(word)) } },
        html! { @match &shown {
            Some(value) => (ui::copyable(value.expose())),
            None if variable.is_shown_once => (faint("Never shown")),
            None => span.faint aria-label="Hidden" { "••••••••••" },
        } },
        ui::text::when(&variable.updated_at),
        html! {
            (cx.button(reveal))
            @if shown.is_some() { a.button href=(cx.url()) { "Hide" } }
            @for form in [replace, delete] { (cx.dialog(form.offered(owner.may_change))) }
        },
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pasted_file_reads_as_the_command_line_reads_it_and_a_fault_shows_no_value() {
        let read = |text| parse("env", text).map_or_else(|it| json!(it.errors), Value::from);
        assert_eq!(
            read("\u{feff}export A=$b # c\r\nB='1\r\n2'\r\nA2=\r\n"),
            json!({"A": "$b", "B": "1\n2", "A2": ""})
        );
        assert_eq!(read("A=1\ncanary"), json!({"env": ["line 2: give KEY=VALUE"]}));
    }
}
