//! A form's three shapes: in the page, behind a button in a dialog, or as a button alone.

use axum::http::{Method, StatusCode};
use maud::{Markup, html};

use super::{
    Field, Form, Typed, Weight,
    field::{Kind, digest},
};
use crate::{
    api::Refusal,
    context::Cx,
    ui::{Tone, notice, text::sentence},
};

/// What was typed in a form that has just been refused.
type Refused<'a> = Option<(&'a Typed, &'a Refusal)>;

impl Cx {
    /// Whoever may not change what it holds can still read that.
    pub fn inline(&self, form: Form) -> Markup {
        let is_shown = form.is_offered || form.method == Method::PATCH;
        let markup = if is_shown {
            self.whole(&form, html! {})
        } else {
            html! {}
        };
        self.declare(form, markup)
    }

    pub fn dialog(&self, form: Form) -> Markup {
        let id = format!("{}-dialog", form.id);
        let cancel = html! { button type="button" data-closes { "Cancel" } };
        let markup = html! {
            @if form.is_offered {
                button.(form.class()) type="button" data-opens=(id) aria-haspopup="dialog" { (form.label) }
                dialog id=(id) aria-labelledby={ (id) "-title" } open[self.refused(&form).is_some()] {
                    h2 id={ (id) "-title" } { (form.title.as_ref().unwrap_or(&form.label)) }
                    (self.whole(&form, cancel))
                }
            }
        };
        self.declare(form, markup)
    }

    pub fn button(&self, form: Form) -> Markup {
        self.button_at(&self.url(), form)
    }

    /// That page must declare the form too.
    pub fn button_at(&self, page: &str, form: Form) -> Markup {
        let markup = html! {
            @if form.is_offered {
                form.alone method="post" action=(page) id=(form.id) {
                    (self.hidden(&form))
                    button.(form.class()) title=[&form.text] { (form.label) }
                }
            }
        };
        self.declare(form, markup)
    }

    /// A form that only asks, by the page's query. `refusal` is what the API made of that.
    pub fn asking(&self, id: &str, label: &str, fields: &[Field], refusal: Option<&Refusal>) -> Markup {
        let query = &self.visit.query;
        let others = query.0.iter().filter(|(name, _)| {
            !matches!(&**name, "page" | "before") && fields.iter().all(|field| field.name != name)
        });
        html! {
            form.asking method="get" action=(self.visit.path) id=(id) role="search" {
                @for (name, value) in others { input type="hidden" name=(name) value=(value); }
                @for field in fields { (field.markup(id, &field.typed(query), field.faults(refusal))) }
                button { (label) }
            }
            (refusal.map(|refusal| summary(fields, refusal)).unwrap_or_default())
        }
    }

    fn declare(&self, form: Form, markup: Markup) -> Markup {
        if self.sent.as_ref().is_some_and(|sent| sent.form == form.id) {
            self.gathered.lock().form = Some(form);
        }
        markup
    }

    fn refused(&self, form: &Form) -> Refused<'_> {
        let sent = self.sent.as_ref().filter(|sent| sent.form == form.id)?;
        Some((&sent.typed, sent.outcome.as_ref()?.as_ref().err()?))
    }

    fn hidden(&self, form: &Form) -> Markup {
        html! {
            input type="hidden" name="_form" value=(form.id);
            input type="hidden" name="_csrf" value=(self.csrf_token());
            @if let Some(team) = &self.team { input type="hidden" name="_team" value=(team.team_id); }
        }
    }

    fn whole(&self, form: &Form, cancel: Markup) -> Markup {
        let refused = self.refused(form);
        let refusal = refused.map(|(_, refusal)| refusal);
        self.gathered.lock().is_explained |= refused.is_some();
        let one = |field: &Field| field.markup(&form.id, &field.shown(refused), field.faults(refusal));
        let (options, rest): (Vec<_>, Vec<_>) = form.fields.iter().partition(|field| field.is_option);
        let (extra, usual): (Vec<_>, Vec<_>) = rest.into_iter().partition(|field| field.is_extra);
        let is_unfolded =
            extra.iter().any(|it| !it.faults(refusal).is_empty() || it.shown(refused) != it.initial());
        let weight = if form.weight == Weight::Danger { "danger solid" } else { "primary" };
        html! {
            form.whole method="post" action=(self.url()) id=(form.id) data-refused[refused.is_some()] {
                (self.hidden(form))
                @for field in form.fields.iter().filter(|_| form.method == Method::PATCH) {
                    @let (name, now) = (field.witness(), digest(field.initial()));
                    input type="hidden" name=(name) value=(refused.map_or(&*now, |(typed, _)| typed.one(&name)));
                }
                @if let Some(text) = &form.text { p.lead { (text) } }
                @if let Some(refusal) = refusal { (summary(&form.fields, refusal)) }
                @if !form.fields.is_empty() {
                    fieldset.fields disabled[!form.is_offered] {
                        @for field in usual { (one(field)) }
                        @if !extra.is_empty() {
                            details.more open[is_unfolded] {
                                summary { "More options" }
                                div.fields { @for field in extra { (one(field)) } }
                            }
                        }
                    }
                }
                @if form.is_offered {
                    div.buttons { (cancel) button.(weight) { (form.verb()) } @for field in options { (one(field)) } }
                }
            }
        }
    }
}

