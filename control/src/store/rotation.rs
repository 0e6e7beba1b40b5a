//! Moving every stored secret to a new master key.

use coolmesh_schema::secret::Secret;
use serde::Deserialize;

use super::{Store, Tx};
use crate::{
    error::Result,
    model::{About, Actor},
};

/// For a sealed column: its rows' ids, one row's owner and text, and how to write that back.
macro_rules! sealed {
    ($($table:literal $id:literal $owner:literal $column:literal;)*) => {
        &[$([
            concat!("SELECT ", $id, " AS n FROM ", $table),
            concat!("SELECT ", $owner, " AS owner, ", $column, " AS sealed FROM ", $table, " WHERE ", $id, " = $1"),
            concat!("UPDATE ", $table, " SET ", $column, " = $2 WHERE ", $id, " = $1"),
        ]),*]
    };
}

const SEALED: &[[&str; 3]] = sealed! {
    "settings" "name" "name" "settings_sealed";
    "second_factors" "uuid" "uuid" "factor_sealed";
    "providers" "name" "name" "provider_sealed";
    "replays" "hash" "hash" "replay_sealed";
    "channels" "uuid" "uuid" "target_sealed";
    "outbox" "uuid" "uuid" "letter_sealed";
    "clusters" "uuid" "uuid" "ca_sealed";
    "cloud_accounts" "uuid" "uuid" "token_sealed";
    "stacks" "uuid" "uuid" "source_sealed";
    "revisions" "uuid" "uuid" "content_sealed";
    "templates" "uuid" "uuid" "text_sealed";
    "applications" "uuid" "uuid" "secrets_sealed";
    "variables" "uuid" "scope" "value_sealed";
    "registries" "uuid" "uuid" "password_sealed";
    "releases" "uuid" "uuid" "env_sealed";
    "private_keys" "uuid" "uuid" "key_sealed";
    "upload_chunks" "uuid" "uuid" "bytes_sealed";
    "certificates" "uuid" "uuid" "bundle_sealed";
    "acme_accounts" "directory" "directory" "credentials_sealed";
    "acme_orders" "domain" "domain" "request_key_sealed";
    "storages" "uuid" "uuid" "access_sealed";
};

#[derive(Deserialize)]
struct Row {
    owner: String,
    sealed: String,
}

impl Store {
    /// Seals everything anew under `key`, in one transaction, and returns how many secrets that was.
    /// The key must be on disk already: whatever is written from now on is under it.
    pub async fn reseal(&self, key: &Secret, actor: &Actor) -> Result<usize> {
        // No writer that has sealed under the old key can commit after this one.
        let mut tx = self.write().await?;
        tx.vault().adopt(key)?;
        let count = tx.reseal().await?;
        let fingerprint = tx.vault().fingerprints().swap_remove(0);
        tx.run("UPDATE installation SET key_fingerprint = $1", &[&fingerprint]).await?;
        tx.audit(actor, None, "master_key.rotate", About::installation().noting("secrets", count)).await?;
        tx.commit().await?;
        // The log holds earlier versions of the pages until it is emptied.
        if !self.is_shared() {
            sqlx::raw_sql("PRAGMA wal_checkpoint(TRUNCATE)").execute(&self.shared.pools.main).await?;
        }
        Ok(count)
    }
}

impl Tx {
    async fn reseal(&mut self) -> Result<usize> {
        let mut count = 0;
        if let Some(keys) = self.keys().await? {
            self.set_keys(&keys).await?;
            count += 1;
        }
        for [list, read, write] in SEALED {
            for id in self.column::<String>(list, &[]).await? {
                for Row { owner, sealed } in self.all(read, &[&id]).await? {
                    let sealed =
                        self.vault().seal_bytes(&owner, self.vault().open_bytes(&owner, &sealed)?)?;
                    count += self.run(write, &[&id, &sealed]).await? as usize;
                }
            }
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::database::MIGRATIONS, *};

    #[test]
    fn no_sealed_column_is_left_out() {
        let words = MIGRATIONS.iter().flat_map(|(.., sql)| sql.split_whitespace());
        let columns: Vec<_> =
            words.filter(|word| word.ends_with("_sealed") && *word != "keys_sealed").collect();
        assert_eq!(columns.len(), SEALED.len());
        assert!(
            columns.iter().zip(SEALED).all(|(column, [.., write])| write.contains(column)),
            "{columns:?}"
        );
    }
}
