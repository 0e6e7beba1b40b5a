//! Two teams on one host, and a secret that must turn up nowhere.

use anyhow::{Context, Result};
use coolmesh_lab::{CONTROL, PRIVATE_IMAGE, REGISTRY_PASSWORD, REGISTRY_USER, Run, WEB_IMAGE};
use serde_json::json;

use super::{
    folder,
    forge::{Forge, HTTPS, TOKEN},
    hosts, text, until, words,
};
use crate::{
    scene::{Scene, in_lab},
    user::Container,
};

const HOST: &str = "host1";

fn log_in_to_the_registry(scene: &Scene) -> Result<()> {
    let add = format!("registries add 198.51.100.1:5001 -u {REGISTRY_USER}");
    scene.coolmesh(&words(&add))?.feed(REGISTRY_PASSWORD).map(drop)
}

/// The owner of a new team, which may use the first team's cluster and has the project `shop` there.
fn guest(scene: &Scene) -> Result<Scene> {
    let (team, home) = (scene.cli("teams create Guests --owner guest@example.test")?, tempfile::tempdir()?);
    scene.cli(&format!("clusters share default {}", team["id"]))?;
    let mut accept = scene.coolmesh(&["accept"])?;
    accept
        .env("XDG_CONFIG_HOME", home.path())
        .feed(&format!("{}\na guest's password\n", text(&team["invitation"]["secret"])))?;
    let login: serde_json::Value =
        serde_json::from_slice(&std::fs::read(home.path().join("coolmesh/login.json"))?)?;
    let guest = scene.with_token(text(&login["token"]));
    guest.cli("projects create shop").map(|_| guest)
}

fn replica(scene: &Scene, app: &str) -> Result<(Container, String)> {
    let app = scene.cli(&format!("apps show {app}"))?;
    let found = scene.containers()?.into_iter().find(|it| app["replica_status"][0]["container"] == it.name);
    Ok((
        found.context("it has no replica")?,
        format!("{}.{}.coolify.internal", text(&app["service"]), text(&app["namespace"])),
    ))
}

#[test]
fn two_teams_on_one_host_have_nothing_of_each_others() -> Result<()> {
    in_lab(&hosts(1), |owner| {
        let guest = &guest(owner)?;
        log_in_to_the_registry(owner)?;
        let deploy = |flags: &str| format!("deploy --environment shop/production --port 80 {flags}");
        let private =
            owner.cli(&format!("deploy --name web --port 80 --volume data:/data --image {PRIVATE_IMAGE}"))?;
        guest.cli(&deploy(&format!("--name web --volume data:/data --image {WEB_IMAGE}")))?;

        let replicas = [replica(owner, "web")?, replica(guest, "web")?];
        for [(own, own_name), (other, other_name)] in
            [[0, 1], [1, 0]].map(|order| order.map(|it| &replicas[it]))
        {
            for name in ["web", own_name] {
                assert_eq!(owner.resolve(own, name)?, [own.address()?].into());
            }
            assert_eq!(owner.fetch(own, own_name)?.hostname, own.hostname);
            for question in
                [other_name.clone(), format!("-type=srv {other_name}"), other.address()?.to_string()]
            {
                let said = owner.exec(own, &words(&format!("nslookup {question}")))?.stdout;
                assert!(said.contains("NXDOMAIN"), "{question}: {said}");
            }
            assert!(owner.is_dropped(own, other.address()?)?);
            assert_eq!(owner.exec(own, &["sh", "-c", "ls /data; touch /data/mine"])?.checked()?, "");
        }

        let by_digest = PRIVATE_IMAGE.rsplit_once(':').context("it has no tag")?.0.to_owned()
            + "@"
            + text(&private["digest"]);
        for image in [PRIVATE_IMAGE, &by_digest] {
            guest.refuses(&deploy(&format!("--name thief --image {image}")), "198.51.100.1:5001")?;
        }
        let project =
            folder(&[("Dockerfile", &format!("FROM {WEB_IMAGE}\nRUN echo built >/www/index.html\n"))])?;
        let build = format!("'{}' --name built", project.path().display());
        let built = owner.cli(&format!("deploy --port 80 {build}"))?;
        assert!(!guest.succeeded(&guest.cli(&deploy(&build))?)?.contains("Using cache"));
        assert!(owner.succeeded(&owner.cli(&format!("deploy {build}"))?)?.contains("Using cache"));

        let images = owner.shell(HOST, "podman images --format '{{.Repository}}:{{.Tag}}'")?;
        let theirs = images
            .lines()
            .find(|it| it.contains(text(&built["application_uuid"])))
            .context("it is not there")?;
        guest.refuses(&deploy(&format!("--name thief --image {theirs}")), "Only a cluster's owner")?;
        for (base, cause) in
            [(theirs, "registry localhost"), (PRIVATE_IMAGE, "unauthorized"), (&by_digest, "unauthorized")]
        {
            let project = folder(&[("Dockerfile", &format!("FROM {base}\n"))])?;
            guest.refuses(&deploy(&format!("'{}' --name thief", project.path().display())), cause)?;
        }
        // So it was the login that it lacked.
        log_in_to_the_registry(guest)?;
        guest.cli(&deploy(&format!("--name allowed --image {by_digest}")))?;
        a_terminal_ends_with_its_users_rights(owner, guest)
    })
}