/// All that is wrong and has no field to stand at.
fn summary(fields: &[Field], refusal: &Refusal) -> Markup {
    let strays = refusal.errors.iter().filter(|(name, _)| fields.iter().all(|field| !field.is_called(name)));
    let strays = Vec::from_iter(strays.map(|(name, why)| format!("{name}: {}.", why.join("; "))));
    match (refusal.errors.is_empty(), strays.is_empty()) {
        (true, _) => notice(Tone::Bad, &refusal.message),
        (false, false) => notice(Tone::Bad, strays.join(" ")),
        (false, true) => html! {},
    }
}

impl Form {
    /// For the button that sends it, where its label has opened it.
    fn verb(&self) -> &str {
        match self.method {
            Method::PATCH => "Save",
            _ if self.label.starts_with("New ") => "Create",
            _ => &self.label,
        }
    }

    fn class(&self) -> &'static str {
        match self.weight {
            Weight::Plain => "plain",
            Weight::Primary => "primary",
            Weight::Danger => "danger",
        }
    }
}

impl Field {
    /// The API names an item of a list as `data.3.key`.
    fn is_called(&self, name: &str) -> bool {
        name.split('.').next() == Some(self.name)
    }

    fn faults(&self, refusal: Option<&Refusal>) -> Vec<String> {
        let own = refusal.iter().flat_map(|it| &it.errors).filter(|(name, _)| self.is_called(name));
        own.flat_map(|(_, problems)| problems.iter().map(|problem| sentence(problem))).collect()
    }

    /// A password comes back only when the fault is another field's.
    fn shown(&self, refused: Refused) -> String {
        match (refused, &self.kind) {
            (None, _) => self.initial().into(),
            (Some((_, refusal)), Kind::Input(_, "current-password"))
                if refusal.status != StatusCode::UNPROCESSABLE_ENTITY =>
            {
                String::new()
            }
            (Some((typed, _)), _) => self.typed(typed),
        }
    }

    fn markup(&self, form: &str, value: &str, faults: Vec<String>) -> Markup {
        let id = format!("{form}-{}", self.name);
        let is_wide =
            matches!(self.kind, Kind::Area | Kind::Lines | Kind::Pairs | Kind::Check | Kind::Checks(_));
        let condition = self.condition.map(|(field, values)| format!("{field} {values}"));
        let has_note = !self.hint.is_empty() || !faults.is_empty();
        let control = self.control(&id, value, !faults.is_empty(), has_note.then(|| format!("{id}-note")));
        html! {
            div.field.wide[is_wide] data-when=[condition] {
                @match &self.kind {
                    Kind::Check => label.check { (control) span { (self.label) } },
                    Kind::Checks(_) => fieldset.checks { legend { (self.label) } (control) },
                    _ => { label for=(id) { (self.label) } (control) }
                }
                @if has_note {
                    div id={ (id) "-note" } {
                        @for fault in &faults { p.fault { (fault) } }
                        @if faults.is_empty() { p.hint { (self.hint) } }
                    }
                }
            }
        }
    }

    fn control(&self, id: &str, value: &str, is_wrong: bool, note: Option<String>) -> Markup {
        let (name, is_required, wrong) = (self.name, self.is_required, is_wrong.then_some("true"));
        let example = Some(self.example).filter(|example| !example.is_empty());
        let (input, fill) =
            if let Kind::Input(input, fill) = self.kind { (input, fill) } else { ("text", "off") };
        html! {
            @match &self.kind {
                Kind::Input(..) | Kind::Words | Kind::Fragment => {
                    input type=(input) id=(id) name=(name) value=(value) placeholder=[example] required[is_required]
                        autocomplete=(fill) autocapitalize="off" spellcheck="false" aria-invalid=[wrong]
                        aria-describedby=[note] data-fragment[matches!(self.kind, Kind::Fragment)];
                }
                Kind::Area | Kind::Lines | Kind::Pairs => {
                    @let rows = value.lines().count().max(self.example.lines().count()).clamp(2, 24);
                    // A parser drops the first line break, so the value's own is kept.
                    textarea id=(id) name=(name) rows=(rows) placeholder=[example] required[is_required]
                        autocapitalize="off" spellcheck="false" aria-invalid=[wrong] aria-describedby=[note] {
                        "\n" (value)
                    }
                }
                Kind::Check => {
                    input type="checkbox" id=(id) name=(name) checked[!value.is_empty()] aria-invalid=[wrong]
                        aria-describedby=[note];
                }
                Kind::Select(choices) => {
                    select id=(id) name=(name) required[is_required] aria-invalid=[wrong] aria-describedby=[note] {
                        @for (own, label) in choices { option value=(own) selected[own == value] { (label) } }
                    }
                }
                Kind::Checks(choices) => @for (own, label) in choices {
                    label.check {
                        input type="checkbox" name=(name) value=(own) checked[value.lines().any(|it| it == own)]
                            aria-invalid=[wrong];
                        span { (label) }
                    }
                },
            }
        }
    }
}
