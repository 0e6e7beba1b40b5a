//! The agent's packages, for machines that have nothing yet.
//!
//! Such a machine trusts no certificate of ours, so they go over plain HTTP. The line that its owner pastes
//! holds the script's digest, and the script holds the packages'.

use std::{collections::BTreeMap, fs, io::ErrorKind, path::Path, sync::Arc};

use anyhow::Context;
use aws_lc_rs::digest::{SHA256, digest};
use axum::{
    Router,
    body::Bytes,
    extract::{self, State},
    routing::get,
};
use coolmesh_schema::{VERSION, secret::Secret};

use crate::error::{Error, Result};

pub struct Installer {
    address: String,
    script: String,
    /// By Debian's name for the architecture. In memory, since an upgrade replaces the files.
    packages: BTreeMap<String, Bytes>,
}

impl Installer {
    /// Takes each `coolmesh-agent_VERSION…_ARCH.deb` of this very version. `address` is the enrolment listener's.
    pub fn load(folder: &Path, address: &str) -> anyhow::Result<Self> {
        let (unreadable, mut packages) = (|| format!("cannot read {}", folder.display()), BTreeMap::new());
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            entries => Some(entries.with_context(unreadable)?),
        };
        for entry in entries.into_iter().flatten() {
            let entry = entry.with_context(unreadable)?;
            if let Some(architecture) = entry.file_name().to_str().and_then(architecture) {
                packages
                    .insert(architecture.to_owned(), fs::read(entry.path()).with_context(unreadable)?.into());
            }
        }
        let digests = packages.iter().map(|(name, bytes): (_, &Bytes)| format!("{name} {}", sha256(bytes)));
        let script = include_str!("install.sh").replace("@DIGESTS@", &Vec::from_iter(digests).join("\n"));
        Ok(Self { script: script.replace("@ADDRESS@", address), address: address.into(), packages })
    }

    pub fn require_packages(&self) -> Result<()> {
        let why = "This control plane has no package of the agent to install. Run it from its own package, or give it --packages.";
        if self.packages.is_empty() { Err(Error::Refused(why.into())) } else { Ok(()) }
    }

    /// Flags of `coold join` may follow it.
    pub fn line(&self, join_token: &Secret) -> Result<Secret> {
        self.require_packages()?;
        let (address, digest, token) =
            (&self.address, sha256(self.script.trim_end().as_bytes()), join_token.expose());
        let check = format!(
            r#"{{ printf %s "$s" | sha256sum | grep -q {digest} || ! echo 'The script has changed; ask for a new line.'; }}"#
        );
        Ok(format!(
            r#"s=$(curl -gfsS --retry 9 -m 60 'http://{address}/install.sh') && {check} && sh -c "$s" install {token}"#
        )
        .into())
    }

    pub fn router(self: Arc<Self>) -> Router {
        let script = async |State(own): State<Arc<Self>>| own.require_packages().map(|()| own.script.clone());
        let package = async |State(own): State<Arc<Self>>,
                             extract::Path(architecture): extract::Path<String>| {
            own.packages.get(&architecture).cloned().ok_or(Error::NotFound("Package"))
        };
        Router::new()
            .route("/install.sh", get(script))
            .route("/agent/{architecture}", get(package))
            .with_state(self)
    }
}

fn architecture(file: &str) -> Option<&str> {
    let (version, architecture) =
        file.strip_prefix("coolmesh-agent_")?.strip_suffix(".deb")?.split_once('_')?;
    let is_ours = version.split('-').next()?.replace('~', "-") == VERSION;
    (is_ours && architecture.bytes().all(|b| b.is_ascii_alphanumeric())).then_some(architecture)
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}
