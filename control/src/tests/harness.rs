//! A running control plane, and a user's ways of talking to it.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use coolmesh_lab::Cloud;
use coolmesh_schema::{
    enrolment::{Enrolment, JOIN_PATH, JoinRequest, JoinToken},
    names::HostId,
    pki,
    secret::Secret,
};
use serde::Serialize;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;

use super::{hosts::Hosts, postgres::Postgres};
use crate::{
    AcmeOptions, Endpoints, ServeOptions,
    api::Backend,
    serve::{Bound, Context},
    store::NewToken,
    timing::Timing,
    types::{Deployment, State},
};

/// For conditions that should hold at once, on a machine that may be busy.
pub const PATIENCE: Duration = Duration::from_secs(90);
const NOBODY: &str = "http://127.0.0.1:9";
pub const CANARY: &str = "canary-pw$rest-日本";

pub struct Plane {
    pub dir: TempDir,
    pub token: String,
    pub hosts: Hosts,
    pub flux: Option<AbortOnDropHandle<()>>,
    pub timing: Timing,
    pub cloud: Arc<Cloud>,
    /// For the next start.
    pub options: ServeOptions,
    running: Option<Running>,
    client: reqwest::Client,
    /// With none, it runs on SQLite.
    pub postgres: Option<Arc<Postgres>>,
}

struct Running {
    context: Context,
    api: SocketAddr,
    stop: oneshot::Sender<()>,
    task: AbortOnDropHandle<anyhow::Result<()>>,
}

pub fn options(dir: &std::path::Path) -> ServeOptions {
    let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
    ServeOptions {
        data_dir: dir.join("data"),
        listen: any_port,
        enrolment_listen: any_port,
        https: None,
        metrics_listen: None,
        packages: dir.into(),
        endpoints: Endpoints { hetzner: NOBODY.into(), digitalocean: NOBODY.into(), stripe: NOBODY.into() },
        advertise: "127.0.0.1".into(),
        flux_socket: dir.join("flux.sock"),
        flux_port: 6443,
        acme: AcmeOptions { directory: "https://127.0.0.1:9/nobody".into(), email: None, ca: None },
        disk_threshold: 80,
        grace: Duration::from_secs(10),
        // The dashboard knows the library's types, and not this test build's.
        front: |Backend { api, commits, holds }| {
            coolmesh_dashboard::router(coolmesh_dashboard::Backend { api, commits, holds })
        },
    }
}

pub async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "it never happened that {what}");
        sleep(Duration::from_millis(20)).await;
    }
}

pub fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none())
        .timeout(PATIENCE)
}

pub async fn read(request: reqwest::RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    let status = response.status().as_u16();
    let text = response.text().await.unwrap();
    (status, serde_json::from_str(&text).unwrap_or(text.into()))
}

/// These fields, over those that make the application one that is built from a repository.
pub fn from_git(fields: Value) -> Value {
    let own = json!({"docker_registry_image_name": null, "git_repository": "https://forge.test/shop.git", "git_branch": "main"});
    merged(own, &fields)
}

pub fn merged(mut under: Value, over: &Value) -> Value {
    under.as_object_mut().unwrap().extend(over.as_object().unwrap().clone());
    under
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).into()
}

/// One field of each row.
pub fn column(rows: &Value, field: &str) -> Vec<String> {
    rows.as_array()
        .unwrap_or_else(|| panic!("{rows} is no list"))
        .iter()
        .map(|row| text(&row[field]))
        .collect()
}

impl Plane {
    pub async fn new() -> Self {
        Self::on(Postgres::if_asked()).await
    }

    pub async fn on(postgres: Option<Postgres>) -> Self {
        let (dir, url) = (tempfile::tempdir().unwrap(), postgres.as_ref().map(Postgres::url));
        Self::open(dir, url.as_deref(), Hosts::new(), postgres.map(Arc::new)).await
    }

    /// One more node of the same control plane, with a Flux of its own to the same hosts.
    pub async fn second_node(&self) -> Self {
        let dir = tempfile::tempdir().unwrap();
        std::fs::create_dir(dir.path().join("data")).unwrap();
        std::fs::copy(self.dir.path().join("data/master.key"), dir.path().join("data/master.key")).unwrap();
        let url = self.postgres.as_ref().unwrap().url();
        Self::open(dir, Some(&url), self.hosts.clone(), self.postgres.clone()).await
    }

