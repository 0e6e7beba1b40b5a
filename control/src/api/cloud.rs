//! Accounts at cloud providers, and the servers that are ordered there.

use axum::Json;
use coolmesh_schema::{names::HostId, secret::Secret};

use super::{
    clusters,
    fields::{Fields, required, set},
    gate::{Call, Created, List, Rows},
    message, servers,
    types::{CloudAccount, CloudLocation, CloudProvider, CloudServer, CloudSize, Duty, Message},
};
use crate::{
    clock::Timestamp,
    cloud::{self, Fault, Provider, Wish},
    error::{Error, Result},
    model::About,
    store::{self, Fate, Machine},
};

pub const FIELDS: &str = "account_uuid! name! location! size! image ssh_keys:string[] builder:boolean cluster_uuid region labels:map";

/// Of an account's newest machines, for a new token to reach.
const MAX_TRIED: usize = 20;

async fn find_account(rows: &mut Rows) -> Result<store::CloudAccount> {
    let (team, uuid) = (rows.call().team()?, rows.call().id("account", "Cloud account")?);
    rows.cloud_account(team, &uuid).await
}

async fn find(rows: &mut Rows, uuid: &HostId) -> Result<Machine> {
    let team = rows.call().team()?;
    rows.any_machine(uuid).await?.filter(|it| it.team_id == team).ok_or(Error::NotFound("Cloud server"))
}

async fn provider(call: &Call) -> Result<Box<dyn Provider>> {
    let mut rows = call.read().await?;
    let account = find_account(&mut rows).await?;
    Ok(cloud::connect(call.endpoints(), account.provider, rows.cloud_token(&account)?)?)
}

pub async fn accounts(call: Call, fields: Fields) -> Result<List<CloudAccount>> {
    fields.slice(call.read().await?.cloud_accounts(call.team()?).await?.into_iter().map(Into::into))
}

/// The token is tried first.
pub async fn save_account(call: Call, mut fields: Fields) -> Result<Json<CloudAccount>> {
    let (team, name) = (call.team()?, fields.name());
    let (kind, token) =
        (fields.json::<CloudProvider>("provider", "hetzner or digitalocean"), fields.key("token"));
    fields.finish()?;
    let (name, kind, token): (_, _, Secret) =
        (required("name", name)?, required("provider", kind)?, required("token", token)?);
    let provider = cloud::connect(call.endpoints(), kind, token.clone())?;
    provider.locations().await?;
    require_same_project(&call, &name, &*provider).await?;
    let mut change = call.write().await?;
    let account = change.save_cloud_account(team, &name, kind, &token).await?;
    change.commit(About::new("cloud_account", &account.uuid, name).noting("token", "set")).await?;
    Ok(Json(account.into()))
}

/// To another project's token every machine would seem gone, and be forgotten while it is charged for.
async fn require_same_project(call: &Call, name: &str, provider: &dyn Provider) -> Result<()> {
    let (team, mut rows) = (call.team()?, call.read().await?);
    let Some(account) = rows.cloud_accounts(team).await?.into_iter().find(|it| it.name == name) else {
        return Ok(());
    };
    let machines = rows.machines(team).await?.into_iter().rev().filter(|it| it.account_uuid == account.uuid);
    let machines = Vec::from_iter(machines.take(MAX_TRIED));
    let former = cloud::connect(call.endpoints(), account.provider, rows.cloud_token(&account)?)?;
    drop(rows);
    let mut ids = Vec::from_iter(machines.iter().filter_map(|it| it.remote_id));
    // An order whose answer was lost has no id yet. A former token that was revoked can tell nothing.
    if ids.is_empty() {
        for machine in &machines {
            let Ok(found) = former.find(&machine.uuid).await else { break };
            ids.extend(found.map(|it| it.id));
        }
    }
    for id in &ids {
        match provider.get(*id).await {
            Err(Fault::NotFound(_)) => {}
            found => return Ok(found.map(drop)?),
        }
    }
    ids.is_empty()
        .then_some(())
        .ok_or_else(|| Error::invalid("token", "it does not reach this account's servers"))
}

pub async fn delete_account(call: Call, mut fields: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let (account, is_forced) = (find_account(&mut change).await?, fields.flag("force").unwrap_or(false));
    fields.finish()?;
    if !is_forced && change.machines(call.team()?).await?.iter().any(|it| it.account_uuid == account.uuid) {
        let why = "It has cloud servers. Destroy them first, or use force and leave them to be managed at the provider.";
        return Err(Error::Refused(why.into()));
    }
    change.delete_cloud_account(&account).await?;
    change.commit(About::new("cloud_account", account.uuid, account.name).noting("force", is_forced)).await?;
    Ok(message("Cloud account deleted."))
}

