//! The deny filter: a container has nothing of its host but what the host's own settings allow.
//!
//! No I/O. A path is judged by where it really leads, which the caller has looked up.

mod claims;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
};

pub use claims::Claim;
use coolmesh_schema::failure::{Failure, FailureKind};

/// Where each path that exists leads, with no symbolic link or `..` left.
pub type RealPaths = BTreeMap<PathBuf, PathBuf>;

/// What the settings allow. Its paths are real ones.
#[derive(Debug, Default)]
pub struct Policy {
    pub privileged: bool,
    pub capabilities: Vec<String>,
    pub devices: Vec<PathBuf>,
    pub host_namespaces: Vec<String>,
    pub mount_sources: Vec<PathBuf>,
}

impl Policy {
    /// Gives the claim back with its real path.
    pub fn admit(&self, claim: &Claim, real: &RealPaths) -> Result<Claim, Failure> {
        let require = |allowed: bool, what: &str, setting| match allowed {
            true => Ok(claim.clone()),
            false => Err(denied(what, setting)),
        };
        match claim {
            Claim::Privileged => require(self.privileged, "privileged mode", "allow_privileged"),
            Claim::RawMount => require(self.privileged, "a volume with these options", "allow_privileged"),
            Claim::Capability(name) => {
                let matches = |allowed: &String| [&*bare(name.as_str()), "ALL"].contains(&&*bare(allowed));
                let allowed = self.capabilities.iter().any(matches);
                require(allowed, &format!("capability {name}"), "allowed_capabilities")
            }
            Claim::HostNamespace(kind) => {
                let allowed = self.host_namespaces.iter().any(|name| name.trim().eq_ignore_ascii_case(kind));
                require(allowed, &format!("the host's {kind} namespace"), "allowed_host_namespaces")
            }
            Claim::ForeignNamespace(kind) => {
                let message = format!("{kind}_mode: joining another's namespace is not allowed on any host");
                Err(Failure::new(FailureKind::Denied, message))
            }
            Claim::Device(path) => {
                within(&self.devices, path, real, "device", "allowed_devices").map(Claim::Device)
            }
            Claim::Path { path, writable } => {
                let path = within(&self.mount_sources, path, real, "host path", "allowed_mount_sources")?;
                Ok(Claim::Path { path, writable: *writable })
            }
        }
    }

    /// A container that can write to a folder can turn a path inside it into a link to anywhere, and
    /// Podman follows that link when it restarts a container by itself. `held` are the claims of the
    /// containers that exist.
    pub fn check_nesting(&self, new: &[Claim], held: &[Claim]) -> Result<(), Failure> {
        let pairs = new.iter().flat_map(|one| new.iter().chain(held).map(move |other| (one, other)));
        for pair in pairs.flat_map(|(one, other)| [(one, other), (other, one)]) {
            if let (Claim::Path { path: inner, .. }, Claim::Path { path: outer, writable: true }) = pair
                && inner != outer
                && inner.starts_with(outer)
                && !self.mount_sources.contains(inner)
            {
                let (inner, outer) = (inner.display(), outer.display());
                let what = format!("host path {inner} inside {outer}, which a container can write to,");
                return Err(denied(&what, "allowed_mount_sources"));
            }
        }
        Ok(())
    }
}

fn within(
    roots: &[PathBuf],
    path: &Path,
    real: &RealPaths,
    noun: &str,
    setting: &str,
) -> Result<PathBuf, Failure> {
    // An empty root would be the start of every path.
    let is_allowed = |path: &Path| roots.iter().any(|root| root.is_absolute() && path.starts_with(root));
    let what = format!("{noun} {}", path.display());
    match real.get(path) {
        Some(real) if is_allowed(real) => Ok(real.clone()),
        None if is_allowed(path) && path.components().all(|part| part != Component::ParentDir) => {
            Err(Failure::new(FailureKind::NotFound, format!("{what} not found: make it first")))
        }
        Some(_) if is_allowed(path) => Err(denied(&format!("{what}, which leads elsewhere,"), setting)),
        // The caller learns nothing about the rest of the host, not even what exists.
        _ => Err(denied(&what, setting)),
    }
}

fn bare(capability: &str) -> String {
    capability.trim().to_ascii_uppercase().trim_start_matches("CAP_").into()
}

fn denied(what: &str, setting: &str) -> Failure {
    Failure::new(
        FailureKind::Denied,
        format!("{what} is not allowed on this host; see its setting {setting}"),
    )
}