    pub async fn open(
        dir: TempDir,
        url: Option<&str>,
        hosts: Hosts,
        postgres: Option<Arc<Postgres>>,
    ) -> Self {
        let _ = tracing_subscriber::fmt().with_test_writer().with_max_level(tracing::Level::WARN).try_init();
        let token = crate::init(&dir.path().join("data"), url).await.unwrap().root_token.expose().into();
        let flux = Some(hosts.listen(&dir.path().join("flux.sock")));
        let ms = Duration::from_millis;
        let timing = Timing {
            poll: ms(25),
            reconnect: ms(2000),
            drain: ms(1),
            settle: ms(1),
            collection: ms(50),
            slow_tick: ms(3_600_000),
            grace: ms(3_600_000),
            // A node that stops gives up the lead, so only a stall would ever let this run out.
            lease: ms(60_000),
            ..Timing::default()
        };
        let cloud = Arc::new(Cloud::start(std::net::TcpListener::bind("127.0.0.1:0").unwrap()).unwrap());
        let mut options = options(dir.path());
        (options.endpoints.hetzner, options.endpoints.digitalocean) = (cloud.url.clone(), cloud.url.clone());
        let package = format!("coolmesh-agent_{}-1_amd64.deb", coolmesh_schema::VERSION);
        std::fs::write(options.packages.join(package), "a package").unwrap();
        let mut plane = Self {
            cloud,
            options,
            dir,
            token,
            hosts,
            flux,
            timing,
            running: None,
            client: client().build().unwrap(),
            postgres,
        };
        plane.start().await;
        plane
    }

    /// With three hosts, in two regions.
    pub async fn with_hosts() -> (Self, [HostId; 3]) {
        let plane = Self::new().await;
        let hosts = [
            plane.add_host("one", "eu").await,
            plane.add_host("two", "eu").await,
            plane.add_host("three", "us").await,
        ];
        (plane, hosts)
    }

    pub async fn start(&mut self) {
        let options = self.options.clone();
        let opened = crate::setup::open(&options.data_dir).await.unwrap();
        let bound = Bound::new(options, self.timing, opened).await.unwrap();
        let (context, api) = (bound.context.clone(), bound.api.local_addr().unwrap());
        let (stop, stopped) = oneshot::channel();
        let task = AbortOnDropHandle::new(tokio::spawn(bound.run(async { stopped.await.unwrap_or(()) })));
        self.running = Some(Running { context, api, stop, task });
    }

    /// Every task is dropped where it stands.
    pub async fn stop(&mut self) {
        let Running { stop, task, .. } = self.running.take().unwrap();
        stop.send(()).unwrap();
        task.await.unwrap().unwrap();
    }

    pub async fn restart(&mut self) {
        self.stop().await;
        self.start().await;
    }

    pub fn context(&self) -> &Context {
        &self.running.as_ref().unwrap().context
    }

