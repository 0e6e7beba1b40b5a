//! Making a control node, and opening one.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use coolmesh_schema::{
    pki::{Authority, FLUX_NAME},
    secret::Secret,
};
use rcgen::KeyPair;
use time::{Duration, OffsetDateTime};

use crate::{
    folder::{Folder, read, write},
    model::{About, Actor},
    store::{Keys, Location, NewToken, SCHEMA, Store},
    vault::Vault,
};

const ROOT_TOKEN: &str = "root-token";
/// Flux reads its certificate once, so it must outlast any run.
const FLUX_LIFETIME: Duration = Duration::days(25 * 365);

#[derive(Debug)]
pub struct Initialised {
    pub root_token: Secret,
    pub flux_certificate: PathBuf,
    pub flux_key: PathBuf,
    pub flux_jwt_key: PathBuf,
    /// Where Flux should keep the tokens that are revoked.
    pub flux_revocations: PathBuf,
}

/// Makes whatever the folder lacks, and keeps what it has. With a database that holds an installation
/// already, the folder becomes one more node of it, and must have its master key.
pub async fn init(data_dir: &Path, database_url: Option<&str>) -> anyhow::Result<Initialised> {
    let folder = Folder(data_dir);
    folder.make()?;
    let _lock = folder.lock()?;
    let before = folder.database()?;
    let location = folder.choose_database(database_url)?;
    let has_key = folder.master_key().exists();
    let key = if has_key { folder.keys()? } else { Vault::generate_key() };
    let vault = if has_key { folder.vault()? } else { Vault::new(&key)? };
    let store = open_store(&location, vault).await?;
    let filled = async {
        let mut tx = store.read().await?;
        let is_empty = tx.first_team().await?.0 == 0;
        drop(tx);
        if is_empty && before.is_some() && database_url.is_some() && data_dir.join(ROOT_TOKEN).exists() {
            bail!(
                "this node has an installation, and {location} is empty; `coolmesh backup` and `restore` move one"
            );
        }
        if is_empty && !has_key {
            write(&folder.master_key(), key.expose())?;
        }
        folder.keys()?;
        keys(&store, folder, &location).await?;
        folder.remember(&location)?;
        fill(&store, data_dir).await
    };
    let filled = filled.await;
    store.close().await;
    filled
}

/// A secret that makes the first administrator, once and within an hour. It replaces any earlier one.
pub async fn setup_secret(data_dir: &Path) -> anyhow::Result<Secret> {
    let (store, _) = open(data_dir).await?;
    let made = async {
        let mut tx = store.write().await?;
        if tx.has_administrator().await? {
            bail!("there is an administrator already; `coolmesh users reset` lets one in who is locked out");
        }
        let secret = tx.issue_ticket(None, false).await?;
        tx.audit(&Actor::console(), None, "setup.begin", About::installation()).await?;
        tx.commit().await?;
        Ok(secret)
    };
    let made = made.await;
    store.close().await;
    made
}

/// A way into the dashboard for whoever has the console. Each works once.
pub enum Entrance {
    /// See [`setup_secret`].
    Setup(Secret),
    /// For ten minutes, it completes a sign-in as the first administrator, with their second factor.
    SignIn(Secret),
}

pub async fn entrance(data_dir: &Path) -> anyhow::Result<Entrance> {
    let (store, _) = open(data_dir).await?;
    let made = async {
        let mut tx = store.write().await?;
        let users = tx.users(0, i64::MAX).await?;
        let Some(user) = users.iter().find(|user| user.is_administrator && !user.is_disabled) else {
            return Ok(None);
        };
        let secret = tx.begin_session(user, "", "", true).await?;
        tx.audit(&Actor::console(), None, "auth.link", About::new("user", user.id, &user.email)).await?;
        tx.commit().await.map(|()| Some(secret))
    };
    let made = made.await;
    store.close().await;
    match made? {
        Some(secret) => Ok(Entrance::SignIn(secret)),
        None => setup_secret(data_dir).await.map(Entrance::Setup),
    }
}

