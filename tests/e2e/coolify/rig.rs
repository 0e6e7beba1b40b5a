//! A Coolify installation without Laravel: its Flux, its keys, and servers enrolled its way.

use std::{fs, net::TcpListener, ops::Deref};

use anyhow::{Result, ensure};
use coolmesh_lab::{Run, Signal};
use serde_json::json;
use tempfile::TempDir;

use super::{
    client::{Client, Server},
    status::{BEARER, Receiver, SERVER},
    tokens::{Issuer, Token, uuid},
};
use crate::scene::{Scene, eventually};

/// The node that stands for Laravel's container.
pub const LARAVEL: &str = "host3";
pub const TOKEN_FILE: &str = "/etc/coolify/host-jwt";

pub struct Rig<'a> {
    scene: &'a Scene,
    pub client: Client,
    pub issuer: Issuer,
    pub laravel: Receiver,
    pub one: Server,
    pub two: Server,
    /// An agent with no runtime, which offers few verbs and restarts quickly.
    pub spare: Server,
    /// Every node sees it; for Flux it is `/run/coolify`.
    shared: TempDir,
}

impl Deref for Rig<'_> {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        self.scene
    }
}

impl<'a> Rig<'a> {
    /// Returns with Flux running and no server enrolled.
    pub fn new(scene: &'a Scene) -> Result<Self> {
        let shared = tempfile::tempdir_in("/tmp")?;
        let client = Client { socket: shared.path().join("flux.sock") };
        let [one, two, spare] =
            ["host1", "host2", LARAVEL].map(|node| Server { node, id: uuid(), client: client.clone() });
        let laravel =
            Receiver::serve(scene.in_network(LARAVEL, || Ok(TcpListener::bind("127.0.0.1:8080")?))?);
        let rig = Self { scene, client, issuer: Issuer::generate()?, laravel, one, two, spare, shared };

        rig.write(LARAVEL, "/etc/coolify/jwt.pub", &rig.issuer.public_pem())?;
        rig.shell(
            LARAVEL,
            &format!("mkdir /run/coolify; mount --bind {} /run/coolify", rig.shared.path().display()),
        )?;
        rig.run(LARAVEL, &["flux", "--version"])?;
        rig.start_flux(&[])?;
        Ok(rig)
    }

    pub fn start_flux(&self, more: &[&str]) -> Result<()> {
        let bearer = format!("COOLIFY_FLUX_LARAVEL_API_TOKEN={BEARER}");
        let development = [
            "env",
            "COOLIFY_FLUX_GRPC_BIND=0.0.0.0:6443",
            "COOLIFY_FLUX_ALLOW_PUBLIC_BIND=1",
            "COOLIFY_FLUX_REQUIRE_HOST_BINDING=0",
            "COOLIFY_FLUX_LARAVEL_API_URL=http://127.0.0.1:8080",
            &bearer,
        ];
        self.start_daemon(LARAVEL, "flux", &[&development, more, &["flux"]].concat())?;
        let health = eventually("Flux to answer", || self.client.request("GET", "/v1/health", None))?;
        ensure!(health.status == 200 && health.body == json!({"ok": true}), "{health:?}");
        Ok(())
    }

    /// Gives each server its mesh identity, and then does what Laravel's enrolment does.
    pub fn enrol_all(&self) -> Result<[Token; 3]> {
        let servers = [&self.one, &self.two, &self.spare];
        let identity = |server: &Server| self.shared.path().join(server.node).display().to_string();
        self.shell(LARAVEL, "coold mesh init --dir /var/lib/mesh")?;
        for server in servers {
            let (id, address, out) = (&server.id, self.manifest.host(server.node)?.address, identity(server));
            self.shell(
                LARAVEL,
                &format!(
                    "coold mesh issue --dir /var/lib/mesh --host-id {id} --address {address} --out {out}"
                ),
            )?;
            self.laravel.track(id, SERVER, None);
        }
        let tokens = coolmesh_lab::wait::each(servers, |server| {
            let mode = if server.node == LARAVEL { "--no-runtime" } else { "" };
            self.shell(
                server.node,
                &format!("coold join --identity {} --no-start {mode}", identity(server)),
            )?;
            fs::remove_file(identity(server))?;
            let token = self.issuer.mint(&server.id)?;
            self.write(server.node, TOKEN_FILE, &format!("{}\n", token.jwt))?;
            self.start_agent(server)?;
            self.await_connected(server).map(|()| token)
        })?;
        tokens.try_into().map_err(|_| anyhow::anyhow!("there are three servers"))
    }

    /// With the variables of Laravel's drop-in, and no others.
    pub fn start_agent(&self, server: &Server) -> Result<()> {
        let flux = format!("COOLIFY_COOLD_FLUX_URL=http://{}:6443", self.manifest.host(LARAVEL)?.address);
        let (path, id) = (
            format!("COOLIFY_COOLD_HOST_JWT_PATH={TOKEN_FILE}"),
            format!("COOLIFY_COOLD_HOST_ID={}", server.id),
        );
        self.run(server.node, &["env", &flux, &path, &id, "coold", "start"]).map(drop)
    }

    /// Laravel's fallback: a token written over SSH, and a restart.
    pub fn restart_with(&self, server: &Server, token: &Token) -> Result<()> {
        self.stop_with(server, token)?;
        self.start_agent(server)
    }

    /// Leaves the token for its next start.
    pub fn stop_with(&self, server: &Server, token: &Token) -> Result<()> {
        self.stop_coold(server.node, Signal::SIGTERM)?;
        self.write(server.node, TOKEN_FILE, &token.jwt)
    }

    pub fn await_connected(&self, server: &Server) -> Result<()> {
        eventually(&format!("{} to connect", server.node), || server.probe().map(drop))
    }

    pub fn write(&self, node: &str, path: &str, text: &str) -> Result<()> {
        let script = r#"umask 077; mkdir -p "${0%/*}"; cat >"$0""#;
        self.on(node, "sh")?.args(["-ec", script, path]).feed(text).map(drop)
    }
}