    pub fn origin(&self) -> String {
        format!("http://{}", self.running.as_ref().unwrap().api)
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}/api/v1{path}", self.origin())
    }

    /// `route` is a method and a path.
    pub fn request(&self, route: &str, body: impl ToString) -> reqwest::RequestBuilder {
        let (method, path) = route.split_once(' ').unwrap();
        self.client.request(method.parse().unwrap(), self.url(path)).body(body.to_string())
    }

    pub async fn send_as(&self, token: &str, route: &str, body: impl ToString) -> (u16, Value) {
        read(self.request(route, body).bearer_auth(token)).await
    }

    /// For what no request can do, such as letting time pass.
    pub async fn sql(&self, statement: &'static str) {
        let mut tx = self.context().store.write().await.unwrap();
        tx.run(statement, &[]).await.unwrap();
        tx.commit().await.unwrap();
    }

    /// Waits until the list at `path` has a row that fits, and gives it.
    pub async fn finds(&self, path: &str, fits: impl Fn(&Value) -> bool) -> Value {
        let find = async || self.get(path).await.as_array().unwrap().iter().find(|row| fits(row)).cloned();
        let found = std::cell::OnceCell::new();
        eventually(&format!("{path} has the row"), async || {
            find().await.is_some_and(|row| found.set(row).is_ok())
        })
        .await;
        found.into_inner().unwrap()
    }

    pub async fn send(&self, route: &str, body: impl ToString) -> (u16, Value) {
        self.send_as(&self.token, route, body).await
    }

    pub async fn ok(&self, route: &str, body: impl ToString) -> Value {
        let (status, answer) = self.send(route, body).await;
        assert!(status < 300, "{route}: {status} {answer}");
        answer
    }

    pub async fn get(&self, path: &str) -> Value {
        self.ok(&format!("GET {path}"), "").await
    }

    /// The root token of a new team.
    pub async fn other_team(&self) -> String {
        let mut tx = self.context().store.write().await.unwrap();
        let team = tx.create_team("other").await.unwrap();
        let (_, token) = tx.create_token(NewToken::root(team)).await.unwrap();
        tx.commit().await.unwrap();
        token.expose().into()
    }

    pub async fn token_with(&self, abilities: &[&str]) -> String {
        text(&self.ok("POST /tokens", json!({"name": "test", "abilities": abilities})).await["token"])
    }

    pub async fn join_token(&self, body: Value) -> JoinToken {
        text(&self.ok("POST /servers", body).await["join_token"]).parse().unwrap()
    }

    /// The certificate of the CA that the token pins.
    pub async fn ca(&self, token: &JoinToken) -> String {
        let mut tx = self.context().store.read().await.unwrap();
        let cluster = tx.cluster_by_tls_name(&token.server_name()).await.unwrap().unwrap();
        tx.authority(&cluster).unwrap().certificate().into()
    }

    /// Posts to the enrolment listener, trusting only the token's cluster.
    pub async fn dial(&self, token: &JoinToken, path: &str, body: &impl Serialize) -> (u16, Value) {
        let (name, address) = (token.server_name(), token.address.parse::<SocketAddr>().unwrap());
        let ca = reqwest::Certificate::from_pem(self.ca(token).await.as_bytes()).unwrap();
        let client = client().tls_certs_only([ca]).resolve(&name, address).build().unwrap();
        read(client.post(format!("https://{name}:{}{path}", address.port())).json(body)).await
    }

    pub async fn join(
        &self,
        token: &JoinToken,
        key: &Secret,
        mesh_port: u16,
    ) -> Result<Enrolment, (u16, String)> {
        let request = JoinRequest {
            secret: token.secret.clone(),
            csr: pki::signing_request(key).unwrap(),
            hostname: "own-name".into(),
            mesh_address: ([192, 0, 2, 1], mesh_port).into(),
        };
        match self.dial(token, JOIN_PATH, &request).await {
            (200, enrolment) => Ok(serde_json::from_value(enrolment).unwrap()),
            (status, error) => Err((status, text(&error["message"]))),
        }
    }

    pub async fn add_host(&self, name: &str, region: &str) -> HostId {
        let token = self.join_token(json!({"name": name, "region": region})).await;
        let host = self.join(&token, &pki::generate_host_key().unwrap(), 8787).await.unwrap().host_id;
        self.power(&host, true).await;
        host
    }

    /// Returns once the control plane has seen it.
    pub async fn power(&self, host: &HostId, is_on: bool) {
        self.hosts.power(host, is_on);
        eventually("the server's state changed", async || {
            let server = self.get(&format!("/servers/{host}")).await;
            server["connected"] == is_on && server["mesh_state"] == if is_on { "alive" } else { "down" }
        })
        .await;
    }

    /// Applies the application `web`, with these fields over the usual ones. Returns the deployment's uuid.
    pub async fn queue(&self, fields: Value) -> String {
        let body = json!({
            "name": "web", "docker_registry_image_name": "registry.test/web:1", "ports_exposes": "80", "replicas": 3,
            "domains": "web.test", "env": {"PASSWORD": CANARY}, "health_deadline": 60, "instant_deploy": true,
        });
        text(&self.ok("POST /applications/apply", merged(body, &fields)).await["deployment_uuid"])
    }

    pub async fn deployment(&self, uuid: &str) -> Deployment {
        serde_json::from_value(self.get(&format!("/deployments/{uuid}")).await).unwrap()
    }

    /// Waits for its end. No deployment's record may hold a variable's value.
    pub async fn ended(&self, uuid: &str) -> Deployment {
        eventually("the deployment ended", async || self.deployment(uuid).await.state.is_final()).await;
        let deployment = self.deployment(uuid).await;
        assert!(!format!("{deployment:?}").contains("canary"), "{deployment:?}");
        deployment
    }

    pub async fn deploy(&self, fields: Value) -> Deployment {
        let deployment = self.ended(&self.queue(fields).await).await;
        assert_eq!(deployment.state, State::Running, "{deployment:?}");
        deployment
    }

    /// Asks something of the deployment's application, and waits for the end of that.
    pub async fn act(&self, of: &Deployment, verb: &str, body: Value) -> Deployment {
        let queued = self.ok(&format!("POST /applications/{}/{verb}", of.application_uuid), body).await;
        self.ended(&text(&queued["deployment_uuid"])).await
    }

    pub async fn reaches(&self, uuid: &str, state: State) {
        eventually(&format!("it is at {state:?}"), async || self.deployment(uuid).await.state == state).await;
    }

    /// The value that each running container has.
    pub fn values_of(&self, key: &str) -> Vec<String> {
        let world = self.hosts.lock();
        world
            .running()
            .flat_map(|it| &it.env)
            .filter(|it| it.key() == key)
            .map(|it| it.value().into())
            .collect()
    }

    /// Returns the cause.
    pub async fn fail(&self, fields: Value) -> String {
        let deployment = self.ended(&self.queue(fields).await).await;
        assert_eq!((deployment.state, &*deployment.status), (State::Failed, "failed"), "{deployment:?}");
        deployment.error.unwrap()
    }

    /// Its three replicas are the only containers, and the only endpoints in DNS.
    #[track_caller]
    pub fn assert_only(&self, deployment: &Deployment) {
        assert_eq!(self.hosts.owners(), [deployment.deployment_uuid.as_str(); 3]);
        assert_eq!(self.hosts.in_dns(), [deployment.deployment_uuid.as_str(); 3]);
    }
}

impl Drop for Plane {
    fn drop(&mut self) {
        assert!(
            std::thread::panicking() || !self.hosts.lock().has_panicked,
            "a host was sent what it must not be"
        );
    }
}

/// A program that `make test` has installed, or a folder of them.
pub fn tool(path: &str) -> std::path::PathBuf {
    std::env::var_os("COOLMESH_TEST_TOOLS").map_or(asset("../../target/tools"), Into::into).join(path)
}

pub fn asset(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/assets").join(name)
}
