//! A team's notification channels.

use axum::Json;
use coolmesh_schema::secret::Secret;

use super::{
    fields::{Fields, required},
    gate::{Call, Created, List, Rows},
    message,
    types::{Channel, ChannelKind, Message, Topic},
};
use crate::{
    clock::Timestamp,
    error::{Error, Result},
    model::{About, web_url},
    notify::{self, Target},
    store,
};

pub const FIELDS: &str = "topics:Topic[] url recipients:string[] bot_token chat_id";
const TELEGRAM: &str = "https://api.telegram.org";
const MAX_RECIPIENTS: usize = 20;

pub async fn list(call: Call, fields: Fields) -> Result<List<Channel>> {
    let mut rows = call.read().await?;
    let channels = rows.channels(call.team()?).await?;
    fields.slice(channels.iter().map(|channel| render(&rows, channel)).collect::<Result<Vec<_>>>()?)
}

pub async fn create(call: Call, mut fields: Fields) -> Result<Created<Channel>> {
    let team = call.team()?;
    let Some(kind) = fields.json("kind", "email, slack, discord, telegram or webhook") else {
        return Err(fields.lacking("kind", "it is required"));
    };
    let (name, topics) = (fields.name(), topics(&mut fields).unwrap_or(Topic::PROBLEMS.into()));
    let target = target(&call, fields, kind, None)?;
    let mut change = call.write().await?;
    let saved = change.save_channel(team, None, &required("name", name)?, &topics, &target).await?;
    let channel = render(&change, &saved)?;
    change.commit(about(&saved).made(&channel)).await?;
    Ok(Created(Channel { signing_secret: target.signing_secret().cloned(), ..channel }))
}

pub async fn update(call: Call, mut fields: Fields) -> Result<Json<Channel>> {
    let mut change = call.write().await?;
    let channel = find(&mut change).await?;
    let (before, old) = (render(&change, &channel)?, change.target(&channel)?);
    let (name, topics) =
        (fields.name().unwrap_or(channel.name), topics(&mut fields).unwrap_or(channel.topics));
    let target = target(&call, fields, old.kind(), Some(old.clone()))?;
    let saved = change.save_channel(call.team()?, Some(channel.uuid), &name, &topics, &target).await?;
    let after = render(&change, &saved)?;
    change
        .commit(about(&saved).changed(&before, &after).noting_if(old != target, "target", "changed"))
        .await?;
    Ok(Json(after))
}

pub async fn delete(call: Call, _: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let channel = find(&mut change).await?;
    change.delete_channel(&channel).await?;
    change.commit(about(&channel)).await?;
    Ok(message("Channel deleted."))
}

/// It goes through the outbox like any other, and has whatever waits there tried again.
pub async fn test(call: Call, _: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let channel = find(&mut change).await?;
    let resource = (channel.uuid.as_str(), channel.name.as_str());
    let letter = change.notice(call.team()?, resource, "channel.test", "This channel works.").await?;
    change.post(Some(&channel), &letter).await?;
    change.hasten(&channel.uuid).await?;
    change.commit(about(&channel)).await?;
    Ok(message("A test is on its way. The channel's last_error says if it fails."))
}

async fn find(rows: &mut Rows) -> Result<store::Channel> {
    let (team, uuid) = (rows.call().team()?, rows.call().id("channel", "Channel")?);
    rows.channel(team, &uuid).await
}

fn topics(fields: &mut Fields) -> Option<Vec<Topic>> {
    let all = [Topic::DeploymentSucceeded].into_iter().chain(Topic::PROBLEMS).map(Topic::name);
    let topics: std::collections::BTreeSet<Topic> =
        fields.json("topics", &format!("a list of {}", Vec::from_iter(all).join(", ")))?;
    Some(topics.into_iter().collect())
}

/// A field that is absent keeps its value, and one that is for another kind is refused.
fn target(call: &Call, mut fields: Fields, kind: ChannelKind, current: Option<Target>) -> Result<Target> {
    if kind == ChannelKind::Email {
        let kept = if let Some(Target::Email(recipients)) = current { Some(recipients) } else { None };
        let recipients = fields.list("recipients").or(kept).unwrap_or_default();
        if !(1..=MAX_RECIPIENTS).contains(&recipients.len()) {
            return Err(fields.lacking("recipients", &format!("give 1 to {MAX_RECIPIENTS} addresses")));
        }
        fields.finish()?;
        let unset = || Error::Refused("There is no mail server. An administrator can set smtp_url.".into());
        return call.settings().mailer.as_ref().map(|_| Target::Email(recipients)).ok_or_else(unset);
    }
    let url = fields.parsed::<String>("url").and_then(|text| {
        let url = fields.check("url", web_url(&text))?;
        fields
            .check("url", notify::check_literal(&url, &call.settings().egress))
            .map(|()| Secret::from(String::from(url)))
    });
    let url = url.or(current.as_ref().and_then(Target::url).cloned());
    if kind == ChannelKind::Telegram {
        let (token, chat) = if let Some(Target::Telegram { token, chat, .. }) = current {
            (Some(token), Some(chat))
        } else {
            (None, None)
        };
        let [new_token, new_chat] = ["bot_token", "chat_id"].map(|name| {
            let is_word = |text: &String| {
                text.len() <= 200 && text.bytes().all(|b| b.is_ascii_alphanumeric() || b":_-@".contains(&b))
            };
            let text: String = fields.parsed(name)?;
            fields.check(name, Some(text).filter(is_word).ok_or("give it as Telegram shows it"))
        });
        fields.finish()?;
        let (token, chat) = (
            required("bot_token", new_token.map(Into::into).or(token))?,
            required("chat_id", new_chat.or(chat))?,
        );
        return Ok(Target::Telegram { url: url.unwrap_or(TELEGRAM.to_owned().into()), token, chat });
    }
    fields.finish()?;
    let url = required("url", url)?;
    Ok(match kind {
        ChannelKind::Slack => Target::Slack(url),
        ChannelKind::Discord => Target::Discord(url),
        _ => {
            let secret = current.as_ref().and_then(Target::signing_secret).cloned();
            Target::Webhook { url, secret: secret.unwrap_or_else(notify::signing_secret) }
        }
    })
}

fn about(channel: &store::Channel) -> About {
    About::new("channel", &channel.uuid, &channel.name)
}

fn render(rows: &Rows, channel: &store::Channel) -> Result<Channel> {
    let target = rows.target(channel)?;
    Ok(Channel {
        uuid: channel.uuid.clone(),
        name: channel.name.clone(),
        kind: target.kind(),
        destination: target.destination(),
        topics: channel.topics.clone(),
        waiting: channel.waiting,
        last_error: channel.last_error.clone(),
        last_sent_at: channel.last_sent_at.map(Timestamp::rfc3339),
        signing_secret: None,
    })
}
