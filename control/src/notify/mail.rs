//! Sends mail, as plain text, through the server that an administrator chose.

use coolmesh_schema::secret::Secret;
use lettre::{
    AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor,
    message::{Mailbox, header::ContentType},
};

use super::{Letter, Undelivered};
use crate::{
    ids::LetterId,
    model::{Email, Installation},
};

type Transport = AsyncSmtpTransport<Tokio1Executor>;

pub fn check_smtp_url(url: &Secret) -> Result<(), &'static str> {
    const FORM: &str = "give smtps://user:password@host, or smtp://user:password@host?tls=required, with the login percent-encoded";
    let parsed = reqwest::Url::parse(url.expose()).or(Err(FORM))?;
    Transport::from_url(url.expose()).or(Err(FORM))?;
    let is_encrypted = parsed.scheme() == "smtps" || parsed.query() == Some("tls=required");
    let is_local = matches!(parsed.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
    (is_encrypted || is_local || parsed.password().is_none())
        .then_some(())
        .ok_or("a password is sent only with TLS: use smtps://, or add ?tls=required")
}

pub async fn send(
    settings: &Installation,
    to: &[Email],
    id: &LetterId,
    letter: &Letter,
) -> Result<(), Undelivered> {
    let mailer = settings.mailer.as_ref().ok_or(Undelivered::new("there is no mail server", false))?;
    let message = compose(&mailer.from, to, id, letter).map_err(|error| Undelivered::new(error, true))?;
    let transport =
        Transport::from_url(mailer.url.expose()).map_err(|error| Undelivered::new(error, false))?;
    let sent = transport.build::<Tokio1Executor>().send(message).await;
    // A refused login is permanent too, to SMTP, but can be mended. 55x is about the letter or its recipient.
    let is_final = |error: &lettre::transport::smtp::Error| {
        error.status().is_some_and(|code| (550..560).contains(&u16::from(code)))
    };
    sent.map(drop).map_err(|error| Undelivered::new(&error, is_final(&error)))
}

fn compose(from: &Email, to: &[Email], id: &LetterId, letter: &Letter) -> anyhow::Result<Message> {
    let mailbox = |email: &Email| email.to_string().parse().map(|address| Mailbox::new(None, address));
    let (from, (subject, body)) = (mailbox(from)?, letter.words());
    // The same id at each attempt lets a reader's program drop a repeat.
    let mut message =
        Message::builder().message_id(Some(format!("<{id}@{}>", from.email.domain()))).from(from);
    for recipient in to {
        message = message.to(mailbox(recipient)?);
    }
    Ok(message.subject(subject).header(ContentType::TEXT_PLAIN).body(body)?)
}
