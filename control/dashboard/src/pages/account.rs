//! A user's own account.

use coolmesh_control::types::{RecoveryCodes, Session, TotpSetup, User};
use maud::{Markup, html};
use qrcodegen::{QrCode, QrCodeEcc};

use crate::{
    api::{Refusal, Result},
    context::Cx,
    form::{Field, Form},
    ui::{self, Page, Section, Tone, badge, card, link, notice, text},
};

fn frame() -> Page {
    Page::new(Section::Account, "Your account")
        .tabs("/account", [(true, "", "Profile"), (true, "/sessions", "Sessions")])
}

fn proof() -> [Field; 1] {
    [Field::password("password", "Your present password")
        .hint("Leave it empty if you sign in through a provider.")]
}

pub async fn profile(cx: Cx) -> Result<Page> {
    ui::sign_out(&cx);
    let user =
        cx.account.as_ref().and_then(|it| it.user.as_ref()).ok_or_else(|| Refusal::missing("Account"))?;
    let name = Form::patch("profile", "Save", "/account")
        .fields([Field::text("name", "Name").required().always()])
        .values(user);
    let password = Form::post("password", "Change password", "/account/password")
        .text("Your other sessions end.")
        .fields([Field::password("password", "Your present password").required()])
        .fields([Field::new_password("new_password", "New password")
            .hint("At least 12 characters.")
            .required()]);
    let alone = html! { "You are in no team. Ask an admin for an invitation, and " (link("/accept", "accept it here")) "." };
    Ok(frame().subtitle(&user.email).body(html! {
        @if cx.team.is_none() { (notice(Tone::Warn, alone)) }
        (ui::panel("Profile", cx.inline(name)))
        (ui::panel("Password", cx.inline(password)))
        (second_factor(&cx, user))
    }))
}

fn second_factor(cx: &Cx, user: &User) -> Markup {
    let is_on = user.two_factor_confirmed_at.is_some();
    let setup: Option<TotpSetup> = cx.outcome("totp");
    let codes: Option<RecoveryCodes> = cx.outcome("confirm").or_else(|| cx.outcome("codes"));
    let is_on = is_on || codes.is_some();
    let is_confirming =
        setup.is_some() || !is_on && cx.sent.as_ref().is_some_and(|sent| sent.form == "confirm");
    let begin = Form::post("totp", "Turn on", "/account/totp")
        .fields(proof())
        .showing_answer()
        .offered(!is_on && !is_confirming);
    let confirm = Form::post("confirm", "Confirm", "/account/totp/confirm")
        .fields([Field::code("code", "The code that the app shows").required()])
        .showing_answer()
        .offered(is_confirming);
    let renew = Form::post("codes", "New recovery codes", "/account/totp/recovery-codes")
        .text("The codes that you have stop working.")
        .fields(proof())
        .showing_answer();
    let disable = Form::post("disable", "Turn off", "/account/totp/disable")
        .danger("Your password alone will then open the account, and your recovery codes are void.")
        .fields(proof());
    let actions =
        html! { (cx.dialog(begin)) (cx.dialog(renew.offered(is_on))) (cx.dialog(disable.offered(is_on))) };
    card(
        "Two-factor authentication",
        actions,
        html! { div.padded {
            p { @if is_on { (badge(Tone::Good, "On")) } @else { (badge(Tone::Quiet, "Off")) } " A code from an authenticator app, at each sign-in." }
            @if let Some(setup) = setup {
                p { "Scan this with the app, or type the key into it." }
                (qr_code(setup.url.expose())) (ui::copyable(setup.secret.expose()))
            }
            (cx.inline(confirm))
            @if let Some(codes) = codes {
                (notice(Tone::Warn, "Keep these somewhere safe. Each stands in for one code, and they are not shown again."))
                (ui::copyable(&Vec::from_iter(codes.recovery_codes.iter().map(|it| it.expose())).join("\n")))
            }
        } },
    )
}

fn qr_code(text: &str) -> Markup {
    let Ok(code) = QrCode::encode_text(text, QrCodeEcc::Medium) else { return html! {} };
    let cells = (0..code.size()).flat_map(|y| (0..code.size()).map(move |x| (x, y)));
    let path = String::from_iter(
        cells.filter(|&(x, y)| code.get_module(x, y)).map(|(x, y)| format!("M{x} {y}h1v1h-1z")),
    );
    html! { svg.qr viewBox={ "-4 -4 " (code.size() + 8) " " (code.size() + 8) } role="img" aria-label="QR code" { path d=(path) {} } }
}

pub async fn sessions(cx: Cx) -> Result<Page> {
    let sessions: Vec<Session> = cx.get("/account/sessions").await?;
    let row = |it: &Session| {
        let end = Form::delete(
            format!("end-{}", it.uuid),
            "Sign out",
            format!("/account/sessions/{}", it.uuid),
            "That browser must sign in again.",
        );
        cells![
            ui::titled(
                html! { (it.address) @if it.is_current { " " (badge(Tone::Good, "This one")) } },
                &it.user_agent
            ),
            text::when(&it.created_at),
            text::when(&it.last_used_at),
            cx.button(end.offered(!it.is_current)),
        ]
    };
    let others = Form::delete(
        "end-others",
        "Sign out everywhere else",
        "/account/sessions",
        "Every other browser must sign in again. API tokens stay.",
    );
    let table = ui::table(&["From", "Signed in", "Last used", ""], sessions.iter().map(row), html! {});
    Ok(frame().body(card("Sessions", cx.dialog(others.offered(sessions.len() > 1)), table)))
}
