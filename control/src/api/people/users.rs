//! Every account, as administrators see them.

use axum::Json;

use crate::{
    api::{
        fields::{Fields, set},
        gate::{Call, List},
        types::{Reset, User},
    },
    clock::Timestamp,
    error::{Error, Result},
    model::About,
    store,
};

pub fn about(user: &store::User) -> About {
    About::new("user", user.id, &user.email)
}

pub async fn list(call: Call, fields: Fields) -> Result<List<User>> {
    let (skip, take) = fields.page(u32::MAX)?;
    Ok(call.read().await?.users(skip, take).await?.iter().map(Into::into).collect())
}

pub async fn update(call: Call, mut fields: Fields) -> Result<Json<User>> {
    let mut change = call.write().await?;
    let mut user = change.user(call.id("user", "User")?).await?;
    let before = User::from(&user);
    set(&mut user.is_administrator, fields.flag("is_administrator"));
    set(&mut user.is_disabled, fields.flag("is_disabled"));
    fields.finish()?;
    change.update_user(&mut user).await?;
    if before.is_administrator && !change.has_administrator().await? {
        return Err(Error::Refused(
            "The installation keeps one administrator at least. Make another first.".into(),
        ));
    }
    if user.is_disabled {
        change.end_sessions(&user, None).await?;
    }
    change.commit(about(&user).changed(&before, &User::from(&user))).await?;
    Ok(Json((&user).into()))
}

/// For somebody who is locked out.
pub async fn reset(call: Call, mut fields: Fields) -> Result<Json<Reset>> {
    let mut change = call.write().await?;
    let user = change.user(call.id("user", "User")?).await?;
    let [removes_totp, unlinks] = ["remove_totp", "unlink"].map(|name| fields.flag(name).unwrap_or(false));
    fields.finish()?;
    if removes_totp {
        change.set_factor(&user, None).await?;
    }
    if unlinks {
        change.unlink(&user).await?;
    }
    let secret = change.issue_ticket(Some(&user), false).await?;
    change
        .commit(about(&user).noting_if(removes_totp, "totp", "removed").noting_if(
            unlinks,
            "providers",
            "unlinked",
        ))
        .await?;
    Ok(Json(Reset { secret }))
}

impl From<&store::User> for User {
    fn from(user: &store::User) -> Self {
        Self {
            id: user.id,
            name: user.name.clone(),
            email: user.email.to_string(),
            email_verified_at: user.verified_at.map(Timestamp::rfc3339),
            two_factor_confirmed_at: user.confirmed_at.map(Timestamp::rfc3339),
            is_administrator: user.is_administrator,
            is_disabled: user.is_disabled,
            created_at: user.created_at.rfc3339(),
            updated_at: user.updated_at.rfc3339(),
        }
    }
}
