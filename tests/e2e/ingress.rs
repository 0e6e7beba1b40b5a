//! `ingress.apply` and `ingress.stop` in both forms, against real Caddy.

use std::net::TcpListener;

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{
    Options, Service, Signal, WEB_IMAGE, WEB_PAGE,
    http::{Reply, Request},
};
use coolmesh_schema::failure::FailureKind::Invalid;
use serde_json::{Value, json};

use crate::{
    agent::Agent,
    scene::{Scene, eventually, in_lab},
    user::INGRESS,
};

const HOST: &str = "host1";
const MAIN: &str = ":80 {\n\trespond 404\n}\n\nimport apps/*.caddy\n";
const PROXY: &str = "reverse_proxy web.shop.coolify.internal:80";

#[test]
fn the_ingress_serves_what_caddy_last_accepted() -> Result<()> {
    in_lab(&Options { hosts: 1, ..Options::default() }, |scene| {
        scene.stop(Service::ControlPlane, Signal::SIGTERM)?;
        let host = Host { scene, agent: scene.agent(HOST)? };
        host.run_app()?;
        host.stopping_removes_it()?;
        host.a_first_apply_that_fails_leaves_nothing()?;
        host.a_caddyfile_reaches_an_app_with_no_rule()?;
        host.the_same_configuration_reloads_nothing()?;
        host.a_rejected_configuration_leaves_the_old_one()?;
        host.the_admin_endpoint_cannot_be_moved()?;
        host.the_apps_are_the_full_set_however_they_were_saved()?;
        host.it_comes_back_after_a_power_cut()?;
        host.a_saved_configuration_that_cannot_run_is_replaced()?;
        host.it_goes_on_serving_if_port_443_is_taken()?;
        host.json_reaches_an_app_only_by_a_rule()?;
        host.stopping_removes_it()
    })
}

fn apply(config: &str, apps: &[Value]) -> Value {
    json!({"type": "ingress.apply", "config": config, "apps": apps})
}

/// The site `<name>.test`.
fn app(name: &str, directive: &str) -> Value {
    json!({"name": name, "config": format!("http://{name}.test {{\n\t{directive}\n}}\n")})
}

fn apply_json(handler: Value) -> Value {
    let server = json!({"listen": [":80"], "routes": [{"handle": [handler]}]});
    let config = json!({"apps": {"http": {"servers": {"s": server}}}});
    json!({"type": "ingress.apply", "format": "json", "config": config.to_string()})
}

struct Host<'a> {
    scene: &'a Scene,
    agent: Agent,
}

