//! `up`. Each step does only what is missing, so it also brings everything back after a reboot.

use std::{
    net::Ipv4Addr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, bail, ensure};
use coolmesh_control::{
    Initialised,
    types::{NewServer, Server, ServerAdded, Team},
};
use coolmesh_schema::names::HostId;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    address,
    coold::Coold,
    daemon::{self, Daemon, Launch},
    layout::{Layout, is_occupied},
    preflight, programs,
    settings::{HTTP_PORT, Record, Settings, UpArgs},
};
use crate::{
    Console, Context,
    client::Client,
    commands::servers,
    files,
    login::{Local, Login},
    text::{Cell, Tone, shell_word},
};

const USABLE_TIMEOUT: Duration = Duration::from_secs(90);

struct Machine<'a> {
    layout: Layout,
    flux: Daemon,
    control: Daemon,
    coold: Coold,
    console: &'a Console,
}

pub async fn up(args: UpArgs, context: &Context) -> anyhow::Result<()> {
    super::require_root("up")?;
    let layout = Layout::new(&args.data_dir)?;
    let machine = Machine {
        flux: Daemon::flux(&layout.processes()),
        control: Daemon::control(&layout.processes()),
        coold: Coold::new(&layout),
        console: &context.console,
        layout,
    };
    let layout = &machine.layout;
    let login_file = Login::path(context)?;

    let is_new_folder = !layout.root.exists();
    files::private_folder(&layout.root).with_context(|| format!("cannot make {}", layout.root.display()))?;
    let _lock = layout.lock()?;
    let mut record = machine.plan(&args).await.inspect_err(|_| {
        if is_new_folder {
            let _ = std::fs::remove_dir(&layout.root);
        }
    })?;
    if !record.logins.contains(&login_file) {
        record.logins.push(login_file.clone());
    }
    files::write_json(&layout.record(), &record)?;
    files::private_folder(&layout.processes())?;
    let settings = &record.settings;

    let made = coolmesh_control::init(&layout.control(), None).await?;
    let local = Local {
        ingress_port: settings.ingress_port,
        ingress_tls_port: settings.ingress_tls_port,
        token_file: layout.token_file(),
    };
    let login = Login { local: Some(local), ..Login::new(&settings.api_url(), made.root_token.expose())? };
    let client = Client::new(login.clone())?;
    machine.start_flux(settings, &made).await?;
    machine.start_control(settings, &client).await?;
    let host = machine.join(settings, &client).await?;
    machine.coold.start().await?;
    let server = machine.wait_until_usable(settings, &client, &host).await?;
    save_login(&login, &login_file, context)?;
    machine.report(settings, &server)
}

