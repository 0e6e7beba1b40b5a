//! Each kind of source and of build, and the limits that a builder keeps to.

use std::fs;

use anyhow::{Result, ensure};
use coolmesh_lab::{
    CONTROL, Call, NET, PRIVATE_IMAGE, REGISTRY_PASSWORD, REGISTRY_USER, Run, Service, Signal, WEB_IMAGE,
};
use coolmesh_schema::failure::FailureKind;
use serde_json::json;

use super::{
    folder,
    forge::{Forge, HTTPS, SSH, TOKEN},
    hosts, text, until, words,
};
use crate::scene::{Scene, eventually, in_lab};

const HOST: &str = "host1";

#[test]
fn every_source_is_built_and_no_secret_reaches_an_image_or_a_log() -> Result<()> {
    in_lab(&hosts(1), |scene| {
        a_folder_with_a_dockerfile(scene)?;
        a_static_site_and_a_users_commands(scene)?;
        a_private_repository(scene)?;
        scene.shell(
            HOST,
            "podman save -qm -o /run/all.tar $(podman images -q 'localhost/coolmesh-build/*')",
        )?;
        let found = scene.shell(HOST, "grep -aoF -e canary -e 'a $(id) 10' /run/all.tar | sort -u")?;
        assert_eq!(found, "a $(id) 10\n", "a build's argument and its secret's length, and no secret");
        assert!(!scene.log_tails(usize::MAX).contains("canary"));
        a_full_disk_keeps_only_what_releases_need(scene)
    })
}

fn a_full_disk_keeps_only_what_releases_need(scene: &Scene) -> Result<()> {
    let images = || scene.shell(HOST, "podman images --format '{{.Repository}}' | sort -u");
    let [own, private] = ["own", "private"].map(|app| scene.cli(&format!("apps delete {app}")));
    let (doomed, before) = (text(&own?["uuid"]).to_owned(), private.and_then(|_| images())?);
    assert!(before.contains(&doomed) && before.contains("private"), "{before}");
    scene.stop(Service::ControlPlane, Signal::SIGTERM)?;
    let serve =
        "coolmesh serve --listen 198.51.100.2:8000 --acme-directory https://127.0.0.1:9/ --disk-threshold 0";
    scene.start_daemon(CONTROL, "coolmesh", &words(serve))?;
    let caches = scene.path(HOST, "/var/lib/coolmesh/coold/runtime/builds/caches")?;
    let kept = before.lines().filter(|name| !name.contains(&doomed) && !name.contains("private"));
    until("two images and the cache to go", || {
        Ok(images()?.lines().eq(kept.clone()) && fs::read_dir(&caches)?.count() == 0)
    })?;
    scene.cli("rollback git")?;
    assert_eq!(scene.page("git.test", "/")?, "new");
    Ok(())
}

fn a_folder_with_a_dockerfile(scene: &Scene) -> Result<()> {
    let dockerfile = format!(
        "\u{feff}FROM {PRIVATE_IMAGE} AS wanted\r\nARG WORD\r\nCOPY . /www/\r\n\
         RUN --mount=type=secret,id=KEY cat /run/secrets/KEY && echo $WORD $(wc -c </run/secrets/KEY) >/www/index.html\r\n\
         FROM {WEB_IMAGE}\r\nRUN false\r\n"
    );
    let project = folder(&[
        ("Dockerfile", &dockerfile),
        (".dockerignore", "\u{feff}*.env\r\n"),
        ("a.env", "A=canary"),
        ("kept.txt", "kept"),
    ])?;
    let deploy = format!("deploy '{}' --name up --port 80 --domain up.test", project.path().display());
    let first = format!("{deploy} --target wanted --build-arg 'WORD=a $(id)' --build-secret KEY=canary-key");
    scene.refuses(&first, "198.51.100.1:5001")?;
    scene
        .coolmesh(&words(&format!("registries add 198.51.100.1:5001 -u {REGISTRY_USER}")))?
        .feed(REGISTRY_PASSWORD)?;
    let log = scene.succeeded(&scene.cli(&first)?)?;
    assert!(log.contains("<hidden>") && !log.contains("canary"), "{log}");
    assert_eq!([scene.page("up.test", "/")?, scene.page("up.test", "/kept.txt")?], ["a $(id) 10\n", "kept"]);
    assert!(scene.page("up.test", "/a.env").is_err());
    assert!(scene.succeeded(&scene.cli(&deploy)?)?.contains("Using cache"));
    scene.cli(&format!("deploy --name private --image {PRIVATE_IMAGE} --port 80")).map(drop)
}

fn a_static_site_and_a_users_commands(scene: &Scene) -> Result<()> {
    let project = folder(&[("public/index.html", "static")])?;
    let deploy = |name: &str, flags: &str| {
        format!("deploy '{}' --name {name} --domain {name}.test {flags}", project.path().display())
    };
    scene.cli(&deploy(
        "site",
        &format!("--publish-directory public --static-image {WEB_IMAGE} --static-root /www"),
    ))?;
    assert_eq!(scene.page("site.test", "/")?, "static");

    let commands = format!(
        "--port 3000 --base-image {WEB_IMAGE} --build-secret KEY=canary-key --install-command 'mkdir out'
         --build-command 'cat <<END | tr a-z A-Z >out/index.html\n$(cat public/*) ${{#KEY}}\nEND' --start-command 'cd out && exec httpd -f -p 0.0.0.0:$PORT'"
    );
    scene.cli(&deploy("own", &commands))?;
    assert_eq!(scene.page("own.test", "/")?, "STATIC 10\n");
    scene.refuses(&deploy("bare", "--port 80"), "Nixpacks").map(drop)
}

