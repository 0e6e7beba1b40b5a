use std::{
    net::SocketAddr,
    path::PathBuf,
    time::{Duration, Instant},
};

use coolmesh_schema::{
    facts::{Change, EndpointFact, Fact, MemberState, Position, Table},
    pki::{self, Authority, Csr, HostBinding},
    secret::Secret,
};
use serde_json::Value;
use tempfile::TempDir;
use time::OffsetDateTime;

use crate::{Config, Credentials, Mesh};

/// Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(60);

pub struct Cluster {
    pub authority: Authority,
    folder: TempDir,
}

pub struct Host {
    pub mesh: Mesh,
    pub config: Config,
}

impl std::ops::Deref for Host {
    type Target = Mesh;

    fn deref(&self) -> &Mesh {
        &self.mesh
    }
}

impl Cluster {
    pub fn new() -> Self {
        Self {
            authority: Authority::generate("test", OffsetDateTime::now_utc()).unwrap(),
            folder: TempDir::new().unwrap(),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Host `n` is `h<n>`, with the subnet 10.210.n.0/24.
    pub fn certify(&self, n: u8, key: &Secret, at: OffsetDateTime) -> String {
        let binding = HostBinding {
            id: format!("h{n}").parse().unwrap(),
            subnet: format!("10.210.{n}.0/24").parse().unwrap(),
        };
        self.authority
            .issue_host(&Csr::parse(&pki::signing_request(key).unwrap()).unwrap(), &binding, at)
            .unwrap()
    }

    pub fn config(&self, n: u8, seeds: &[&Host]) -> Config {
        let key = pki::generate_host_key().unwrap();
        let certificate = self.certify(n, &key, OffsetDateTime::now_utc());
        let bind = loopback();
        Config {
            data_dir: self.path(&format!("h{n}")),
            bind,
            advertise: bind,
            credentials: Credentials { ca: self.authority.certificate().into(), certificate, key },
            seeds: seeds.iter().map(|seed| seed.address()).collect(),
        }
    }

    pub async fn start(&self, n: u8, seeds: &[&Host]) -> Host {
        Host::start(self.config(n, seeds)).await
    }

    /// Hosts that have all met.
    pub async fn hosts<const N: usize>(&self) -> [Host; N] {
        let mut hosts = vec![self.start(0, &[]).await];
        for n in 1..N {
            hosts.push(self.start(n as u8, &[&hosts[0]]).await);
        }
        until("every host links to every other", || {
            hosts.iter().all(|host| host.stats().neighbours == N - 1)
        })
        .await;
        hosts.try_into().ok().unwrap()
    }
}

impl Host {
    pub async fn start(mut config: Config) -> Self {
        let mesh = Mesh::start(config.clone()).await.unwrap();
        (config.bind, config.advertise) = (mesh.address(), mesh.address());
        Self { mesh, config }
    }

    /// Starts again on the same disk and address, with no seeds.
    pub async fn again(&self) -> Self {
        Self::start(Config { seeds: Vec::new(), ..self.config.clone() }).await
    }

    pub async fn put(&self, id: &str, port: u16) -> Position {
        self.write(vec![Change::Put(Fact::Endpoint(endpoint(id, port)))]).await.unwrap()
    }

    pub async fn delete(&self, id: &str) -> Position {
        self.write(vec![Change::Delete { table: Table::Endpoints, key: id.into() }]).await.unwrap()
    }

    pub async fn reach(&self, position: &Position) {
        self.wait(position, DEADLINE).await.unwrap();
    }

    /// Each endpoint in the view, as `owner/id:port`.
    pub fn endpoints(&self) -> Vec<String> {
        self.view()
            .read()
            .endpoints()
            .map(|(owner, endpoint)| format!("{owner}/{}:{}", endpoint.id, endpoint.port))
            .collect()
    }

    /// Waits until the view holds just these, and checks that SQL agrees.
    pub async fn holds(&self, expected: &[&str]) {
        until(&format!("{} holds {expected:?}", self.id()), || self.endpoints() == expected).await;
        let rows = self.sql("SELECT host_id || '/' || id || ':' || port FROM endpoints ORDER BY host_id, id");
        assert_eq!(rows.iter().map(|row| row[0].as_str().unwrap()).collect::<Vec<_>>(), expected);
    }

    pub fn sql(&self, sql: &str) -> Vec<Vec<Value>> {
        crate::query(&self.config.data_dir, sql, usize::MAX).unwrap().rows
    }

    pub fn state_of(&self, other: &Host) -> Option<MemberState> {
        self.view().read().member(other.id()).map(|member| member.state)
    }

    pub async fn sees(&self, other: &Host, state: MemberState) {
        until(&format!("{} sees {} as {state:?}", self.id(), other.id()), || {
            self.state_of(other) == Some(state)
        })
        .await;
    }
}

/// An address that no other test uses, so none can take a port while its host is stopped.
pub fn loopback() -> SocketAddr {
    SocketAddr::from(([127, rand::random_range(1..255), rand::random(), rand::random_range(1..255)], 0))
}

pub fn endpoint(id: &str, port: u16) -> EndpointFact {
    EndpointFact {
        id: id.parse().unwrap(),
        service: "web".parse().unwrap(),
        namespace: "default".parse().unwrap(),
        address: [192, 0, 2, 1].into(),
        port,
        container: None,
        healthy: true,
        draining: false,
        release: None,
    }
}

pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < DEADLINE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
