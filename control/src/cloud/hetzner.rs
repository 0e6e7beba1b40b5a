//! Hetzner Cloud's API, v1.

use async_trait::async_trait;
use coolmesh_schema::names::HostId;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Action, Answer, MARK, Order, Provider, Remote,
    rest::{Paging, Rest, read},
};
use crate::{
    clock::Timestamp,
    types::{CloudLocation, CloudSize},
};

const PAGING: Paging = Paging { most: 50, next: "/meta/pagination/next_page" };

pub struct Hetzner(pub Rest);

#[derive(Deserialize)]
struct ServerType {
    name: String,
    cores: u64,
    memory: f64,
    disk: f64,
    prices: Vec<Value>,
    locations: Vec<Value>,
}

#[derive(Deserialize)]
struct Server {
    id: i64,
    status: String,
    labels: Value,
    public_net: Value,
}

#[async_trait]
impl Provider for Hetzner {
    async fn locations(&self) -> Answer<Vec<CloudLocation>> {
        self.0.list(&PAGING, "locations", &[]).await
    }

    async fn sizes(&self) -> Answer<Vec<CloudSize>> {
        Ok(self.0.list(&PAGING, "server_types", &[]).await?.into_iter().map(size).collect())
    }

    async fn create(&self, Order { server, name, wish, user_data }: Order<'_>) -> Answer<(i64, Option<i64>)> {
        let body = json!({
            "name": name, "location": wish.location, "server_type": wish.size, "ssh_keys": wish.ssh_keys,
            "image": wish.image.as_deref().unwrap_or("debian-12"), "labels": {MARK: server}, "user_data": user_data,
        });
        let made = self.0.post("servers", &body).await?;
        Ok((read(made["server"]["id"].clone())?, made["action"]["id"].as_i64()))
    }

    async fn action(&self, id: i64) -> Answer<Action> {
        let action: Value = self.0.get(&format!("actions/{id}"), "action").await?;
        Ok(match action["status"].as_str() {
            Some("success") => Action::Done,
            Some("error") => {
                Action::Failed(action["error"]["message"].as_str().unwrap_or("no reason was given").into())
            }
            _ => Action::Running,
        })
    }

    async fn find(&self, server: &HostId) -> Answer<Option<Remote>> {
        let found = self
            .0
            .list::<Server>(&PAGING, "servers", &[("label_selector", &format!("{MARK}={server}"))])
            .await?;
        Ok(found.into_iter().find(|it| it.labels[MARK] == server.as_str()).map(remote))
    }

    async fn get(&self, id: i64) -> Answer<Remote> {
        self.0.get(&format!("servers/{id}"), "server").await.map(remote)
    }

    async fn delete(&self, id: i64) -> Answer<()> {
        self.0.delete(&format!("servers/{id}")).await
    }
}

fn size(kind: ServerType) -> CloudSize {
    let is_withdrawn = |location: &Value| {
        let end = location["deprecation"]["unavailable_after"].as_str();
        end.and_then(|it| it.parse().ok()).is_some_and(Timestamp::has_passed)
    };
    let locations = kind.locations.iter().filter(|it| !is_withdrawn(it));
    let prices = kind.prices.iter().filter_map(|it| it["price_monthly"]["net"].as_str()?.parse().ok());
    CloudSize {
        locations: locations.filter_map(|it| it["name"].as_str().map(Into::into)).collect(),
        monthly_price: prices.min_by(f64::total_cmp),
        name: kind.name,
        cpus: kind.cores,
        memory_mib: (kind.memory * 1024.0) as u64,
        disk_gb: kind.disk as u64,
    }
}

fn remote(Server { id, status, public_net, .. }: Server) -> Remote {
    Remote { id, is_running: status == "running", address: public_net["ipv4"]["ip"].as_str().map(Into::into) }
}
