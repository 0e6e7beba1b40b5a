//! Certificates, ordered or uploaded. One serves only its own team's domains.

use std::collections::{BTreeMap, HashMap};

use coolmesh_schema::secret::Secret;
use serde::Deserialize;

use super::{Tx, sql::json};
use crate::{
    error::{Error, Result},
    ids::{CertificateId, ClusterId, TeamId},
    model::{Bundle, Coverage, Domain},
};

const MAX_UPLOADED: usize = 500;

#[derive(Deserialize)]
pub struct Certificate {
    pub uuid: CertificateId,
    pub team_id: TeamId,
    pub coverage: Coverage,
}

pub struct Certificates {
    pub all: Vec<Certificate>,
    by_name: HashMap<(TeamId, String), Vec<usize>>,
}

impl Certificates {
    /// The one that the domain is served with.
    pub fn of(&self, team: TeamId, domain: &Domain) -> Option<&Certificate> {
        let covering =
            Coverage::names_for(domain).filter_map(|name| self.by_name.get(&(team, name))).flatten();
        covering.map(|&index| &self.all[index]).max_by_key(|certificate| certificate.coverage.rank())
    }
}

/// A domain that an application holds for HTTPS.
#[derive(Deserialize)]
pub struct SecureDomain {
    pub name: Domain,
    pub team_id: TeamId,
    pub cluster_uuid: ClusterId,
}

/// What a cluster's ingresses need for HTTPS.
#[derive(Default)]
pub struct Tls {
    pub bundles: BTreeMap<Domain, Secret>,
    /// Answers to ACME's challenges, by token.
    pub challenges: BTreeMap<String, String>,
}

impl Tx {
    /// Of every team.
    pub async fn certificates(&mut self) -> Result<Certificates> {
        let all: Vec<Certificate> =
            self.all("SELECT uuid, team_id, coverage_json FROM certificates ORDER BY id", &[]).await?;
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for (index, Certificate { team_id, coverage, .. }) in all.iter().enumerate() {
            coverage
                .names
                .iter()
                .for_each(|name| by_name.entry((*team_id, name.clone())).or_default().push(index));
        }
        Ok(Certificates { all, by_name })
    }

    pub async fn certificates_of(&mut self, team: TeamId) -> Result<Vec<Certificate>> {
        self.all(
            "SELECT uuid, team_id, coverage_json FROM certificates WHERE team_id = $1 ORDER BY id",
            &[&team],
        )
        .await
    }

    /// Of every team, once for each cluster that has it.
    pub async fn secure_domains(&mut self) -> Result<Vec<SecureDomain>> {
        let sql = "SELECT DISTINCT d.name, a.team_id, e.cluster_uuid FROM domains d
                   JOIN applications a ON a.uuid = d.application_uuid JOIN environments e ON e.uuid = a.environment_uuid
                   WHERE d.is_https = 1 ORDER BY d.name";
        let (mut domains, own) = (self.all::<SecureDomain>(sql, &[]).await?, self.own_domain().await?);
        // No other team is given a certificate for the dashboard's name.
        domains.retain(|it| own.as_ref().is_none_or(|(team, name)| it.name != *name || it.team_id == *team));
        Ok(domains)
    }

    /// That of an `https` public URL. Its certificate is the first team's.
    pub async fn own_domain(&mut self) -> Result<Option<(TeamId, Domain)>> {
        let Some(domain) = self.settings().await?.domain() else { return Ok(None) };
        Ok(Some((self.first_team().await?, domain)))
    }

    /// The token and the answer, while there is an order for the installation's domain.
    pub async fn own_challenge(&mut self) -> Result<Option<(String, String)>> {
        let Some((team, domain)) = self.own_domain().await? else { return Ok(None) };
        Ok(self.order(&domain).await?.filter(|it| it.team_id == team).and_then(|it| it.token.zip(it.answer)))
    }

    /// The chain and the key that the domain is served with.
    pub async fn bundle(&mut self, team: TeamId, domain: &Domain) -> Result<Option<Secret>> {
        let certificates = self.certificates().await?;
        let Some(Certificate { uuid, .. }) = certificates.of(team, domain) else { return Ok(None) };
        let sealed = self
            .column::<String>("SELECT bundle_sealed AS n FROM certificates WHERE uuid = $1", &[uuid])
            .await?;
        Ok(sealed.first().map(|sealed| self.vault().open(uuid.as_str(), sealed)).transpose()?)
    }

    /// It takes the place of one of its kind with the same names.
    pub async fn add_certificate(
        &mut self,
        team: TeamId,
        Bundle { pem, coverage }: &Bundle,
    ) -> Result<CertificateId> {
        let mut alike = self.certificates_of(team).await?;
        alike.retain(|it| it.coverage.is_uploaded == coverage.is_uploaded);
        for old in alike.extract_if(.., |it| it.coverage.names == coverage.names) {
            self.delete_certificate(team, &old.uuid).await?;
        }
        if coverage.is_uploaded {
            super::require_fewer(alike.len(), MAX_UPLOADED, "uploaded certificates")?;
        }
        let (uuid, id) = (CertificateId::generate(), self.next_id().await?);
        let sealed = self.vault().seal(uuid.as_str(), pem)?;
        let sql = "INSERT INTO certificates (uuid, id, team_id, coverage_json, bundle_sealed) VALUES ($1, $2, $3, $4, $5)";
        self.run(sql, &[&uuid, &id, &team, &json(coverage), &sealed]).await?;
        self.revise_team(team).await?;
        Ok(uuid)
    }

    pub async fn delete_certificate(&mut self, team: TeamId, uuid: &CertificateId) -> Result<()> {
        match self.run("DELETE FROM certificates WHERE team_id = $1 AND uuid = $2", &[&team, uuid]).await? {
            0 => Err(Error::NotFound("Certificate")),
            _ => self.revise_team(team).await,
        }
    }

    pub async fn tls(&mut self, cluster: &ClusterId) -> Result<Tls> {
        let (mut domains, mut tls) = (self.secure_domains().await?, Tls::default());
        domains.retain(|domain| domain.cluster_uuid == *cluster);
        if let Some(own) = self.own_challenge().await?
            && self.home_clusters().await?.contains(cluster)
        {
            tls.challenges.extend([own]);
        }
        if domains.is_empty() {
            return Ok(tls);
        }
        let certificates = self.certificates().await?;
        let sql = "SELECT uuid, bundle_sealed FROM certificates";
        let sealed: Vec<HashMap<String, String>> = self.all(sql, &[]).await?;
        let sealed: HashMap<_, _> = sealed.iter().map(|row| (&*row["uuid"], &row["bundle_sealed"])).collect();
        for SecureDomain { name, team_id, .. } in &domains {
            let found = certificates.of(*team_id, name).and_then(|it| sealed.get_key_value(it.uuid.as_str()));
            if let Some((uuid, sealed)) = found {
                tls.bundles.insert(name.clone(), self.vault().open(uuid, sealed)?);
            }
        }
        for order in self.orders().await? {
            if domains.iter().any(|domain| domain.name == order.domain) {
                tls.challenges.extend(order.token.zip(order.answer));
            }
        }
        Ok(tls)
    }
}
