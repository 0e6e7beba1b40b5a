//! coold's primitives against real Podman, with no control plane to interfere.

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{Options, Service, Signal, WEB_IMAGE, http::Request};
use coolmesh_schema::{facts::ContainerState, primitives::*};
use serde_json::{Value, json};

use crate::{
    agent::Agent,
    scene::{Scene, eventually, in_lab},
};

const HOST: &str = "host1";

fn one_host(test: impl FnOnce(&Scene, &Agent) -> Result<()>) -> Result<()> {
    in_lab(&Options { hosts: 1, ..Options::default() }, |scene| {
        scene.stop(Service::ControlPlane, Signal::SIGTERM)?;
        let host = scene.agent(HOST)?;
        host.call::<ImagesPull>(json!({"reference": WEB_IMAGE}))?;
        test(scene, &host)
    })
}

fn web(name: &str) -> Value {
    json!({"name": name, "image": WEB_IMAGE, "networks": ["coolify-shop-mesh"],
        "health_check": {"port": 80, "path": "/", "interval_ms": 200}})
}

/// Starts a container as an endpoint of the service `web`, and gives its address once DNS does.
fn serve(host: &Agent, name: &str) -> Result<String> {
    host.call::<ContainersCreate>(web(name))?;
    host.call::<ContainersStart>(json!({"id": name}))?;
    let endpoint = json!({"id": name, "service": "web", "namespace": "shop", "port": 80, "container": name});
    host.call::<ServicesRegister>(json!({"endpoints": [endpoint]}))?;
    let address = lookup(host, name)?.pop().context("it has no name")?;
    eventually("the endpoint to be healthy", || {
        ensure!(lookup(host, "web")?.contains(&address));
        Ok(address.clone())
    })
}

fn lookup(host: &Agent, name: &str) -> Result<Vec<String>> {
    Ok(host.call::<DnsLookup>(json!({"name": format!("{name}.shop.coolify.internal")}))?.records)
}

fn await_web(host: &Agent, expected: &[&str]) -> Result<()> {
    eventually(&format!("web to be {expected:?}"), || {
        let found = lookup(host, "web")?;
        ensure!(found == expected, "it is {found:?}");
        Ok(())
    })
}

#[test]
fn images_and_containers_go_through_their_lives_and_each_step_may_be_repeated() -> Result<()> {
    one_host(|scene, host| {
        let digest = host.call::<ImagesPull>(json!({"reference": WEB_IMAGE}))?.digest;
        let pinned = WEB_IMAGE.replace("web:1", &format!("web@{digest}"));
        assert!(host.call::<ImagesList>(json!({}))?.iter().any(|image| image.repo_digests.contains(&pinned)));
        host.refuses::<ImagesPull>(json!({"reference": "localhost/absent"}), "not found on this host")?;
        host.refuses::<ContainersCreate>(json!({"name": "a", "image": "absent"}), "pull it first")?;

        let script = "echo 'one $word'; echo two >&2; exec sleep 600";
        let request =
            json!({"name": "a", "image": pinned, "command": ["sh", "-c", script], "labels": {"k": "v"}});
        let id = host.call::<ContainersCreate>(request.clone())?.id;
        assert_eq!(host.call::<ContainersCreate>(request)?.id, id);
        host.refuses::<ContainersCreate>(web("a"), "already exists")?;
        let state = || -> Result<_> {
            Ok(host.call::<ContainersList>(json!({}))?.into_iter().find(|it| it.id == id).map(|it| it.state))
        };
        assert_eq!(state()?, Some(ContainerState::Created));

        for name in [&*id, "a"] {
            host.call::<ContainersStart>(json!({"id": name}))?;
        }
        assert_eq!(host.call::<ContainersInspect>(json!({"id": "a"}))?["State"]["Running"], true);
        eventually("the container's output", || {
            let errors = host.call::<ContainersLogs>(json!({"id": "a", "stdout": false, "stderr": true}))?;
            ensure!(errors.output == "two\n", "{errors:?}");
            Ok(())
        })?;
        assert_eq!(host.call::<ContainersLogs>(json!({"id": "a"}))?.output, "one $word\n");
        host.refuses::<ContainersDelete>(json!({"id": "a"}), "is running")?;
        host.refuses::<ContainersStop>(json!({"id": &id[..2]}), "not found")?;
        host.refuses::<ImagesDelete>(json!({"reference": WEB_IMAGE}), "in use")?;

        for _twice in 0..2 {
            host.call::<ContainersStop>(json!({"id": "a"}))?;
        }
        assert_eq!(state()?, Some(ContainerState::Exited));
        host.call::<ContainersDelete>(json!({"id": "a"}))?;
        host.refuses::<ContainersDelete>(json!({"id": "a"}), "not found")?;

        // What the host's owner runs is not coold's to see or touch.
        scene.run(HOST, &["podman", "create", "--name", "theirs", WEB_IMAGE])?;
        host.refuses::<ContainersDelete>(json!({"id": "theirs", "force": true}), "not found")?;
        assert!(host.call::<ContainersList>(json!({}))?.iter().all(|it| it.name.as_str() != "theirs"));
        scene.run(HOST, &["podman", "rm", "theirs"])?;

        host.call::<ImagesDelete>(json!({"reference": WEB_IMAGE}))?;
        assert!(
            host.call::<ImagesList>(json!({}))?.iter().all(|image| !image.repo_digests.contains(&pinned))
        );
        Ok(())
    })
}