fn a_terminal_ends_with_its_users_rights(owner: &Scene, guest: &Scene) -> Result<()> {
    let runs = |count: &str| {
        until("the command's state", || {
            Ok(owner.shell(HOST, "pgrep -cxf 'sleep 987' || true")?.trim() == count)
        })
    };
    std::thread::scope(|scope| {
        let terminal = scope.spawn(|| guest.refuses("exec web -- sleep 987", "Unauthenticated"));
        runs("1")?;
        owner.cli("users set guest@example.test --disabled true")?;
        terminal.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        runs("0")
    })
}

#[test]
fn a_secret_is_in_no_log_event_audit_row_error_process_list_replica_or_dump() -> Result<()> {
    in_lab(&hosts(1), |scene| {
        // It does not match itself.
        let pattern = format!("[c]anary|[{}]{}", &REGISTRY_PASSWORD[..1], &REGISTRY_PASSWORD[1..]);
        let dockerfile =
            format!("FROM {PRIVATE_IMAGE}\nRUN --mount=type=secret,id=KEY cat /run/secrets/KEY; sleep 1\n");
        Forge::start(scene)?.push("main", &[("Dockerfile", &dockerfile)])?;
        let watch = format!("while sleep 0.02; do pgrep -af '{pattern}'; done");
        for node in [CONTROL, HOST] {
            scene.start_daemon(node, "processes", &["sh", "-c", &watch])?;
        }
        log_in_to_the_registry(scene)?;
        // Through a pipe, since `Scene::api` would put it in curl's arguments.
        let post = |path: &str, body| scene.manifest.api(path, Some(&body));
        let hook = json!({"name": "ops", "kind": "slack", "url": "http://198.51.100.1:9/canary-hook"});
        post("/channels", hook)?;
        let app = json!({
            "name": "web", "git_repository": HTTPS, "git_token": TOKEN, "git_branch": "main", "ports_exposes": 80,
            "env": {"PASSWORD": "canary-env"}, "build_env": {"KEY": "canary-build"}, "instant_deploy": true,
            "post_deployment_command": "echo $PASSWORD",
        });
        let mut said = scene.succeeded(&post("/applications/apply", app)?)?;
        assert!(said.contains("<hidden>"), "{said}");
        assert!(scene.try_cli("exec web -- env")?.stdout.contains("canary-env"));
        said += &scene.refuses("deploy --name web --pre-deploy 'echo $PASSWORD; exit 1'", "<hidden>")?;
        scene.cli(&format!("deploy --name pulled --image {PRIVATE_IMAGE} --port 80"))?;
        until("the channel to fail", || Ok(scene.cli("channels")?[0]["last_error"].is_string()))?;

        for line in [
            "events web",
            "deployments web",
            "apps",
            "channels",
            "audit --export",
            "audit --installation --export",
        ] {
            said += &scene.try_cli(line)?.checked()?;
        }
        said += &scene.shell(CONTROL, "coolmesh backup /var/lib/dump >&2; zcat /var/lib/dump")?;
        said += &scene.log_tails(usize::MAX);
        assert!(said.contains("application.exec") && said.contains("value_sealed"));
        assert_eq!(
            said.lines().find(|line| line.contains("canary") || line.contains(REGISTRY_PASSWORD)),
            None
        );
        for node in [CONTROL, HOST] {
            let holding = |pattern: &str| {
                scene.shell(node, &format!("grep -rlaE -D skip '{pattern}' /var/lib/coolmesh || true"))
            };
            assert!(
                holding("io.coolmesh.app|pulled")?.contains(".db"),
                "the database was not searched on {node}"
            );
            assert_eq!(holding(&pattern)?, "");
        }
        scene.start_daemon(HOST, "careless", &["sh", "-c", "sleep 60; : canary"])?;
        until("the watch to see what is there", || Ok(scene.log_tails(5).contains("canary")))
    })
}
