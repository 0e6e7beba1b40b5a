//! The control plane's data folder: making it, and opening it.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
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
    model::{Abilities, Ability},
    store::{Keys, Store},
    vault::Vault,
};

const MASTER_KEY: &str = "master.key";
const DATABASE: &str = "control.db";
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

/// Makes whatever the folder lacks, and keeps what it has.
pub async fn init(data_dir: &Path) -> anyhow::Result<Initialised> {
    let flux = data_dir.join("flux");
    DirBuilder::new().recursive(true).mode(0o700).create(&flux).with_context(|| cannot("make", &flux))?;
    let _lock = lock(data_dir)?;
    let (key, database) = (data_dir.join(MASTER_KEY), data_dir.join(DATABASE));
    if !database.exists() {
        if !key.exists() {
            write(&key, Vault::generate_key().expose())?;
        }
        create(&database).with_context(|| cannot("make", &database))?;
    }
    let (store, keys) = open_store(data_dir).await?;
    let filled = fill(&store, keys, data_dir).await;
    store.close().await;
    filled
}

/// Opens a folder that [`init`] made.
pub(crate) async fn open(data_dir: &Path) -> anyhow::Result<(Store, Keys)> {
    let unmade = || format!("{} is not initialised; run `coolmesh init` first", data_dir.display());
    if fs::metadata(data_dir.join(DATABASE)).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        bail!(unmade());
    }
    let (store, keys) = open_store(data_dir).await?;
    Ok((store, keys.with_context(unmade)?))
}

/// Puts every secret under a new master key, and returns how many there are. The file holds the old
/// key beside the new for as long as anything may be under it, so a crash at any point loses nothing.
pub(crate) async fn rotate_key(store: &Store, data_dir: &Path) -> anyhow::Result<usize> {
    let (_lock, file, new) = (lock(data_dir)?, data_dir.join(MASTER_KEY), Vault::generate_key());
    let old = read(&file)?.with_context(|| format!("the master key {} is missing", file.display()))?;
    write(&file, &format!("{}\n{}", new.expose(), old.expose()))?;
    let count = store.reseal(&new).await?;
    write(&file, new.expose())?;
    Ok(count)
}

/// Holds off any other change to the folder's keys until the file is dropped.
fn lock(data_dir: &Path) -> anyhow::Result<File> {
    let lock = File::open(data_dir).with_context(|| cannot("open", data_dir))?;
    if lock.try_lock().is_err() {
        bail!("{} is being initialised, or its master key rotated", data_dir.display());
    }
    Ok(lock)
}

async fn open_store(data_dir: &Path) -> anyhow::Result<(Store, Option<Keys>)> {
    let (key, database) = (data_dir.join(MASTER_KEY), data_dir.join(DATABASE));
    let text = read(&key)?.with_context(|| {
        format!("the master key {} is missing, and the database cannot be read without it", key.display())
    })?;
    let vault = Vault::new(&text).with_context(|| cannot("read", &key))?;
    let store = Store::open(&database, vault).await.with_context(|| cannot("open", &database))?;
    let keys = store.read().await?.keys().await;
    let keys = keys.with_context(|| format!("cannot use {} with {}", key.display(), database.display()))?;
    Ok((store, keys))
}

async fn fill(store: &Store, keys: Option<Keys>, data_dir: &Path) -> anyhow::Result<Initialised> {
    let now = OffsetDateTime::now_utc();
    let mut tx = store.write().await?;
    let keys = match keys {
        Some(keys) => keys,
        None => {
            let jwt = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?.serialize_pem().into();
            let keys = Keys { jwt, flux_ca: Authority::generate("coolmesh flux", now)? };
            tx.set_keys(&keys).await?;
            tx.create_team("Root Team").await?;
            keys
        }
    };
    let token_file = data_dir.join("root-token");
    let root_token = match read(&token_file)? {
        Some(token) if tx.authenticate(token.expose()).await?.is_some() => token,
        _ => {
            let team = tx.first_team().await?;
            let (_, token) = tx.create_token(team, "root", &Abilities(vec![Ability::Root])).await?;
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

/// Less whatever an editor puts around the text.
fn read(path: &Path) -> anyhow::Result<Option<Secret>> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').trim().to_owned().into())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| cannot("read", path)),
    }
}

/// Whole or not at all, and on disk when it returns.
fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    let draft = path.with_added_extension("new");
    let write = || {
        let mut file = create(&draft)?;
        writeln!(file, "{}", text.trim_end())?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    };
    write().with_context(|| cannot("write", path))
}

fn create(path: &Path) -> std::io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)
}

fn cannot(verb: &str, path: &Path) -> String {
    format!("cannot {verb} {}", path.display())
}
