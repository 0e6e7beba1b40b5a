//! Makes a backup. It has succeeded only when the stored copy has been read back, and opens to what was sent.

use anyhow::{Context as _, anyhow, ensure};
use coolmesh_schema::primitives::VolumesExport;
use tokio::time::timeout;

use super::{
    database_of,
    pump::{self, Tap},
    settled, shelf_of,
};
use crate::{
    drivers::Due,
    error::Result,
    ids::BackupId,
    model::{END_OF_DUMP, Stored, Subject, Transcript},
    serve::Context,
    store::Backup,
};

pub async fn due(context: Context) -> Result<Due<BackupId>> {
    if context.store.read().await?.next_backup_at().await?.is_some_and(|next| next.has_passed()) {
        let mut tx = context.store.write().await?;
        tx.begin_due_backups().await?;
        tx.commit().await?;
    }
    let mut tx = context.store.read().await?;
    Ok(Due { now: tx.unfinished_backups().await?, next: tx.next_backup_at().await? })
}

pub async fn drive(context: Context, uuid: BackupId) -> Result<()> {
    let Some(backup) = context.store.read().await?.load_backup(&uuid).await? else { return Ok(()) };
    let limit = backup.policy.timeout();
    let made = timeout(limit, Box::pin(make(&context, &backup))).await;
    let made = made.unwrap_or_else(|_| Err(anyhow!("it did not end in {} s", limit.as_secs())));
    let mut tx = context.store.write().await?;
    match made {
        Ok((stored, remark)) => tx.finish_backup(&backup, Some(&stored), remark).await?,
        Err(error) => tx.finish_backup(&backup, None, &format!("{error:#}")).await?,
    }
    tx.commit().await
}

async fn make(context: &Context, backup: &Backup) -> anyhow::Result<(Stored, &'static str)> {
    let app = settled(context, backup.application_uuid.as_ref().context("its application has been deleted")?)
        .await?;
    let (shelf, (input, plain), mut remark) = (shelf_of(context, backup).await?, pump::pipe(), "");
    let tap = |host| Tap { context, cluster: &app.cluster_uuid, host };
    let (replica, env, volume);
    let stored = match &backup.policy.subject {
        Subject::Dump { engine, database } => {
            (replica, env) = database_of(context, &app).await?;
            let request =
                pump::exec(&replica, engine.dump(), engine.variables(&env, database.as_deref()), false)?;
            let redactor = env.redactor();
            let dumping = async {
                let mut said = Transcript::new(&redactor);
                let (executed, is_whole) =
                    tap(&replica.host).draw(&request, input, END_OF_DUMP, &mut said).await?;
                pump::require_success("the dump", executed, said)?;
                ensure!(is_whole, "the dump was cut short");
                Ok(())
            };
            shelf.put(&backup.object, plain, dumping).await?
        }
        Subject::Volume(name) => {
            volume = context.store.read().await?.only_copy(&app.uuid, name).await?;
            let (request, mut sent) =
                (VolumesExport { name: volume.name_on_host.clone(), at_rest: false }, None);
            let exporting = async {
                sent = Some(tap(&volume.server_uuid).draw(&request, input, "", &mut pump::quiet()).await?.0);
                Ok(())
            };
            let stored = shelf.put(&backup.object, plain, exporting).await?;
            let sent =
                sent.filter(|sent| sent.sha256 == stored.sha256).context("it was damaged on its way here")?;
            if sent.changed {
                remark = "Some files changed while they were read.";
            }
            stored
        }
    };
    ensure!(stored.bytes > 0, "the dump is empty");
    shelf.get(&backup.object, &stored, tokio::io::sink()).await.context("it cannot be verified")?;
    Ok((stored, remark))
}
