//! The lab's registries, and the images in them, which are made from the machine's own programs.

use std::{
    env, fs, io,
    net::{SocketAddr, SocketAddrV4},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tar::{EntryType, Header};

use crate::{
    http::{Reply, Request},
    network,
    node::{Node, SYSTEM_PATH},
    run::Run,
    wait,
};

const REGISTRY: SocketAddrV4 = SocketAddrV4::new(network::ROUTER, 5000);
/// Serves the same storage, to those who know the password in `assets/htpasswd`.
const PRIVATE_REGISTRY: SocketAddrV4 = SocketAddrV4::new(network::ROUTER, 5001);
pub const REGISTRY_USER: &str = "lab";
pub const REGISTRY_PASSWORD: &str = "lab-password";
/// busybox httpd on port 80, with every applet.
pub const WEB: &str = "198.51.100.1:5000/web:1";
/// The same under another id, behind the password.
pub const PRIVATE: &str = "198.51.100.1:5001/private:1";
pub const CADDY: &str = "198.51.100.1:5000/caddy:1";
/// What the web image serves at `/`.
pub const WEB_PAGE: &str = "Hello from the coolmesh lab\n";
/// A script for the web image. It listens only after a while, takes 3 s over `/cgi-bin/slow`, and on SIGTERM
/// lets its requests finish.
pub const GRACEFUL_SERVER: &str = r##"printf "#!/bin/sh\nsleep 3; echo; echo done" >/www/cgi-bin/slow; chmod +x /www/cgi-bin/slow
    sleep 0.5; httpd -f -p 0.0.0.0:80 -h /www & trap "kill $!; while pidof httpd; do sleep 0.1; done; exit" TERM; wait"##;

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

/// Returns once every image can be pulled.
pub fn serve(router: Node) -> Result<()> {
    let open = include_str!("../assets/registry.yml");
    let private = open.replace(&REGISTRY.to_string(), &PRIVATE_REGISTRY.to_string())
        + "auth:\n  htpasswd:\n    realm: lab\n    path: /var/lib/htpasswd\n";
    fs::write(router.outside("/var/lib/htpasswd"), include_str!("../assets/htpasswd"))?;
    wait::each(
        [("registry", open, REGISTRY), ("private-registry", &private, PRIVATE_REGISTRY)],
        |registry| {
            let (name, settings, address) = registry;
            let file = format!("/var/lib/{name}.yml");
            fs::write(router.outside(&file), settings)?;
            router.start_daemon(name, ["docker-registry", "serve", &file], Stdio::null())?;
            let ask = || Request::get("registry", "/v2/").send(address.into());
            router.in_network(|| wait::until(&format!("{name} to answer"), Duration::from_secs(30), ask))
        },
    )?;
    let images = [("web", web as fn() -> Result<Image>), ("private", private_web), ("caddy", caddy)];
    wait::each(images, |(name, make)| {
        let image = make().with_context(|| format!("cannot make the image {name}"))?;
        router.in_network(|| image.push(name)).with_context(|| format!("cannot push the image {name}"))
    })?;
    Ok(())
}

/// Finds one of the system's programs, or names the Debian package that has it.
pub fn program(name: &str, package: &str) -> Result<PathBuf> {
    env::split_paths(SYSTEM_PATH).map(|dir| dir.join(name)).find(|path| path.is_file()).with_context(|| {
        format!(
            "{name} is not installed: it is in the package {package}, and `scripts/packages lab` adds all"
        )
    })
}

pub(crate) fn web() -> Result<Image> {
    let command = ["httpd", "-f", "-v", "-p", "0.0.0.0:80", "-h", "/www"];
    let mut image =
        Image::new(json!({"Env": ["PATH=/bin"], "Cmd": command, "ExposedPorts": {"80/tcp": {}}}))?;
    let busybox = program("busybox", "busybox-static")?;
    image.add_program("bin/busybox", &busybox)?;
    for applet in Command::new(busybox).arg("--list").run()?.lines().filter(|applet| *applet != "busybox") {
        image.layer.append_link(
            &mut header(EntryType::Symlink, 0o777, 0),
            format!("bin/{applet}"),
            "busybox",
        )?;
    }
    image.add("www/index.html", 0o644, WEB_PAGE.as_bytes())?;
    image.add("www/cgi-bin/info", 0o755, include_bytes!("../assets/info.cgi"))?;
    Ok(image)
}

fn private_web() -> Result<Image> {
    let mut image = web()?;
    image.config["Labels"] = json!({"private": "true"});
    Ok(image)
}

fn caddy() -> Result<Image> {
    let mut image = Image::new(json!({
        "Env": ["PATH=/usr/bin", "XDG_CONFIG_HOME=/config", "XDG_DATA_HOME=/data"],
        "Cmd": ["caddy", "run"],
    }))?;
    image.add_program("usr/bin/caddy", &program("caddy", "caddy")?)?;
    Ok(image)
}

/// An OCI image of one layer, left uncompressed as it never leaves the machine.
pub(crate) struct Image {
    pub config: Value,
    layer: tar::Builder<Vec<u8>>,
    paths: std::collections::HashSet<String>,
}

impl Image {
    fn new(config: Value) -> Result<Self> {
        let mut layer = tar::Builder::new(Vec::new());
        layer.append_data(&mut header(EntryType::Directory, 0o1777, 0), "tmp", io::empty())?;
        Ok(Self { config, layer, paths: Default::default() })
    }

    /// Everybody may write to it.
    pub fn add_folder(&mut self, path: &str) -> Result<()> {
        Ok(self.layer.append_data(&mut header(EntryType::Directory, 0o777, 0), path, io::empty())?)
    }

    /// At the path that it has on this machine.
    pub fn add_tree(&mut self, source: &str) -> Result<()> {
        self.layer.append_dir_all(&source[1..], source).with_context(|| format!("cannot add {source}"))
    }

    /// The first at a path stays.
    pub fn add(&mut self, path: &str, mode: u32, bytes: &[u8]) -> Result<()> {
        if !self.paths.insert(path.into()) {
            return Ok(());
        }
        Ok(self.layer.append_data(&mut header(EntryType::Regular, mode, bytes.len()), path, bytes)?)
    }

    /// Adds a program with the libraries that it loads. `ldd` lists none for a static one.
    pub fn add_program(&mut self, path: &str, source: &Path) -> Result<()> {
        self.add(
            path,
            0o755,
            &fs::read(source).with_context(|| format!("cannot read {}", source.display()))?,
        )?;
        let listing = Command::new("ldd").arg(source).finish()?.stdout;
        for library in listing.split_whitespace().filter(|word| word.starts_with('/')) {
            // conda-forge's programs look for theirs in `../lib`.
            let beside = library
                .rsplit_once('/')
                .filter(|_| library.contains("/../"))
                .map(|(_, name)| format!("usr/lib/{name}"));
            self.add(beside.as_deref().unwrap_or(&library[1..]), 0o755, &fs::read(library)?)?;
        }
        Ok(())
    }

    pub fn push(self, name: &str) -> Result<()> {
        let layer = push_blob(name, "application/vnd.oci.image.layer.v1.tar", &self.layer.into_inner()?)?;
        let architecture = match env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "created": "1970-01-01T00:00:00Z",
            "config": self.config,
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
            "history": [{"created": "1970-01-01T00:00:00Z", "created_by": "lab up"}],
        });
        let config =
            push_blob(name, "application/vnd.oci.image.config.v1+json", config.to_string().as_bytes())?;
        let manifest =
            json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": [layer]});
        send("PUT", &format!("/v2/{name}/manifests/1"), MANIFEST_TYPE, manifest.to_string().as_bytes())
            .map(drop)
    }
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header.set_uid(0);
    header.set_gid(0);
    header
}

/// Gives the blob's descriptor.
fn push_blob(name: &str, media_type: &str, bytes: &[u8]) -> Result<Value> {
    let digest =
        format!("sha256:{}", hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes)));
    let opened = send("POST", &format!("/v2/{name}/blobs/uploads/"), "application/octet-stream", &[])?;
    let location = opened.header("Location").context("the registry gave no place to upload to")?;
    send("PUT", &format!("{location}&digest={digest}"), "application/octet-stream", bytes)?;
    Ok(json!({"mediaType": media_type, "digest": digest, "size": bytes.len()}))
}

fn send(method: &str, path: &str, content_type: &str, body: &[u8]) -> Result<Reply> {
    let request = Request {
        method,
        content_type,
        body,
        patience: Duration::from_secs(60),
        ..Request::get("registry", path)
    };
    request.send(SocketAddr::V4(REGISTRY))?.checked()
}
