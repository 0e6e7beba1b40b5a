//! Making a container.

use anyhow::{Context, Result};
use coolmesh_schema::{
    failure::{Failure, FailureKind},
    primitives::{ContainersCreate, Created, MountSource},
};

use super::Containers;
use crate::{
    podman::Mount,
    runtime::{
        gate::Admitted,
        images,
        leases::{Leases, unix_now},
        policy::Claim,
        record::Record,
        spec::{self, Provision},
        volumes::Hold,
    },
};

impl Containers {
    pub async fn create(&self, request: &ContainersCreate) -> Result<Created> {
        let ports = request.ports.iter().map(super::ports::beside_own_dns).collect();
        self.create_with(&ContainersCreate { ports, ..request.clone() }, Vec::new()).await
    }

    /// `mounts` pass by the deny filter, so they are for coold's own containers alone.
    pub(in crate::runtime) async fn create_with(
        &self,
        request: &ContainersCreate,
        mounts: Vec<Mount>,
    ) -> Result<Created> {
        let name = &request.name;
        let admitted = self.gate.admit(&Claim::of_container(request)).await?;
        check_host_network(request)?;
        let _turn = self.changes.take(name).await;
        let made = match self.find_named(name).await? {
            Some(found) if found.record.fingerprint == spec::fingerprint(request)? => Ok(found.inspected.id),
            Some(_) => {
                let message = format!("container {name} already exists, with other settings");
                Err(Failure::new(FailureKind::Conflict, message).into())
            }
            None => self.make(request, admitted, mounts).await,
        };
        let settled = self.settle(name).await;
        made.and_then(|id| settled.map(|_| Created { id }))
    }

    async fn make(
        &self,
        request: &ContainersCreate,
        mut admitted: Admitted,
        mut mounts: Vec<Mount>,
    ) -> Result<String> {
        let image = self.podman.inspect_image(&request.image).await?;
        let image = image.ok_or_else(|| images::absent(&request.image))?.config;
        let keepers = self.volumes.folders_of(&request.files).await?;
        let _hold = self.provide_volumes(request, &mut admitted.claims).await?;
        let acquire = |leases: &mut Leases| leases.acquire(&request.name, self.site.subnet, unix_now());
        let address = self.leases.lock().await.update(acquire).await??;
        mounts.extend(self.files.write(&request.name, &request.files, keepers).await?);
        let spec = self.site.spec(request, Provision { address, image, admitted, mounts })?;
        let made = self.podman.create_container(&spec).await;
        made.with_context(|| format!("cannot create container {}", request.name))
    }

    /// Adds the volumes' claims to the container's. What was judged stays true while the hold lasts.
    async fn provide_volumes(
        &self,
        request: &ContainersCreate,
        claims: &mut Vec<Claim>,
    ) -> Result<Option<Hold<'_>>> {
        if request.volumes.is_empty() {
            return Ok(None);
        }
        let mut hold = self.volumes.hold().await?;
        let names = request.volumes.iter().filter_map(|mount| match &mount.source {
            MountSource::Volume(name) => Some(name),
            MountSource::Host(_) => None,
        });
        let names: Vec<_> = names.collect();
        for name in &names {
            claims.extend(self.gate.admit(&hold.claims_of(name)?).await?.claims);
        }
        if claims.iter().any(|claim| claim.path().is_some()) {
            let others = self.listed().await?;
            let records = others.iter().filter_map(|other| Record::from_labels(&other.labels));
            self.gate.policy.check_nesting(claims, &Vec::from_iter(records.flat_map(|it| it.claims)))?;
        }
        for name in names {
            hold.ensure(name).await?;
        }
        Ok(Some(hold))
    }
}

/// Not in the schema, so that a host which denies its network says that first.
fn check_host_network(request: &ContainersCreate) -> Result<(), Failure> {
    let wants_bridge = !request.ports.is_empty() || request.networks.iter().any(|name| name != "host");
    if wants_bridge && !request.network().is_own() {
        let message = "network_mode: on the host's network a container has no ports and no other network";
        return Err(Failure::new(FailureKind::Invalid, message));
    }
    Ok(())
}
