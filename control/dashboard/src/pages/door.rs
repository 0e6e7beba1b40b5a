//! The ways in.

use coolmesh_control::types::SignInOption;
use maud::{Markup, html};

use crate::{
    api::{Result, Stop},
    browser::own_path,
    context::Cx,
    form::{Field, Form},
    ui::{Page, Section, Tone, link, notice},
};

const NEW_PASSWORD: &str = "At least 12 characters.";
const CODE: &str = "From your authenticator app, or a recovery code.";

fn door(title: &str, content: Markup, below: Markup) -> Result<Page> {
    let insecure = "Your browser keeps a session only over HTTPS, or on localhost. Put a TLS proxy before \
                    coolmesh, or forward its port with ssh -L.";
    Ok(Page::new(Section::Door, title).body(html! {
        div #insecure hidden { (notice(Tone::Warn, insecure)) }
        section.card { div.padded { (content) } }
        p.below { (below) }
    }))
}

/// Most people have no second factor, so it is asked for only once the API has.
fn code(cx: &Cx) -> Option<Field> {
    let sent = cx.sent.as_ref()?;
    let is_asked = matches!(&sent.outcome, Some(Err(refusal)) if refusal.errors.contains_key("code"));
    (is_asked || !sent.typed.one("code").is_empty())
        .then(|| Field::code("code", "Two-factor code").hint(CODE))
}

fn newcomer() -> [Field; 2] {
    [
        Field::text("name", "Your name"),
        Field::new_password("password", "Password").hint(NEW_PASSWORD).required(),
    ]
}

pub async fn login(cx: Cx) -> Result<Page> {
    let next = own_path(cx.query("next"));
    if cx.account.is_some() && cx.sent.is_none() {
        return Err(Stop::Redirect(next.into()));
    }
    let providers: Vec<SignInOption> = cx.get("/auth/providers").await.unwrap_or_default();
    let form = Form::post("login", "Sign in", "/auth/login")
        .fields([
            Field::email("email", "Email").required(),
            Field::password("password", "Password").required(),
        ])
        .fields(code(&cx))
        .then(next);
    let content = html! {
        (cx.inline(form))
        @for provider in &providers { a.button href=(provider.url) { "Continue with " (provider.name) } }
    };
    door(
        "Sign in",
        content,
        html! { (link("/forgot", "Forgot your password?")) (link("/setup", "New installation?")) },
    )
}

pub async fn setup(cx: Cx) -> Result<Page> {
    let secret = Field::fragment("secret", "Setup secret")
        .hint("Run “sudo coolmesh dashboard” on the control plane’s machine: its link fills this in.");
    let form = Form::post("setup", "Create the administrator", "/auth/setup")
        .text("This account will own the installation and its first team.")
        .fields([secret.required(), Field::email("email", "Email").required()])
        .fields(newcomer())
        .then("/");
    door("Welcome", cx.inline(form), link("/login", "I have an account"))
}

/// For the link that the console prints.
pub async fn enter(cx: Cx) -> Result<Page> {
    let secret = Field::fragment(Field::SESSION, "Secret from the console")
        .hint("A link from “sudo coolmesh dashboard” works once, for ten minutes.");
    let form = Form::post("enter", "Sign in", "/auth/verify")
        .fields([secret.required()])
        .fields(code(&cx))
        .then("/");
    door(
        "Sign in",
        html! { div data-submits { (cx.inline(form)) } },
        link("/login", "Use a password instead"),
    )
}

/// After a provider has vouched for somebody who has a second factor.
pub async fn verify(cx: Cx) -> Result<Page> {
    let code = Field::code("code", "Two-factor code").hint(CODE).required();
    let form = Form::post("verify", "Sign in", "/auth/verify").fields([code]).then("/");
    door("One more step", cx.inline(form), link("/login", "Start again"))
}

pub async fn accept(cx: Cx) -> Result<Page> {
    let secret = [Field::fragment("secret", "Invitation secret").required()];
    let (form, below) = match cx.account.as_ref().and_then(|account| account.user.as_ref()) {
        Some(user) => (
            Form::post("accept", "Join the team", "/account/invitations")
                .text(format!("You are signed in as {}.", user.email))
                .fields(secret),
            link("/", "Not now"),
        ),
        None => (
            Form::post("register", "Create my account", "/auth/register").fields(secret).fields(newcomer()),
            html! { span { "If you have an account, " (link("/login", "sign in")) " and open the link again." } },
        ),
    };
    door("You are invited", cx.inline(form.then("/")), below)
}

pub async fn forgot(cx: Cx) -> Result<Page> {
    let form = Form::post("forgot", "Send me a link", "/auth/forgot")
        .fields([Field::email("email", "Email").required()])
        .then("/login");
    door("Reset your password", cx.inline(form), link("/login", "Back to signing in"))
}

pub async fn reset(cx: Cx) -> Result<Page> {
    let password = Field::new_password("password", "New password").hint(NEW_PASSWORD).required();
    let form = Form::post("reset", "Set the password", "/auth/reset")
        .fields([Field::fragment("secret", "Reset secret").required(), password])
        .then("/login");
    door("Choose a password", cx.inline(form), link("/login", "Back to signing in"))
}
