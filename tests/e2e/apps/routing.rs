//! What a real Caddy does with domains, paths, WebSockets, gRPC and certificates.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{CADDY_IMAGE, Load, WEB_IMAGE, WEB_PAGE, http::Request};

use super::{folder, hosts, until};
use crate::scene::{PATIENCE, Scene, eventually, in_lab};

/// Agrees to any upgrade, and then sends back what it is sent.
const ECHO: &str = r#"while read -r line && [ ${#line} -gt 1 ]; do :; done
    printf "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"; exec cat"#;
/// Says how it was asked.
const MIRROR: &str = "{\nadmin off\nservers {\nprotocols h1 h2c\n}\n}\n:80 {\nrespond \"{http.request.proto} {uri} {header.X-Forwarded-Prefix}\"\n}\n";

#[test]
fn routes_and_certificates_come_and_go_and_no_other_request_or_websocket_is_dropped() -> Result<()> {
    in_lab(&hosts(1), |scene| {
        let ingress = scene.manifest.hosts[0].ingress.context("it has no ingress")?;
        scene.cli(&format!("deploy --name web --image {WEB_IMAGE} --port 80 --domain web.test"))?;
        scene.cli(&format!("deploy --name chat --image {WEB_IMAGE} --port 81 --domain chat.test -- nc -ll -p 81 -e sh -c '{ECHO}'"))?;
        let mut socket = BufReader::new(TcpStream::connect(ingress)?);
        socket.get_ref().set_read_timeout(Some(PATIENCE))?;
        let mut exchange = |sent: &str, end: &str| {
            let mut heard = String::new();
            socket.get_mut().write_all(sent.as_bytes())?;
            while !heard.ends_with(end) {
                ensure!(socket.read_line(&mut heard)? > 0, "the WebSocket closed after {heard:?}");
            }
            Ok(heard)
        };
        let upgrade =
            "GET / HTTP/1.1\r\nHost: chat.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
        assert!(exchange(upgrade, "\r\n\r\n")?.starts_with("HTTP/1.1 101"));
        let load = Load::http(ingress, "web.test", Duration::from_secs(30));

        let root = scene.start_authority(Duration::from_secs(30))?;
        scene.point("api.test", scene.manifest.hosts[0].address)?;
        let dockerfile = format!("FROM {CADDY_IMAGE}\nCOPY Caddyfile /\n");
        let project = folder(&[("Dockerfile", &dockerfile), ("Caddyfile", MIRROR)])?;
        let domains =
            "--domain https://api.test --domain web.test/v1/api --redirect old.test=https://api.test";
        scene.cli(&format!("deploy '{}' --name api --port 80 {domains}", project.path().display()))?;
        // A certificate lasts so briefly here that a busy machine may renew one late.
        let curl = |arguments: &str| {
            crate::scene::eventually("an answer by HTTPS", || scene.curl("host1", &root, arguments))
        };
        let serial = || curl("-o /dev/null -w %{certs} https://api.test/");
        let first = serial()?;

        assert_eq!(scene.page("WEB.test.", "/v1/api/a?b={env.HOME}")?, "HTTP/1.1 /a?b={env.HOME} /v1/api");
        assert_eq!(scene.page("web.test", "/")?, WEB_PAGE);
        for path in ["/v1/apiary", "/../api.test/", "/%2e%2e/api.test/@x"] {
            assert!(!Request::get("web.test", path).send(ingress)?.body.starts_with("HTTP/"), "{path}");
        }
        assert_eq!(curl("--location http://old.test/kept?x")?, "HTTP/1.1 /kept?x ");
        assert_eq!(
            curl("--http2 -H content-type:application/grpc -d x https://api.test/a.B/C")?,
            "HTTP/2.0 /a.B/C "
        );
        assert!(scene.curl("host1", &root, "--insecure https://unknown.test/").is_err());

        until("the certificate to be renewed", || Ok(serial()? != first))?;
        an_uploaded_certificate_is_served(scene)?;
        scene.cli("apps delete api")?;
        until("its route to go", || Ok(scene.page("web.test", "/v1/api/").is_err()))?;
        assert_eq!(exchange("still here\n", "\n")?, "still here\n");
        load.finish().checked().map(drop)
    })
}

fn an_uploaded_certificate_is_served(scene: &Scene) -> Result<()> {
    let make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=own -addext subjectAltName=DNS:api.test -keyout - | sed 's/$/\\r/'";
    let (pem, file) = (scene.shell("net", make)?, tempfile::NamedTempFile::new()?);
    fs::write(&file, format!("\u{feff}{pem}"))?;
    scene.cli(&format!("certificates add '{}'", file.path().display()))?;
    eventually("it to be served", || scene.curl("host1", &pem, "https://api.test/")).map(drop)
}
