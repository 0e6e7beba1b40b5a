//! DigitalOcean's API, v2.

use async_trait::async_trait;
use coolmesh_schema::names::HostId;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Action, Answer, MARK, Order, Provider, Remote,
    rest::{Paging, Rest, read},
};
use crate::types::{CloudLocation, CloudSize};

const PAGING: Paging = Paging { most: 200, next: "/links/pages/next" };

pub struct DigitalOcean(pub Rest);

#[derive(Deserialize)]
struct Region {
    slug: String,
    name: String,
    available: bool,
}

#[derive(Deserialize)]
struct Size {
    slug: String,
    vcpus: u64,
    memory: u64,
    disk: u64,
    price_monthly: f64,
    regions: Vec<String>,
    available: bool,
}

#[derive(Deserialize)]
struct Droplet {
    id: i64,
    status: String,
    tags: Vec<String>,
    networks: Value,
}

#[async_trait]
impl Provider for DigitalOcean {
    async fn locations(&self) -> Answer<Vec<CloudLocation>> {
        let open =
            self.0.list::<Region>(&PAGING, "regions", &[]).await?.into_iter().filter(|it| it.available);
        Ok(open.map(|it| CloudLocation { name: it.slug, description: it.name }).collect())
    }

    async fn sizes(&self) -> Answer<Vec<CloudSize>> {
        let size = |it: Size| CloudSize {
            name: it.slug,
            cpus: it.vcpus,
            memory_mib: it.memory,
            disk_gb: it.disk,
            monthly_price: Some(it.price_monthly),
            locations: if it.available { it.regions } else { Vec::new() },
        };
        Ok(self.0.list(&PAGING, "sizes", &[]).await?.into_iter().map(size).collect())
    }

    async fn create(&self, Order { server, name, wish, user_data }: Order<'_>) -> Answer<(i64, Option<i64>)> {
        // Text is taken for a slug or a fingerprint, and only a number for an id.
        let named = |text: &str| text.parse::<u64>().map_or(json!(text), Value::from);
        let body = json!({
            "name": name, "region": wish.location, "size": wish.size, "tags": [tag(server)], "user_data": user_data,
            "image": named(wish.image.as_deref().unwrap_or("debian-12-x64")),
            "ssh_keys": Vec::from_iter(wish.ssh_keys.iter().map(|key| named(key))),
        });
        let made = self.0.post("droplets", &body).await?;
        Ok((read(made["droplet"]["id"].clone())?, made["links"]["actions"][0]["id"].as_i64()))
    }

    async fn action(&self, id: i64) -> Answer<Action> {
        let action: Value = self.0.get(&format!("actions/{id}"), "action").await?;
        Ok(match action["status"].as_str() {
            Some("completed") => Action::Done,
            Some("errored") => Action::Failed("no reason was given".into()),
            _ => Action::Running,
        })
    }

    async fn find(&self, server: &HostId) -> Answer<Option<Remote>> {
        let tag = tag(server);
        let found = self.0.list::<Droplet>(&PAGING, "droplets", &[("tag_name", &tag)]).await?;
        Ok(found.into_iter().find(|it| it.tags.contains(&tag)).map(remote))
    }

    async fn get(&self, id: i64) -> Answer<Remote> {
        self.0.get(&format!("droplets/{id}"), "droplet").await.map(remote)
    }

    async fn delete(&self, id: i64) -> Answer<()> {
        self.0.delete(&format!("droplets/{id}")).await
    }
}

fn tag(server: &HostId) -> String {
    format!("{MARK}:{server}")
}

fn remote(Droplet { id, status, networks, .. }: Droplet) -> Remote {
    let public = networks["v4"].as_array().into_iter().flatten().find(|it| it["type"] == "public");
    Remote {
        id,
        is_running: status == "active",
        address: public.and_then(|it| it["ip_address"].as_str()).map(Into::into),
    }
}