/// Where browsers reach it, if that has been set.
pub async fn public_url(data_dir: &Path) -> anyhow::Result<Option<String>> {
    let (store, _) = open(data_dir).await?;
    let settings = async { store.read().await?.settings().await }.await;
    store.close().await;
    Ok(settings?.public_url)
}

/// Opens a folder that [`init`] made.
pub(crate) async fn open(data_dir: &Path) -> anyhow::Result<(Store, Keys)> {
    let folder = Folder(data_dir);
    let unmade = || format!("{} is not initialised; run `coolmesh init` first", data_dir.display());
    let location = folder.database()?.with_context(unmade)?;
    let store = open_store(&location, folder.vault()?).await?;
    let keys = keys(&store, folder, &location).await?.with_context(unmade)?;
    Ok((store, keys))
}

/// Puts every secret under a new master key, and returns how many there are. The file holds the old
/// key beside the new for as long as anything may be under it, so a crash at any point loses nothing.
pub(crate) async fn rotate_key(store: &Store, data_dir: &Path, actor: &Actor) -> anyhow::Result<usize> {
    let folder = Folder(data_dir);
    let (_lock, file, new) = (folder.lock()?, folder.master_key(), Vault::generate_key());
    write(&file, &format!("{}\n{}", new.expose(), folder.keys()?.expose()))?;
    let count = store.reseal(&new, actor).await?;
    write(&file, new.expose())?;
    Ok(count)
}

async fn open_store(location: &Location, vault: Vault) -> anyhow::Result<Store> {
    Store::open(location, vault, SCHEMA).await.with_context(|| format!("cannot open {location}"))
}

async fn keys(store: &Store, folder: Folder<'_>, location: &Location) -> anyhow::Result<Option<Keys>> {
    let keys = store.read().await?.keys().await;
    keys.with_context(|| format!("cannot use {} with {location}", folder.master_key().display()))
}

async fn fill(store: &Store, data_dir: &Path) -> anyhow::Result<Initialised> {
    let now = OffsetDateTime::now_utc();
    let mut tx = store.write().await?;
    let keys = match tx.keys().await? {
        Some(keys) => keys,
        None => {
            let jwt = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?.serialize_pem().into();
            let keys = Keys { jwt, flux_ca: Authority::generate("coolmesh flux", now)? };
            tx.set_keys(&keys).await?;
            tx.create_team("Root Team").await?;
            keys
        }
    };
    let token_file = data_dir.join(ROOT_TOKEN);
    let root_token = match read(&token_file)? {
        Some(token) if tx.authenticate(token.expose()).await?.is_some() => token,
        _ => {
            let team = tx.first_team().await?;
            let (made, token) = tx.create_token(NewToken::root(team)).await?;
            tx.audit(&Actor::console(), Some(team), "token.create", About::new("token", made.id, &made.name))
                .await?;
            write(&token_file, token.expose())?;
            token
        }
    };
    tx.commit().await?;

    let [flux_certificate, flux_key, flux_jwt_key, flux_revocations] =
        ["flux/tls.crt", "flux/tls.key", "flux/jwt.pub", "flux/revocations.json"]
            .map(|name| data_dir.join(name));
    let jwt_key = KeyPair::from_pem(keys.jwt.expose())?.public_key_pem();
    // The JWT key is written last, so where it is right, the other two are whole and of this database.
    let is_ours = read(&flux_jwt_key)?.is_some_and(|found| found.expose() == jwt_key.trim());
    if !(is_ours && flux_certificate.exists() && flux_key.exists()) {
        let _ = fs::remove_file(&flux_jwt_key);
        let identity = keys.flux_ca.issue_server(FLUX_NAME, now, FLUX_LIFETIME)?;
        write(&flux_key, identity.key.expose())?;
        write(&flux_certificate, &identity.certificate)?;
        write(&flux_jwt_key, &jwt_key)?;
    }
    Ok(Initialised { root_token, flux_certificate, flux_key, flux_jwt_key, flux_revocations })
}