impl Host<'_> {
    const FOLDER: &'static str = "/var/lib/coolmesh/coold/runtime/ingress/config";

    fn run_app(&self) -> Result<()> {
        self.agent.ok(json!({"type": "images.pull", "reference": WEB_IMAGE}))?;
        self.agent.ok(json!({"type": "containers.create", "name": "web", "image": WEB_IMAGE,
            "networks": ["coolify-shop-mesh"], "restart_policy": "unless-stopped"}))?;
        self.agent.ok(json!({"type": "containers.start", "id": "web"})).map(drop)
    }

    fn visit(&self, domain: &str, path: &str) -> Result<Reply> {
        Request::get(domain, path).send(self.scene.manifest.host(HOST)?.ingress.context("it has no ingress")?)
    }

    fn await_page(&self) -> Result<()> {
        self.await_answer("shop.test", "/", 200, WEB_PAGE)
    }

    /// Caddy closes its old listeners a moment after it has said that a reload is done.
    fn await_answer(&self, domain: &str, path: &str, status: u16, body: &str) -> Result<()> {
        eventually(&format!("{domain}{path} to give {status} {body:?}"), || {
            let reply = self.visit(domain, path)?;
            ensure!(reply.status == status && reply.body == body, "{reply:?}");
            Ok(())
        })
    }

    fn files(&self) -> Result<String> {
        self.scene.shell(HOST, &format!("find {} -type f | sort | xargs -r md5sum", Self::FOLDER))
    }

    fn expect_absent(&self) -> Result<()> {
        assert!(!self.agent.ok(json!({"type": "containers.list"}))?.to_string().contains(INGRESS));
        assert_eq!(self.files()?, "");
        assert!(self.visit("shop.test", "/").is_err());
        Ok(())
    }

    fn stopping_removes_it(&self) -> Result<()> {
        self.agent.finds_bad(json!({"type": "ingress.stop", "kind": "nginx"}), "kind")?;
        self.visit("shop.test", "/")?;
        for verb in ["ingress.stop", "stop_caddy_ingress"] {
            self.agent.ok(json!({"type": verb}))?;
            self.expect_absent()?;
        }
        Ok(())
    }

    fn a_first_apply_that_fails_leaves_nothing(&self) -> Result<()> {
        let listen = || self.scene.in_network(HOST, || Ok(TcpListener::bind("0.0.0.0:80")?));
        let web_server = eventually("port 80 to be free", listen)?;
        let answer = self.agent.send(apply(MAIN, &[]))?;
        ensure!(answer.message().contains("cannot start Caddy ingress"), "{}", answer.body);
        drop(web_server);
        self.agent.rejects(
            apply(":80 {\n\tnonsense\n}", &[]),
            Invalid,
            "cannot validate Caddyfile: Caddyfile:2",
        )?;
        self.agent.finds_bad(apply(MAIN, &[app("../x", "")]), "apps[0].name")?;
        self.expect_absent()
    }

    fn a_caddyfile_reaches_an_app_with_no_rule(&self) -> Result<()> {
        self.agent.ok(apply(MAIN, &[app("shop", PROXY), app("blog", "respond blog")]))?;
        self.await_answer("blog.test", "/", 200, "blog")?;
        self.await_answer("other.test", "/", 404, "")?;
        self.await_page()
    }

    fn the_same_configuration_reloads_nothing(&self) -> Result<()> {
        let counts = || {
            let log =
                self.agent.ok(json!({"type": "containers.logs", "id": INGRESS, "stderr": true}))?.to_string();
            anyhow::Ok(
                ["config is unchanged", "admin endpoint started"].map(|words| log.matches(words).count()),
            )
        };
        let [passes, loads] = counts()?;
        let old_spelling = |app: Value| json!({"name": app["name"], "caddyfile": app["config"]});
        let apps = [app("blog", "respond blog"), app("shop", PROXY)].map(old_spelling);
        self.agent.ok(json!({"type": "apply_caddy_ingress", "caddyfile": MAIN, "apps": apps}))?;
        let after = eventually("Caddy to pass it over", || {
            Some(counts()?).filter(|it| it[0] > passes).context("no")
        })?;
        assert_eq!(after[1], loads);
        Ok(())
    }

    fn a_rejected_configuration_leaves_the_old_one(&self) -> Result<()> {
        let files = self.files()?;
        for (command, cause) in [
            (apply(MAIN, &[app("new", "nonsense")]), "cannot validate Caddyfile: apps/new.caddy:2"),
            (apply("https://new.test {\n\ttls /absent.crt /absent.key\n}\n", &[]), "absent.crt"),
            (apply_json(json!({"handler": "nonsense"})), "cannot reload Caddy ingress"),
            // Caddy has opened port 80 by the time that this fails.
            (apply(":80 {\n\tbind 0.0.0.0 192.0.2.99\n\trespond rejected\n}\n", &[]), "192.0.2.99"),
        ] {
            self.agent.rejects(command, Invalid, cause)?;
            // A listener that was left open would take only a share of the requests.
            for _ in 0..16 {
                assert_eq!(self.visit("shop.test", "/")?.body, WEB_PAGE, "after {cause}");
            }
            assert_eq!(self.files()?, files, "after {cause}");
        }
        Ok(())
    }

    fn it_goes_on_serving_if_port_443_is_taken(&self) -> Result<()> {
        let _theirs = self.scene.in_network(HOST, || Ok(std::net::TcpListener::bind("0.0.0.0:443")?))?;
        let mut command = apply(MAIN, &[app("shop", "respond kept")]);
        command["tls"] = true.into();
        self.agent.rejects(
            command,
            coolmesh_schema::failure::FailureKind::Conflict,
            "0.0.0.0:443: it is in use",
        )?;
        self.await_answer("shop.test", "/", 200, "kept")
    }

    fn the_admin_endpoint_cannot_be_moved(&self) -> Result<()> {
        for admin in [":80", "off"] {
            let apps = [app("blog", &format!("respond {admin}"))];
            self.agent.ok(apply(&format!("{{\n\tadmin {admin}\n}}\n{MAIN}"), &apps))?;
            // The configuration before this one gives 404 too, so it has to be gone first.
            self.await_answer("blog.test", "/", 200, admin)?;
            self.await_answer("localhost", "/config/", 404, "")?;
        }
        Ok(())
    }

    fn the_apps_are_the_full_set_however_they_were_saved(&self) -> Result<()> {
        let from_windows =
            json!({"name": "shop", "config": format!("\u{feff}http://shop.test {{\r\n\t{PROXY}\r\n}}")});
        self.agent
            .ok(apply(&format!("\u{feff}{MAIN}"), &[from_windows, json!({"name": "empty", "config": ""})]))?;
        self.await_answer("blog.test", "/", 404, "")?;
        self.await_page()
    }

    fn it_comes_back_after_a_power_cut(&self) -> Result<()> {
        self.scene.off(HOST)?;
        self.scene.boot(HOST)?;
        self.await_page()?;
        eventually("the host to connect", || self.agent.ok(json!({"type": "containers.list"})).map(drop))
    }

    fn a_saved_configuration_that_cannot_run_is_replaced(&self) -> Result<()> {
        self.agent.ok(json!({"type": "containers.stop", "id": INGRESS}))?;
        self.scene.shell(HOST, &format!("echo damaged >{}/caddy.json", Self::FOLDER))?;
        self.agent.ok(apply(MAIN, &[app("shop", PROXY)]))?;
        self.await_page()
    }

    fn json_reaches_an_app_only_by_a_rule(&self) -> Result<()> {
        let address = self.scene.run(HOST, &["podman", "exec", "web", "hostname", "-i"])?;
        let upstreams = json!([{"dial": format!("{}:80", address.trim())}]);
        let transport = json!({"protocol": "http", "dial_timeout": "500ms"});
        self.agent.ok(apply_json(
            json!({"handler": "reverse_proxy", "upstreams": upstreams, "transport": transport}),
        ))?;
        eventually("the app to be out of reach", || {
            let status = self.visit("shop.test", "/")?.status;
            ensure!([502, 504].contains(&status), "it answers {status}");
            Ok(())
        })?;
        self.agent.ok(json!({"type": "firewall.allow", "id": "in", "namespace": "shop", "src": INGRESS,
            "dst": "web", "port": 80}))?;
        self.await_page()
    }
}
