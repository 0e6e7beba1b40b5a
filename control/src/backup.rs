//! The control plane's database as one file: gzipped lines of JSON, a header and then one for each row.
//!
//! Secrets stay sealed, and the master key is not in it.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    path::Path,
};

use anyhow::{Context, ensure};
use coolmesh_schema::VERSION;
use flate2::{Compression, bufread::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    clock::Timestamp,
    folder::{self, Folder},
    setup::{self, Initialised},
    store::{Record, SCHEMA, Store},
    vault::Vault,
};

const FORMAT: u32 = 1;
/// Far above the largest row.
const MAX_LINE_BYTES: u64 = 64 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct BackupHeader {
    coolmesh_backup: u32,
    pub schema: i64,
    /// Of the program that made it.
    pub version: String,
    pub created_at: String,
    /// The fingerprints of the master keys that open it. There are two only during a rotation.
    pub keys: Vec<String>,
}

/// Writes the database as of one moment, while it serves. The file is whole or not there.
pub async fn backup(data_dir: &Path, file: &Path) -> anyhow::Result<BackupHeader> {
    let folder = Folder(data_dir);
    let (store, _) = setup::open(data_dir).await?;
    let written = async {
        let _lock = folder.lock()?;
        let header = BackupHeader {
            coolmesh_backup: FORMAT,
            schema: SCHEMA,
            version: VERSION.into(),
            created_at: Timestamp::now().rfc3339(),
            keys: folder.vault()?.fingerprints(),
        };
        let (draft, out) = folder::Draft::new(file)?;
        let mut out = BufWriter::new(GzEncoder::new(out, Compression::default()));
        write_line(&mut out, &header)?;
        store.read().await?.dump(|record| write_line(&mut out, &record)).await?;
        draft.keep(out.into_inner()?.finish()?)?;
        anyhow::Ok(header)
    };
    let written = written.await;
    store.close().await;
    written.with_context(|| format!("cannot write {}", file.display()))
}

/// Makes `data_dir` a control node with the backup's contents. Nothing is written until the key is
/// known to fit and the file to be whole.
pub async fn restore(
    data_dir: &Path,
    file: &Path,
    master_key: Option<&Path>,
    database_url: Option<&str>,
) -> anyhow::Result<(BackupHeader, Initialised)> {
    let folder = Folder(data_dir);
    let unreadable = || format!("cannot use {}", file.display());
    let (header, mut rest) = open(file).with_context(unreadable)?;
    let key_file = master_key.map_or_else(|| folder.master_key(), Path::to_owned);
    let needed = header.keys.join(" and ");
    let key = folder::read(&key_file)?.with_context(|| {
        format!("there is no {}; give the master key {needed} with --master-key", key_file.display())
    })?;
    let vault = Vault::new(&key).with_context(|| format!("cannot read {}", key_file.display()))?;
    let given = vault.fingerprints();
    ensure!(
        header.keys.iter().all(|key| given.contains(key)),
        "the backup was made under the master key {needed}, and {} is {}",
        key_file.display(),
        given.join(" and ")
    );
    io::copy(&mut rest, &mut io::sink()).context("it is damaged or cut short").with_context(unreadable)?;

    folder.make()?;
    let lock = folder.lock()?;
    let has_other_key = folder.master_key().exists() && folder.vault()?.fingerprints() != given;
    ensure!(!has_other_key, "{} holds another installation's master key", data_dir.display());
    let location = folder.choose_database(database_url)?;
    let store = Store::open(&location, vault, header.schema)
        .await
        .with_context(|| format!("cannot open {location}"))?;
    let loaded = async {
        let (_, mut lines) = open(file)?;
        let mut tx = store.write().await?;
        tx.load(std::iter::from_fn(|| read_line::<Record>(&mut lines).transpose())).await?;
        // Before the commit, so that no crash leaves rows that nothing opens or leads to.
        folder::write(&folder.master_key(), key.expose())?;
        folder.remember(&location)?;
        anyhow::Ok(tx.commit().await?)
    };
    let loaded = loaded.await;
    store.close().await;
    loaded.with_context(|| format!("cannot restore into {location}"))?;
    drop(lock);
    Ok((header, setup::init(data_dir, None).await?))
}

fn open(file: &Path) -> anyhow::Result<(BackupHeader, impl BufRead + use<>)> {
    let mut lines = BufReader::new(GzDecoder::new(BufReader::new(File::open(file)?)));
    let header: Option<BackupHeader> = read_line(&mut lines).ok().flatten();
    let header = header.context("it is not a file that `coolmesh backup` wrote")?;
    ensure!(
        header.coolmesh_backup <= FORMAT && header.schema <= SCHEMA,
        "it is from coolmesh {}; restore it with that version or a later one",
        header.version.escape_debug()
    );
    Ok((header, lines))
}

fn write_line(out: &mut impl Write, value: &impl Serialize) -> anyhow::Result<()> {
    serde_json::to_writer(&mut *out, value)?;
    Ok(out.write_all(b"\n")?)
}

fn read_line<T: DeserializeOwned>(lines: &mut impl BufRead) -> anyhow::Result<Option<T>> {
    let mut line = Vec::new();
    if lines.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
        return Ok(None);
    }
    // The parser's own error may quote the row.
    serde_json::from_slice(&line).ok().map(Some).context("a line of the backup cannot be read")
}
