//! Users' URLs and a private address: given outright, behind a name, and behind a redirect.

use std::fs;

use anyhow::Result;
use coolmesh_lab::{CONTROL, NET, Run, WEB_IMAGE};
use serde_json::json;

use super::{folder, hosts, text, until, words};
use crate::scene::{Scene, eventually, in_lab};

/// All are the lab's router. The first two lead to its registry, and the last redirects to the first.
const WAYS: [&str; 3] = ["10.9.9.1:5002", "inner.test:5002", "198.51.100.1:5003"];
const BARRED: &str = "10.9.9.1 is not a public address";
const CADDYFILE: &str = "{\n admin off\n}
    http://:5002 {\n bind 10.9.9.1\n log {\n output file /var/lib/inner.log\n }\n reverse_proxy 198.51.100.1:5000\n}
    http://:5003 {\n bind 198.51.100.1\n redir http://10.9.9.1:5002{uri} 307\n}\n";

fn lay_out(scene: &Scene) -> Result<()> {
    scene.shell(NET, "ip address add 10.9.9.1/32 dev lo")?;
    fs::write(scene.path(NET, "/var/lib/Caddyfile")?, CADDYFILE)?;
    scene.start_daemon(NET, "inner", &words("caddy run --adapter caddyfile --config /var/lib/Caddyfile"))?;
    let plain = WAYS.map(|way| format!("\n[[registry]]\nlocation = \"{way}\"\ninsecure = true\n")).concat();
    scene.on("host1", "tee")?.args(["-a", "/etc/containers/registries.conf"]).feed(&plain)?;
    for node in [CONTROL, "host1"] {
        scene
            .shell(node, "echo '10.9.9.1 inner.test' >>/etc/hosts; ip route add 10.9.9.1 via 198.51.100.1")?;
        for way in WAYS {
            eventually(way, || {
                scene.shell(node, &format!("curl -sSfL --max-time 5 http://{way}/v2/before")).or_else(
                    |error| error.root_cause().to_string().contains("404").then(String::new).ok_or(error),
                )
            })?;
        }
    }
    Ok(())
}

#[test]
fn no_url_reaches_a_private_address_until_an_administrator_allows_it() -> Result<()> {
    in_lab(&hosts(1), |scene| {
        lay_out(scene)?;
        let reached = || {
            let log = fs::read_to_string(scene.path(NET, "/var/lib/inner.log")?)?;
            anyhow::Ok(String::from_iter(log.lines().filter(|line| !line.contains("/before"))))
        };
        let channel = |url: &str| {
            scene.manifest.api("/channels", Some(&json!({"name": url, "kind": "webhook", "url": url})))
        };
        for host in [WAYS[0], "127.0.0.1:8000", "0x7f.1", "[::ffff:10.9.9.1]", "169.254.0.1"] {
            let refusal = format!("{:#}", channel(&format!("http://{host}/")).expect_err(host));
            assert!(refusal.contains("is not a public address"), "{refusal}");
        }
        for (host, cause) in [
            (WAYS[1], BARRED),
            ("localhost:8000", "is not a public"),
            (WAYS[2], "redirects are not followed"),
        ] {
            let url = format!("http://{host}/hook");
            channel(&url)?;
            scene.cli(&format!("channels test {url}"))?;
            until(cause, || {
                let all = scene.cli("channels")?;
                Ok(all
                    .as_array()
                    .into_iter()
                    .flatten()
                    .any(|it| it["name"] == url && text(&it["last_error"]).contains(cause)))
            })?;
        }

        let build = |dockerfile: String| {
            let project = folder(&[("Dockerfile", &dockerfile)])?;
            scene.try_cli(&format!("deploy '{}' --name built --port 80", project.path().display()))
        };
        let pull = |way: &str| format!("deploy --name pulled --port 80 --image {way}/web:1");
        let clone = |way: &str| format!("deploy --name cloned --port 80 --git http://{way}/shop.git");
        let step = format!("FROM {WEB_IMAGE}\nRUN wget -qO- http://{}/v2/?step\n", WAYS[0]);
        for way in WAYS {
            scene.refuses(&pull(way), BARRED)?;
            scene.refuses(&clone(way), "connect")?;
            assert!(build(format!("FROM {way}/web:1\n"))?.stderr.contains("connection refused"), "{way}");
        }
        assert!(build(step.clone())?.stderr.contains("Connection refused"));
        assert_eq!(reached()?, "");

        scene.cli("settings --allowed-networks 10.9.9.0/24")?;
        scene.cli(&pull(WAYS[2]))?;
        scene.refuses(&clone(WAYS[1]), "not found")?;
        build(step)?.checked()?;
        scene.cli(&format!("channels test http://{}/hook", WAYS[1]))?;
        until("each to arrive", || {
            reached()
                .map(|log| ["/manifests/", "/shop.git", "?step", "/hook"].iter().all(|it| log.contains(it)))
        })
    })
}