fn a_private_repository(scene: &Scene) -> Result<()> {
    let forge = Forge::start(scene)?;
    let dockerfile = format!("FROM {WEB_IMAGE}\nCOPY index.html /www/\n");
    let branch = "x$(id)";
    let old = forge.push("main", &[("web/ops/Dockerfile", &dockerfile), ("web/index.html", "old")])?;
    forge.push(&format!("'{branch}'"), &[("web/index.html", "new")])?;
    let deploy =
        "deploy --name git --port 80 --domain git.test --base-directory web --dockerfile ops/Dockerfile";
    let refusal = scene.refuses(
        &format!("{deploy} --git {}", HTTPS.replace("//", &format!("//{TOKEN}-wrong@"))),
        "Authentication failed",
    )?;
    assert!(!refusal.contains("canary"), "{refusal}");

    let key = scene.cli("keys add forge")?;
    let by_ssh = format!("{deploy} --git {SSH} --deploy-key forge --branch {branch}");
    scene.refuses(&by_ssh, "Permission denied")?;
    forge.allow(text(&key["public_key"]))?;
    scene.cli(&by_ssh)?;
    assert_eq!(scene.page("git.test", "/")?, "new");
    scene.cli(&format!("{by_ssh} --commit {}", &old[..8]))?;
    assert_eq!(scene.page("git.test", "/")?, "old");

    scene.shell(NET, "cd /var/lib/git; rm host-key*; ssh-keygen -q -t ed25519 -N '' -f host-key")?;
    scene.refuses(&by_ssh, "Host key verification failed").map(drop)
}

#[test]
fn a_build_keeps_to_its_limits_and_a_cancel_ends_it() -> Result<()> {
    in_lab(&hosts(1), |scene| {
        let build = |name: &str, step: &str, flags: &str| -> Result<_> {
            let project = folder(&[("Dockerfile", &format!("FROM {WEB_IMAGE}\n{step}\n"))])?;
            Ok((format!("deploy '{}' --name {name} --port 80 {flags}", project.path().display()), project))
        };
        let is_sleeping = |expected: &str| {
            eventually("the build's processes", || {
                let count = scene.shell(HOST, "pgrep -cxf 'sleep 987' || true")?;
                ensure!(count.trim() == expected, "there are {count}");
                Ok(())
            })
        };
        let greedy = build("greedy", "RUN tail /dev/zero", "--build-memory 32m")?;
        let said = scene.refuses(&greedy.0, "may use 32 MiB of memory")?;
        assert!(said.to_lowercase().contains("killed") || said.contains("137"), "{said}");
        scene.refuses(&build("slow", "RUN sleep 987", "--build-timeout 2")?.0, "did not finish in 2 s")?;
        scene.shell(
            HOST,
            &format!("podman pull -q {WEB_IMAGE}; podman save -qo /var/log/own.tar {WEB_IMAGE}"),
        )?;
        scene.refuses(&build("nosy", "FROM docker-archive:/var/log/own.tar", "")?.0, "rejected by policy")?;
        is_sleeping("0")?;

        let stuck = scene
            .cli(&build("stuck", "RUN echo live-$((6 * 7)); setsid sleep 987 & sleep 987", "--detach")?.0)?;
        is_sleeping("2")?;
        let quota = "RUN cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu*/cpu.cfs_quota_us || true";
        let waiting = scene.cli(&build("waiting", quota, "--detach --build-cpus 0.25")?.0)?;
        for (deployment, line) in [(&stuck, "live-42"), (&waiting, "Waiting for another build")] {
            eventually(line, || {
                let now =
                    scene.api(&format!("/deployments/{}", text(&deployment["deployment_uuid"])), None)?;
                ensure!(now["state"] == "building" && text(&now["logs"]).contains(line), "{now:#}");
                Ok(())
            })?;
        }
        assert_eq!(scene.cli("cancel stuck")?["status"], "cancelled-by-user");
        is_sleeping("0")?;
        let log = scene.succeeded(&waiting)?;
        assert!(log.contains("25000"), "{log}");
        assert_eq!(scene.containers()?.len(), 1);
        assert_eq!(
            fs::read_dir(scene.path(HOST, "/var/lib/coolmesh/coold/runtime/builds/work")?)?.count(),
            0
        );
        primitives_refuse_and_prune(scene)
    })
}

fn primitives_refuse_and_prune(scene: &Scene) -> Result<()> {
    let (flux, host) = (scene.flux()?, scene.manifest.host(HOST)?.id()?);
    let send = |command| flux.send(&Call::new(host, command));
    let build =
        |source| json!({"type": "builds.run", "image": "localhost/a:1", "cache": "a", "source": source});
    let digest = format!("sha256:{}", "0".repeat(64));
    send(build(json!("empty")))?.refused(FailureKind::Invalid, "streamed")?;
    send(json!({"type": "images.share", "reference": "localhost/none:1"}))?
        .refused(FailureKind::NotFound, "")?;
    for (command, field) in [
        (build(json!({"git": {"url": "ext::sh -c id"}})), "source.git.url"),
        (json!({"type": "builds.prune", "unused_seconds": -1}), "unused_seconds"),
        (
            json!({"type": "images.fetch", "host": host, "ticket": "t", "digest": digest, "image": WEB_IMAGE}),
            "image",
        ),
        (json!({"type": "ingress.files", "put": {"../config.toml": ""}}), "put"),
    ] {
        let answer = send(command)?;
        assert!(answer.status == 422 && answer.message().contains(&format!(": {field}")), "{}", answer.body);
    }
    for (seconds, count) in [(3600, 0), (0, 1)] {
        let pruned = send(json!({"type": "builds.prune", "unused_seconds": seconds}))?.data()?;
        assert_eq!(pruned["deleted"].as_array().map(Vec::len), Some(count));
    }
    Ok(())
}