#[test]
fn an_image_built_on_the_host_has_a_digest_that_holds_elsewhere_and_leaves_no_volume() -> Result<()> {
    one_host(|scene, host| {
        let pushed = WEB_IMAGE.replace("web:1", "built:1");
        let digest =
            |reference: &str| host.call::<ImagesPull>(json!({"reference": reference})).map(|it| it.digest);
        let build = "echo new >/var/tmp/file; tar -c /var/tmp/file | podman import -c 'VOLUME /data' -";
        scene.shell(HOST, &format!("{build} localhost/built; podman push localhost/built {pushed}"))?;
        let (local, remote) = (digest("localhost/built")?, digest(&pushed)?);

        // What another host would have, by either way.
        let id = local.trim_start_matches("sha256:");
        scene.shell(
            HOST,
            &format!("podman save -o /var/tmp/saved localhost/built; podman rmi --force {id}"),
        )?;
        assert_eq!(digest(&pushed.replace("built:1", &format!("built@{remote}")))?, remote);
        scene.shell(HOST, &format!("podman rmi --force {id}; podman load -i /var/tmp/saved"))?;
        assert_eq!(digest("localhost/built")?, local);

        let image = format!("localhost/built@{local}");
        host.call::<ContainersCreate>(json!({"name": "a", "image": image, "command": ["busybox"]}))?;
        let volumes =
            || scene.run(HOST, &["podman", "volume", "ls", "--quiet"]).map(|list| list.lines().count());
        assert_eq!(volumes()?, 1);
        host.call::<ContainersDelete>(json!({"id": "a"}))?;
        assert_eq!(volumes()?, 0);
        Ok(())
    })
}

