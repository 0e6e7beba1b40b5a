//! Restores a backup, or copies volumes to another server. Either may be repeated from its start.

use anyhow::{Context as _, anyhow, bail, ensure};
use coolmesh_schema::{
    names::{HostId, VolumeName},
    primitives::{VolumesExport, VolumesImport, VolumesInspect},
};
use tokio::time::timeout;

use super::{
    database_of,
    pump::{self, Tap},
    settled, shelf_of,
};
use crate::{
    error::Result,
    ids::{AppId, TransferId, VolumeId},
    model::{Subject, Transcript},
    serve::Context,
    store::{Transfer, Volume, Work},
    timing::CALL,
};

pub async fn drive(context: Context, uuid: TransferId) -> Result<()> {
    let Some(transfer) = context.store.read().await?.load_transfer(&uuid).await? else { return Ok(()) };
    let work = async {
        match &transfer.work {
            Work::Restore { app, volume } => restore(&context, &transfer, app, volume.as_ref()).await,
            Work::Move { to, volumes } => {
                for (uuid, name) in volumes {
                    copy(&context, &load(&context, uuid).await?, to, name).await?;
                }
                Ok(())
            }
        }
    };
    // One that is taken up again gets its whole time again, as a restore must not be left half done.
    let limit =
        std::time::Duration::from_millis((transfer.deadline_at.0 - transfer.created_at.0).unsigned_abs());
    let ended = timeout(limit, Box::pin(work))
        .await
        .unwrap_or_else(|_| Err(anyhow!("it did not end in {} s", limit.as_secs())));
    let mut tx = context.store.write().await?;
    tx.finish_transfer(&transfer, ended.err().map(|error| format!("{error:#}"))).await?;
    tx.commit().await
}

async fn load(context: &Context, uuid: &VolumeId) -> anyhow::Result<Volume> {
    context.store.read().await?.load_volume(uuid).await?.context("the volume is gone")
}

async fn restore(
    context: &Context,
    transfer: &Transfer,
    app: &AppId,
    volume: Option<&VolumeId>,
) -> anyhow::Result<()> {
    let gone = "the backup has been deleted";
    let backup = context
        .store
        .read()
        .await?
        .load_backup(transfer.backup_uuid.as_ref().context(gone)?)
        .await?
        .context(gone)?;
    let (shelf, stored) = (shelf_of(context, &backup).await?, backup.stored.as_ref().context(gone)?);
    shelf.get(&backup.object, stored, tokio::io::sink()).await.context("nothing was changed")?;
    let (input, plain) = pump::pipe();
    let reading = shelf.get(&backup.object, stored, input);
    match (&backup.policy.subject, volume) {
        (Subject::Dump { engine, database }, _) => {
            let app = settled(context, app).await?;
            let (replica, env) = database_of(context, &app).await?;
            let command = engine.restore(stored.bytes, backup.application_uuid.as_ref() == Some(&app.uuid));
            let request = pump::exec(&replica, command, engine.variables(&env, database.as_deref()), true)?;
            let (redactor, tap) =
                (env.redactor(), Tap { context, cluster: &app.cluster_uuid, host: &replica.host });
            let mut said = Transcript::new(&redactor);
            let executed = tap.fill(&request, plain, reading, &mut said).await?;
            pump::require_success("the restore", executed, said)
        }
        (Subject::Volume(_), Some(uuid)) => {
            let Volume { cluster_uuid, server_uuid, name_on_host, .. } = load(context, uuid).await?;
            let tap = Tap { context, cluster: &cluster_uuid, host: &server_uuid };
            let taken =
                tap.fill(&VolumesImport { name: name_on_host }, plain, reading, &mut pump::quiet()).await?;
            ensure!(
                taken.sha256 == stored.sha256,
                "it was damaged on its way to the server; restore it again"
            );
            Ok(())
        }
        (Subject::Volume(_), None) => bail!("it names no volume"),
    }
}

/// The old copy is not touched here.
async fn copy(context: &Context, volume: &Volume, to: &HostId, name: &VolumeName) -> anyhow::Result<()> {
    let tap = |host| Tap { context, cluster: &volume.cluster_uuid, host };
    let old = volume.name_on_host.clone();
    // A volume is made only when a container first has it.
    let found = context.flux.call(&volume.server_uuid, &VolumesInspect { name: old.clone() }, CALL).await;
    if found.is_err_and(|error| error.is_not_found()) {
        return Ok(());
    }
    let ((input, plain), mut sent) = (pump::pipe(), None);
    let exporting = async {
        let request = VolumesExport { name: old, at_rest: true };
        sent = Some(tap(&volume.server_uuid).draw(&request, input, "", &mut pump::quiet()).await?.0);
        Ok(())
    };
    let taken =
        tap(to).fill(&VolumesImport { name: name.clone() }, plain, exporting, &mut pump::quiet()).await;
    let taken = taken.with_context(|| format!("cannot copy {}", volume.name))?;
    ensure!(sent == Some(taken), "{} was damaged on its way", volume.name);
    Ok(())
}