impl Machine<'_> {
    /// Settles the settings, and finds all that stands in their way.
    async fn plan(&self, args: &UpArgs) -> anyhow::Result<Record> {
        let saved: Option<Record> = files::read_json(&self.layout.record())?;
        for folder in [self.layout.coold(), self.layout.processes()] {
            ensure!(
                saved.is_some() || !is_occupied(&folder),
                "{} is not from `coolmesh up`. If this machine is a server of another cluster, \
                 run `coold leave` first; otherwise choose another --data-dir",
                folder.display()
            );
        }
        let joined = self.coold.enrolment()?.is_some();
        let before = saved.as_ref().map(|saved| &saved.settings);
        let settings = args.settings(before, address::own_address(), preflight::is_free)?;
        if let Some(before) = before.filter(|_| joined) {
            settings.check_unchanged(before)?;
        }

        if let Some(problem) = preflight::other_coold().filter(|_| !joined) {
            bail!("{problem}");
        }
        let mut problems = preflight::missing_programs();
        problems.extend(self.taken_ports(&settings, before, joined).await?);
        match problems.as_slice() {
            [] => {}
            [only] => bail!("{only}"),
            _ => bail!("this machine is not ready:\n- {}", problems.join("\n- ")),
        }
        if before.is_none() && !args.chooses_ingress_port() && settings.ingress_port != HTTP_PORT {
            self.console
                .note(&format!("port 80 is taken, so apps are served on port {}", settings.ingress_port));
        }
        Ok(match saved {
            Some(saved) => Record { settings, ..saved },
            None => {
                Record { settings, adopted_control: is_occupied(&self.layout.control()), logins: Vec::new() }
            }
        })
    }

    /// Leaves out the ports that our own processes hold.
    async fn taken_ports(
        &self,
        now: &Settings,
        before: Option<&Settings>,
        joined: bool,
    ) -> anyhow::Result<Vec<String>> {
        let flux = self.flux.pid()?.and(before);
        let control = self.control.pid()?.and(before);
        let movable = |flag| Some(flag).filter(|_| !joined);
        let mut problems = Vec::new();
        if control.is_none_or(|held| held.listen.port() != now.listen.port()) {
            problems.extend(preflight::tcp(now.listen, "the API", Some("--listen")));
        }
        if control.is_none_or(|held| held.enrolment_port != now.enrolment_port) {
            let address = now.for_hosts(now.enrolment_port);
            problems.extend(preflight::tcp(address, "enrolment", movable("--enrolment-port")));
        }
        if flux.is_none_or(|held| held.flux_port != now.flux_port) {
            problems.extend(preflight::tcp(now.for_hosts(now.flux_port), "Flux", movable("--flux-port")));
        }
        if flux.is_none_or(|held| held.flux_socket != now.flux_socket) {
            problems.extend(preflight::socket(&now.flux_socket, movable("--flux-socket")).await);
        }
        // Ingress and WireGuard outlive coold, so once it has joined only coold can tell who holds them.
        if !joined {
            let ingress = (Ipv4Addr::UNSPECIFIED, now.ingress_port).into();
            problems.extend(preflight::tcp(ingress, "ingress", Some("--ingress-port")));
            let secure = (Ipv4Addr::UNSPECIFIED, now.ingress_tls_port).into();
            problems.extend(preflight::tcp(secure, "HTTPS ingress", Some("--ingress-tls-port")));
            problems.extend(preflight::udp(now.mesh_port, "the mesh", Some("--mesh-port")));
            problems.extend(preflight::udp(now.wireguard_port, "WireGuard", Some("--wireguard-port")));
        }
        Ok(problems)
    }

    async fn start_flux(&self, settings: &Settings, made: &Initialised) -> anyhow::Result<()> {
        let args = vec![
            format!("--grpc-bind={}", settings.for_hosts(settings.flux_port)),
            "--allow-public-bind=1".into(),
            format!("--tls-cert-path={}", made.flux_certificate.display()),
            format!("--tls-key-path={}", made.flux_key.display()),
            format!("--jwt-public-key-path={}", made.flux_jwt_key.display()),
            format!("--revocation-path={}", made.flux_revocations.display()),
            format!("--unix-socket-path={}", settings.flux_socket.display()),
        ];
        let launch = Launch::new(programs::sibling("flux")?, args);
        self.start(&self.flux, launch, async || preflight::is_live(&settings.flux_socket).await).await
    }

    async fn start_control(&self, settings: &Settings, client: &Client) -> anyhow::Result<()> {
        let args = vec![
            "serve".into(),
            format!("--data-dir={}", self.layout.control().display()),
            format!("--listen={}", settings.listen),
            format!("--enrolment-listen={}", settings.for_hosts(settings.enrolment_port)),
            format!("--advertise={}", settings.advertise),
            format!("--flux-socket={}", settings.flux_socket.display()),
            format!("--flux-port={}", settings.flux_port),
        ];
        // A refusal is an answer too: the next call reports it.
        let answers = async || !client.get::<Team>("/team").await.is_err_and(|error| error.is_transient());
        self.start(&self.control, Launch::new(std::env::current_exe()?, args), answers).await
    }

    async fn start(
        &self,
        daemon: &Daemon,
        launch: Launch,
        ready: impl AsyncFn() -> bool,
    ) -> anyhow::Result<()> {
        let how = if daemon.ensure(launch, ready).await? { "Started" } else { "Already running:" };
        self.console.done(&format!("{how} {}", daemon.title));
        Ok(())
    }

    async fn join(&self, settings: &Settings, client: &Client) -> anyhow::Result<HostId> {
        if let Some(enrolment) = self.coold.enrolment()? {
            return Ok(enrolment.host_id);
        }
        let added: ServerAdded = client.post("/servers", &NewServer::default()).await?;
        match self.coold.join(&added.join_token, settings).await {
            Ok(enrolment) => {
                self.console.done(&format!("Joined this machine as the server {}", enrolment.name));
                Ok(enrolment.host_id)
            }
            Err(error) => {
                // The next run adds its own. The failure to report is the join's.
                let _ = client.delete(&format!("/servers/{}", added.uuid)).await;
                bail!("{error:#}{}", daemon::log_end(&self.control.log))
            }
        }
    }

    async fn wait_until_usable(
        &self,
        settings: &Settings,
        client: &Client,
        host: &HostId,
    ) -> anyhow::Result<Server> {
        let mut state = "unknown";
        let usable = async {
            loop {
                let servers: Vec<Server> = match client.get("/servers").await {
                    Err(error) if error.is_transient() => {
                        return Err(self.control.failure("stopped answering"));
                    }
                    servers => servers?,
                };
                let server = servers.into_iter().find(|server| server.uuid == *host).with_context(|| {
                    let coold = shell_word(&self.layout.coold().to_string_lossy());
                    format!("this machine's server was removed: run `coold --data-dir {coold} leave`, then this again")
                })?;
                if server.settings.is_usable {
                    self.console.done(&format!("The server {} is ready for apps", server.name));
                    return Ok(server);
                }
                state = servers::state(&server).1;
                sleep(daemon::POLL * 2).await;
            }
        };
        let Ok(server) = timeout(USABLE_TIMEOUT, usable).await else {
            let hint = if address::is_own(settings.advertise) {
                String::new()
            } else {
                format!(
                    "\ncoold dials Flux at {}, which is not an address of this machine.",
                    settings.advertise
                )
            };
            let (seconds, log) = (USABLE_TIMEOUT.as_secs(), daemon::log_end(&self.coold.log()));
            bail!("this machine's server is not ready after {seconds} s: {state}{hint}{log}")
        };
        server
    }

    fn report(&self, settings: &Settings, server: &Server) -> anyhow::Result<()> {
        if let Some(problem) = &server.configuration_error {
            self.console.note(&format!("the server's firewall or ingress is not configured: {problem}"));
        }
        let (api, token_file) = (settings.api_url(), self.layout.token_file());
        let result = json!({
            "api": api,
            "token_file": token_file,
            "ingress_port": settings.ingress_port,
            "ingress_tls_port": settings.ingress_tls_port,
            "advertise": settings.advertise,
            "flux_socket": settings.flux_socket,
            "data_dir": self.layout.root,
            "server_uuid": server.uuid,
            "pids": {"control": self.control.pid()?, "flux": self.flux.pid()?},
        });
        let log_in =
            format!("sudo cat {} | coolmesh login --url {api}", shell_word(&token_file.to_string_lossy()));
        let hosts = if settings.advertise.is_loopback() {
            "none can join: this machine advertises loopback"
        } else {
            "coolmesh servers add"
        };
        self.console.result(&result, |palette| {
            let fields = palette.fields([
                ("API", Cell::new(Tone::Strong, &api)),
                (
                    "Ingress",
                    Cell::plain(format!(
                        "port {}, and {} for HTTPS",
                        settings.ingress_port, settings.ingress_tls_port
                    )),
                ),
                ("Dashboard", Cell::plain("sudo coolmesh dashboard prints a link that signs you in")),
                ("Log in", Cell::plain(log_in)),
                (
                    "Deploy",
                    Cell::plain("coolmesh deploy --name web --image REF --port 80 --domain web.localhost"),
                ),
                ("More servers", Cell::plain(hosts)),
                ("Data and logs", Cell::plain(self.layout.root.display())),
            ]);
            format!("\n{} Root is logged in.\n\n{fields}", palette.paint(Tone::Good, "coolmesh is up."))
        });
        Ok(())
    }
}

/// Where a login to another cluster waits until `down`.
pub fn displaced_login(login_file: &Path) -> PathBuf {
    login_file.with_file_name("login.before-up.json")
}

fn save_login(login: &Login, file: &Path, context: &Context) -> anyhow::Result<()> {
    let saved = files::read_json::<Login>(file).ok().flatten();
    if let Some(other) = saved.filter(|saved| saved.local.is_none() && saved.token != login.token) {
        files::write_json(&displaced_login(file), &other)?;
        context.console.note(&format!("the saved login to {} is set aside until `coolmesh down`", other.url));
    }
    if context.url.is_some() || context.token.is_some() {
        context.console.note("COOLMESH_URL or COOLMESH_TOKEN is set, and is used before the saved login");
    }
    files::write_json(file, login)
}
