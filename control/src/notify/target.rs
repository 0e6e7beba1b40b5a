//! Where a channel leads, and a notice in the form that each service takes. Users' text stays text in all.

use aws_lc_rs::hmac;
use base64::{Engine, engine::general_purpose::STANDARD};
use coolmesh_schema::secret::Secret;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::letter::heading;
use crate::{
    clock::Timestamp,
    ids::LetterId,
    model::Email,
    types::{ChannelKind, Notice},
};

const SECRET_PREFIX: &str = "whsec_";
/// Discord takes 2,000 UTF-16 units.
const MAX_DISCORD_UNITS: usize = 1990;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Email(Vec<Email>),
    Slack(Secret),
    Discord(Secret),
    Telegram { url: Secret, token: Secret, chat: String },
    Webhook { url: Secret, secret: Secret },
}

pub struct Post {
    pub url: Secret,
    pub headers: Vec<(&'static str, String)>,
    /// JSON.
    pub body: String,
}

pub fn signing_secret() -> Secret {
    format!("{SECRET_PREFIX}{}", STANDARD.encode(rand::random::<[u8; 32]>())).into()
}

impl Target {
    pub fn kind(&self) -> ChannelKind {
        match self {
            Self::Email(_) => ChannelKind::Email,
            Self::Slack(_) => ChannelKind::Slack,
            Self::Discord(_) => ChannelKind::Discord,
            Self::Telegram { .. } => ChannelKind::Telegram,
            Self::Webhook { .. } => ChannelKind::Webhook,
        }
    }

    pub fn url(&self) -> Option<&Secret> {
        match self {
            Self::Email(_) => None,
            Self::Slack(url)
            | Self::Discord(url)
            | Self::Telegram { url, .. }
            | Self::Webhook { url, .. } => Some(url),
        }
    }

    pub fn signing_secret(&self) -> Option<&Secret> {
        if let Self::Webhook { secret, .. } = self { Some(secret) } else { None }
    }

    /// As much of it as is no secret.
    pub fn destination(&self) -> String {
        match self {
            Self::Email(recipients) => Vec::from_iter(recipients.iter().map(Email::to_string)).join(", "),
            Self::Telegram { chat, .. } => chat.clone(),
            _ => self
                .url()
                .and_then(|url| Some(reqwest::Url::parse(url.expose()).ok()?.host_str()?.into()))
                .unwrap_or_default(),
        }
    }

    /// `None` for mail.
    pub fn post(&self, id: &LetterId, notice: &Notice, now: Timestamp) -> Option<Post> {
        let (mut url, mut headers) = (self.url()?.clone(), Vec::new());
        let text = format!("{}\n{}", heading(notice), notice.message);
        let body = match self {
            Self::Slack(_) => {
                let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                json!({"text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false})
            }
            // The flag keeps links from being fetched and shown.
            Self::Discord(_) => {
                json!({"content": without_markdown(&text), "allowed_mentions": {"parse": []}, "flags": 4})
            }
            Self::Telegram { token, chat, .. } => {
                url = format!("{}/bot{}/sendMessage", url.expose().trim_end_matches('/'), token.expose())
                    .into();
                json!({"chat_id": chat, "text": text, "link_preview_options": {"is_disabled": true}})
            }
            Self::Webhook { .. } | Self::Email(_) => json!(notice),
        };
        let body = body.to_string();
        if let Some(secret) = self.signing_secret() {
            let seconds = (now.0 / 1000).to_string();
            let signature = sign(secret, &format!("{id}.{seconds}.{body}"))?;
            headers = vec![
                ("webhook-id", id.to_string()),
                ("webhook-timestamp", seconds),
                ("webhook-signature", signature),
            ];
        }
        Some(Post { url, headers, body })
    }
}

/// As the Standard Webhooks specification has it, so that its libraries can check ours.
fn sign(secret: &Secret, content: &str) -> Option<String> {
    let key = hmac::Key::new(
        hmac::HMAC_SHA256,
        &STANDARD.decode(secret.expose().strip_prefix(SECRET_PREFIX)?).ok()?,
    );
    Some(format!("v1,{}", STANDARD.encode(hmac::sign(&key, content.as_bytes()))))
}

fn without_markdown(text: &str) -> String {
    let (mut escaped, mut units) = (String::new(), 0);
    for c in text.chars() {
        let is_markup = r"\*_~`|<>[]()#-@:".contains(c);
        units += c.len_utf16() + usize::from(is_markup);
        if units > MAX_DISCORD_UNITS {
            break;
        }
        escaped.extend(is_markup.then_some('\\').into_iter().chain([c]));
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example that Standard Webhooks publishes.
    #[test]
    fn a_signature_is_the_specifications() {
        let secret = Secret::from("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw".to_owned());
        let signature = sign(&secret, r#"msg_p5jXN8AQM9LWM0D4loKWxJek.1614265330.{"test": 2432232314}"#);
        assert_eq!(signature.unwrap(), "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
    }

    #[test]
    fn discords_text_fits_and_ends_in_no_half_escape() {
        assert_eq!(without_markdown(&format!("a{}", "*".repeat(2000))), format!("a{}", r"\*".repeat(994)));
        assert_eq!(without_markdown(&"🙂".repeat(2000)).encode_utf16().count(), MAX_DISCORD_UNITS);
    }
}
