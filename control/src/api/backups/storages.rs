//! Where backups go. A storage is tried before it is saved.

use std::{path::PathBuf, time::Duration};

use axum::Json;

use crate::{
    api::{
        fields::{Fields, required, set},
        gate::{Call, Created, List, Rows},
        message,
        types::{Message, Storage, StorageKey},
    },
    data::{Access, Place, S3, Shelf},
    error::{Error, Result},
    ids::StorageId,
    model::{self, About, Need, web_url},
    store,
};

pub const FIELDS: &str = "name folder endpoint region bucket prefix access_key secret_key";
const TRIAL: Duration = Duration::from_secs(25);

async fn find(rows: &mut Rows) -> Result<store::Storage> {
    let (team, uuid) = (rows.call().team()?, rows.call().id("storage", "Storage")?);
    rows.storage(team, &uuid).await
}

pub async fn list(call: Call, fields: Fields) -> Result<List<Storage>> {
    let mut rows = call.read().await?;
    let all = rows.storages(call.team()?).await?;
    fields.slice(all.iter().map(|it| Ok(render(it, &rows.access(it)?))).collect::<Result<Vec<_>>>()?)
}

pub async fn create(call: Call, mut fields: Fields) -> Result<Created<Storage>> {
    call.team()?;
    let (name, place) = (fields.name(), read(&mut fields, None));
    fields.finish()?;
    let access =
        Access::new(place.ok_or_else(|| {
            Error::invalid("endpoint", "give this with a bucket and its keys, or a folder")
        })?);
    save(&call, StorageId::generate(), required("name", name)?, access).await.map(Created)
}

/// For new keys, or for where its objects have been copied to. Nothing is moved.
pub async fn update(call: Call, mut fields: Fields) -> Result<Json<Storage>> {
    let mut rows = call.read().await?;
    let storage = find(&mut rows).await?;
    let mut access = rows.access(&storage)?;
    drop(rows);
    let (name, place) = (fields.name(), read(&mut fields, Some(&access.place)));
    set(&mut access.place, place);
    fields.finish()?;
    save(&call, storage.uuid, name.unwrap_or(storage.name), access).await.map(Json)
}

async fn save(call: &Call, uuid: StorageId, name: String, access: Access) -> Result<Storage> {
    // It writes to the control node's own disk.
    if let Place::Folder(_) = access.place {
        call.rights().require(Need::Administrator, model::Place::TEAM)?;
    }
    let trial = async { Shelf::open(&access, call.settings().egress.clone())?.try_out().await };
    let tried = tokio::time::timeout(TRIAL, trial)
        .await
        .unwrap_or_else(|_| Err(anyhow::anyhow!("it does not answer")));
    tried.map_err(|error| Error::Refused(format!("The storage cannot be used: {error:#}")))?;
    let mut change = call.write().await?;
    let storage = render(&change.save_storage(call.team()?, &uuid, &name, &access).await?, &access);
    change.commit(About::new("storage", uuid, name).noting("location", &storage.location)).await?;
    Ok(storage)
}

pub async fn delete(call: Call, mut fields: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let (storage, is_forced) = (find(&mut change).await?, fields.flag("force").unwrap_or(false));
    fields.finish()?;
    change.delete_storage(&storage, is_forced).await?;
    change.commit(About::new("storage", storage.uuid, storage.name).noting("force", is_forced)).await?;
    Ok(message("Storage deleted."))
}

/// It opens the backups of every environment, so it is for those who manage the whole team.
pub async fn key(call: Call, _: Fields) -> Result<Json<StorageKey>> {
    let mut rows = call.read().await?;
    let storage = find(&mut rows).await?;
    call.rights().require(Need::REVEAL, model::Place::TEAM)?;
    let key = rows.access(&storage)?.key;
    drop(rows);
    call.note_reveal(About::new("storage", storage.uuid, storage.name).noting("key", "shown")).await?;
    Ok(Json(StorageKey { key }))
}

fn read(fields: &mut Fields, before: Option<&Place>) -> Option<Place> {
    if let Some(folder) = fields.parsed::<PathBuf>("folder") {
        return fields.check(
            "folder",
            folder.is_absolute().then_some(Place::Folder(folder)).ok_or("give an absolute path"),
        );
    }
    let before = if let Some(Place::S3(s3)) = before { Some(s3) } else { None };
    let endpoint = fields.parsed::<String>("endpoint").and_then(|text| {
        let is_bare = |url: &reqwest::Url| {
            url.username().is_empty()
                && url.password().is_none()
                && url.query().is_none()
                && url.fragment().is_none()
        };
        let url = web_url(&text)
            .and_then(|url| Some(url).filter(is_bare).ok_or("give it with no login and no query"));
        fields.check("endpoint", url).map(|url| url.as_str().trim_end_matches('/').to_owned())
    });
    // Each goes into a URL or a header as it is.
    let mut word = |name, also: &str, known: Option<&str>| {
        let is_plain = |text: &String| {
            text.len() <= 255
                && !text.contains("..")
                && text.chars().all(|c| c.is_ascii_alphanumeric() || also.contains(c))
        };
        match fields.parsed::<String>(name) {
            Some(text) => fields.check(
                name,
                Some(text).filter(is_plain).ok_or(format!("use letters, digits and any of {also}")),
            ),
            None => fields.check(name, known.map(String::from).ok_or("it is required")),
        }
    };
    let endpoint = endpoint.or(before.map(|it| it.endpoint.clone()))?;
    let region = word("region", "-_", Some(before.map_or("us-east-1", |it| &it.region)));
    let bucket = word("bucket", ".-_", before.map(|it| &*it.bucket));
    let prefix = word("prefix", ".-_/", Some(before.map_or("", |it| &it.prefix)));
    let access_key = word("access_key", ".-_:@+=$", before.map(|it| &*it.access_key));
    let secret_key =
        fields.parsed::<String>("secret_key").map(Into::into).or(before.map(|it| it.secret_key.clone()));
    let secret_key = fields.check("secret_key", secret_key.ok_or("it is required"))?;
    Some(Place::S3(S3 {
        endpoint,
        region: region?,
        bucket: bucket?,
        prefix: prefix?,
        access_key: access_key?,
        secret_key,
    }))
}

fn render(storage: &store::Storage, access: &Access) -> Storage {
    let location = match &access.place {
        Place::Folder(path) => path.display().to_string(),
        Place::S3(s3) => format!("{}/{}/{}", s3.endpoint, s3.bucket, s3.prefix),
    };
    Storage { uuid: storage.uuid.clone(), name: storage.name.clone(), location }
}