#[test]
fn an_endpoint_follows_its_container_whoever_changes_it() -> Result<()> {
    one_host(|scene, host| {
        let address = serve(host, "a")?;
        scene.run(HOST, &["podman", "exec", "a", "mv", "/www/index.html", "/tmp"])?;
        await_web(host, &[])?;
        scene.run(HOST, &["podman", "exec", "a", "mv", "/tmp/index.html", "/www"])?;
        await_web(host, &[&address])?;

        scene.run(HOST, &["podman", "kill", "a"])?;
        await_web(host, &[])?;
        host.call::<ContainersStart>(json!({"id": "a"}))?;
        await_web(host, &[&address])?;

        scene.run(HOST, &["coold", "stop"])?;
        scene.run(HOST, &["coold", "start"])?;
        let at_once =
            scene.run(HOST, &["coold", "sql", "--json", "SELECT address FROM endpoints WHERE healthy"])?;
        assert_eq!(serde_json::from_str::<Value>(&at_once)?, json!([{"address": address}]));

        // The service that coold started dies too, and coold must see to that.
        let service = scene.shell(HOST, "jq .pid /var/lib/coolmesh/coold/runtime/podman.process")?;
        scene.run(HOST, &["kill", "-KILL", service.trim()])?;
        scene.run(HOST, &["podman", "rm", "--force", "a"])?;
        eventually("the endpoint to go", || {
            ensure!(host.call::<ServicesEndpoints>(json!({}))?.is_empty());
            Ok(())
        })?;
        assert_ne!(serve(host, "a")?, address, "a freed address rests");
        Ok(())
    })
}

#[test]
fn a_rule_opens_one_way_to_one_port_until_it_is_revoked() -> Result<()> {
    one_host(|scene, host| {
        let rule = json!({"id": "r", "namespace": "shop", "src": "a", "dst": "service:web"});
        host.call::<FirewallAllow>(rule)?;
        let addresses = [serve(host, "a")?.parse()?, serve(host, "b")?.parse()?];
        let [a, b] = &scene.containers()?[..] else { anyhow::bail!("there should be two containers") };
        host.call::<MeshWait>(json!({"positions": []}))?;
        assert_eq!(scene.fetch(a, addresses[1])?.hostname, b.hostname);
        assert!(scene.is_dropped(b, addresses[0])?);

        host.call::<ServicesUnregister>(json!({"ids": ["b"], "drain": true}))?;
        host.call::<MeshWait>(json!({"positions": []}))?;
        assert_eq!(lookup(host, "web")?, [addresses[0].to_string()]);
        assert_eq!(
            scene.fetch(a, addresses[1])?.hostname,
            b.hostname,
            "a draining endpoint is still reached"
        );

        assert_eq!(host.call::<FirewallList>(json!({"namespace": "shop"}))?.len(), 1);
        host.call::<FirewallRevoke>(json!({"id": "r"}))?;
        host.refuses::<FirewallRevoke>(json!({"id": "r"}), "firewall rule not found: r")?;
        assert!(scene.is_dropped(a, addresses[1])?);

        scene.run(HOST, &["nft", "delete table inet coold"])?;
        eventually("the table to come back", || scene.run(HOST, &["nft", "list table inet coold"]))?;
        assert!(scene.is_dropped(a, addresses[1])?);
        Ok(())
    })
}

#[test]
fn a_configuration_that_caddy_rejects_leaves_the_old_one_serving() -> Result<()> {
    one_host(|scene, host| {
        let apply = |handler: Value| {
            let server = json!({"listen": [":80"], "routes": [{"handle": [handler]}]});
            json!({"format": "json", "config": json!({"apps": {"http": {"servers": {"s": server}}}}).to_string()})
        };
        let ingress = scene.manifest.host(HOST)?.ingress.context("it has no ingress")?;
        let page = || Ok::<_, anyhow::Error>(Request::get("any.test", "/").send(ingress)?.checked()?.body);
        let good = apply(json!({"handler": "static_response", "body": "good"}));

        host.call::<IngressApply>(good.clone())?;
        host.refuses::<IngressApply>(apply(json!({"handler": "nonsense"})), "nonsense")?;
        assert_eq!(page()?, "good");
        scene.off(HOST)?;
        scene.boot(HOST)?;
        assert_eq!(eventually("the ingress to return", page)?, "good");

        eventually("the ingress to stop", || host.call::<IngressStop>(json!({})))?;
        assert!(page().is_err() && host.call::<ContainersList>(json!({}))?.is_empty());
        host.call::<IngressApply>(good)?;
        assert_eq!(page()?, "good");
        Ok(())
    })
}
