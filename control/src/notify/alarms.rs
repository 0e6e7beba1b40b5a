//! Reports what goes wrong with no event of its own: a lost server, a full disk, an overdue backup,
//! a certificate near its end.
//! Each is reported when it begins, and again only after it has ended.

use std::time::Duration;

use tokio::time::sleep;

use crate::{
    clock::DAY,
    error::Result,
    fleet::View,
    ids::TeamId,
    serve::Context,
    store::{Server, Tx},
    types::Standing,
};

/// Percentages of a disk. They are apart, so that a disk which hovers at one is reported once.
const FULL: u64 = 90;
const FREED: u64 = 85;
/// Or a sixth of its life, if that is less: by then, renewal has been failing for a while.
const EXPIRY_WARNING: Duration = DAY.saturating_mul(14);

struct Condition {
    name: String,
    /// With none, it cannot be told for now.
    holds: Option<bool>,
    team: TeamId,
    /// An id and a name.
    resource: (String, String),
    /// The kind and the message of the event, for its beginning and for its end.
    news: [Option<(&'static str, String)>; 2],
}

pub async fn raise_alarms(context: Context) {
    loop {
        sleep(context.timing.collection / 2).await;
        if let Err(error) = pass(&context).await {
            tracing::warn!(%error, "cannot look for alarms");
        }
    }
}

async fn pass(context: &Context) -> Result<()> {
    let mut tx = context.store.read().await?;
    let (mut raised, mut conditions) = (tx.alarms().await?, certificates(&mut tx).await?);
    conditions.extend(backups(&mut tx).await?);
    for server in tx.joined_servers().await? {
        conditions.extend(context.fleet.view(&server.cluster_uuid).read(|view| of_server(view, &server)));
    }
    drop(tx);
    conditions.retain(|it| Some(!raised.remove(&it.name)) == it.holds);
    if conditions.is_empty() && raised.is_empty() {
        return Ok(());
    }
    let mut tx = context.store.write().await?;
    // What is left was about something that is gone.
    for name in &raised {
        tx.set_alarm(name, false).await?;
    }
    for Condition { name, holds, team, resource: (id, label), news: [begun, ended] } in conditions {
        let holds = holds == Some(true);
        if tx.set_alarm(&name, holds).await?
            && let Some((kind, message)) = if holds { begun } else { ended }
        {
            tx.add_event(&id, None, kind, &message).await?;
            tx.tell(team, (&id, &label), kind, &message).await?;
        }
    }
    tx.commit().await
}

fn of_server(view: &View, server: &Server) -> [Condition; 2] {
    let (host, name, standing) = (&server.uuid, server.name(), view.standing(&server.uuid));
    let condition = |kind: &str, holds, news: [_; 2]| Condition {
        name: format!("{kind} {host}"),
        holds,
        team: server.team_id,
        resource: (host.to_string(), name.into()),
        news: news.map(Some),
    };
    let is_lost = match standing {
        Standing::Present => Some(false),
        Standing::Lost | Standing::Degraded | Standing::Paused => Some(true),
        // With no host left to ask, the mesh can give no verdict.
        Standing::Missing if view.is_deserted() => Some(true),
        Standing::Missing | Standing::Parted => None,
    };
    let what = if standing == Standing::Missing {
        "cannot be reached, and nor can any other"
    } else {
        standing.describe()
    };
    let disk = view.resources(host).filter(|it| it.disk_bytes >= 100);
    let used = disk.map(|it| it.disk_bytes.saturating_sub(it.disk_available_bytes) / (it.disk_bytes / 100));
    let usage = format!("The disk of {name} is {}% full", used.unwrap_or(0));
    [
        condition(
            "lost",
            is_lost,
            [("server.lost", format!("{name} {what}")), ("server.returned", format!("{name} is back"))],
        ),
        condition(
            "full",
            used.filter(|used| !(FREED..FULL).contains(used)).map(|used| used >= FULL),
            [("disk.full", usage.clone()), ("disk.freed", usage)],
        ),
    ]
}

/// By the age of the last good one, so that it also covers a backup that never began.
async fn backups(tx: &mut Tx) -> Result<Vec<Condition>> {
    let condition = |schedule: crate::store::BackupSchedule| {
        let (owed, what) = (schedule.owed_at?, schedule.policy.subject.to_string());
        let late = format!("No backup of {what} has been verified since one was due at {}", owed.rfc3339());
        Some(Condition {
            name: format!("overdue {}", schedule.uuid),
            holds: Some((owed + schedule.policy.timeout()).has_passed()),
            team: schedule.team_id,
            resource: (schedule.application_uuid.to_string(), schedule.application_name),
            news: [
                Some(("backup.overdue", late)),
                Some(("backup.resumed", format!("The backup of {what} is up to date again"))),
            ],
        })
    };
    Ok(tx.every_backup_schedule().await?.into_iter().filter_map(condition).collect())
}

/// Of those that a domain is served with, the installation's own included.
async fn certificates(tx: &mut Tx) -> Result<Vec<Condition>> {
    let of_apps =
        tx.secure_domains().await?.into_iter().map(|it| (it.team_id, it.name, it.cluster_uuid.to_string()));
    let own = tx.own_domain().await?.map(|(team, name)| (team, name, "own".into()));
    let (domains, mut conditions) = (Vec::from_iter(of_apps.chain(own)), Vec::new());
    if domains.is_empty() {
        return Ok(conditions);
    }
    let certificates = tx.certificates().await?;
    for (team, domain, place) in domains {
        let Some(certificate) = certificates.of(team, &domain) else { continue };
        let (from, until) = (certificate.coverage.not_before, certificate.coverage.not_after);
        let life = Duration::from_millis((until.0 - from.0).unsigned_abs());
        if until.remaining() < EXPIRY_WARNING.min(life / 6) {
            let app = tx.applications_at(team, &domain).await?.into_iter().next();
            let message = format!("The certificate of {domain} expires at {}", until.rfc3339());
            conditions.push(Condition {
                name: format!("expiring {} {domain} {place}", certificate.uuid),
                holds: Some(true),
                team,
                resource: app.map_or((certificate.uuid.to_string(), domain.to_string()), |app| {
                    (app.uuid.to_string(), app.name)
                }),
                news: [Some(("certificate.expiring", message)), None],
            });
        }
    }
    Ok(conditions)
}