pub async fn locations(call: Call, fields: Fields) -> Result<List<CloudLocation>> {
    fields.slice(provider(&call).await?.locations().await?)
}

pub async fn sizes(call: Call, fields: Fields) -> Result<List<CloudSize>> {
    fields.slice(provider(&call).await?.sizes().await?.into_iter().filter(|it| !it.locations.is_empty()))
}

pub async fn list(call: Call, fields: Fields) -> Result<List<CloudServer>> {
    fields.slice(call.read().await?.machines(call.team()?).await?.into_iter().map(Into::into))
}

/// It only saves the wish. The leader places the order.
pub async fn create(call: Call, mut fields: Fields) -> Result<Created<CloudServer>> {
    let (team, mut change) = (call.team()?, call.write().await?);
    let cluster = clusters::own(&mut change, fields.parsed::<String>("cluster_uuid").as_deref()).await?;
    let [account, location, size, image] =
        ["account_uuid", "location", "size", "image"].map(|it| fields.parsed::<String>(it));
    let name = fields.name().and_then(|name| {
        let rule = "it is the machine's host name: up to 63 letters, digits and inner hyphens";
        let is_label = name.len() <= 63
            && name.trim_matches('-') == name
            && name.bytes().all(|b| b == b'-' || b.is_ascii_alphanumeric());
        fields.check("name", is_label.then_some(name).ok_or(rule))
    });
    let (region, labels) = (fields.parsed("region"), fields.map("labels"));
    let (ssh_keys, is_builder) =
        (fields.list("ssh_keys").unwrap_or_default(), fields.flag("builder").unwrap_or(false));
    fields.finish()?;
    let account = required("account_uuid", account)?.parse().map_err(|_| Error::NotFound("Cloud account"))?;
    let account = change.cloud_account(team, &account).await?;
    let wish = Wish {
        location: required("location", location)?,
        size: required("size", size)?,
        image,
        ssh_keys,
        is_builder,
    };
    let region =
        region.map_or_else(|| wish.location.parse(), Ok).map_err(|why| Error::invalid("location", why))?;
    call.installer().require_packages()?;

    let (mut server, _) = change.add_server(&cluster, &region, Timestamp::now()).await?;
    server.name = Some(required("name", name)?);
    set(&mut server.labels, labels);
    change.update_server(&mut server).await?;
    change.add_machine(&server, &account, &wish).await?;
    let machine = find(&mut change, &server.uuid).await?;
    change.commit(servers::about(&server).made(&wish).noting("account", account.name)).await?;
    Ok(Created(machine.into()))
}

/// It begins the drain. Ending that, with `uncordon`, keeps the server.
pub async fn destroy(call: Call, mut fields: Fields) -> Result<Json<Message>> {
    let mut change = call.write().await?;
    let machine = find(&mut change, &call.id("machine", "Cloud server")?).await?;
    let is_forced = fields.flag("force").unwrap_or(false);
    fields.finish()?;
    if let Some(mut server) = change.server_of(&machine).await? {
        let volumes = change.data_on(&server).await?;
        if !is_forced && !volumes.is_empty() {
            let (name, volumes) = (&machine.name, volumes.join(", "));
            return Err(Error::Refused(format!(
                "{name} holds data: {volumes}. Move or delete those volumes first."
            )));
        }
        server.duty = Duty::Draining;
        change.update_server(&mut server).await?;
    }
    change.set_fate(&machine, if is_forced { Fate::Destroy } else { Fate::DestroyWhenDrained }).await?;
    change.commit(About::new("server", machine.uuid, machine.name).noting("force", is_forced)).await?;
    Ok(message(if is_forced {
        "The server is being destroyed."
    } else {
        "The server will be destroyed once it is drained."
    }))
}

impl From<store::CloudAccount> for CloudAccount {
    fn from(store::CloudAccount { uuid, name, provider, .. }: store::CloudAccount) -> Self {
        Self { uuid, name, provider }
    }
}

impl From<Machine> for CloudServer {
    fn from(
        Machine { uuid, name, account_uuid, wish, phase, fate, remote_id, address, problem, .. }: Machine,
    ) -> Self {
        let (Wish { location, size, .. }, is_doomed) = (wish, fate != Fate::Keep);
        Self {
            uuid,
            name,
            account_uuid,
            location,
            size,
            phase,
            is_doomed,
            provider_id: remote_id,
            address,
            problem,
        }
    }
}
