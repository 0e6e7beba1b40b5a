//! Images that coold makes from one of the host's own programs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use coolmesh_schema::{image::ImageRef, pki::Fingerprint};

use crate::{podman::Podman, process};

const MADE_HERE: &str = "localhost/coolmesh/";
/// Any other image under that name is the user's, as the example's is.
const PROGRAMS: [&str; 2] = ["caddy", "catatonit"];
const CA_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

pub fn is_made_here(image: &str) -> bool {
    let name = image.strip_prefix(MADE_HERE).and_then(|rest| rest.split_once(':'));
    name.is_some_and(|(name, _)| PROGRAMS.contains(&name))
}

/// The program is `/usr/bin/<name>` in it.
pub async fn make(podman: &Podman, name: &'static str, binary: PathBuf) -> Result<ImageRef> {
    // ldd fails on a static binary, which needs no libraries.
    let libraries = libraries(&process::run("ldd", &[&binary], "").await.unwrap_or_default());
    let pack = move || archive(name, &binary, &libraries).map(|files| (Fingerprint::of(&files), files));
    let (digest, files) = tokio::task::spawn_blocking(pack).await??;
    let image = format!("{MADE_HERE}{name}:{}", &digest.to_string()[..12]).parse()?;
    if podman.inspect_image(&image).await?.is_none() {
        podman.import_image(&image, files).await?;
    }
    Ok(image)
}

/// The paths in the output of `ldd`.
fn libraries(listing: &str) -> Vec<PathBuf> {
    listing.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from).collect()
}

fn archive(name: &str, binary: &Path, libraries: &[PathBuf]) -> Result<Vec<u8>> {
    let mut tar = tar::Builder::new(Vec::new());
    tar.mode(tar::HeaderMode::Deterministic);
    tar.append_path_with_name(binary, format!("usr/bin/{name}"))?;
    let ca_bundle = Some(Path::new(CA_BUNDLE)).filter(|path| path.exists());
    for path in libraries.iter().map(PathBuf::as_path).chain(ca_bundle) {
        tar.append_path_with_name(path, path.strip_prefix("/")?)
            .with_context(|| path.display().to_string())?;
    }
    Ok(tar.into_inner()?)
}

pub async fn remove_all(podman: &Podman) -> Result<()> {
    for tag in podman.list_images().await?.into_iter().flat_map(|image| image.repo_tags.unwrap_or_default()) {
        if is_made_here(&tag) {
            podman.remove_image(&tag.parse()?, false).await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loader_and_each_library_are_taken_but_not_the_vdso() {
        let listing = "\tlinux-vdso.so.1 (0x7ffd)\n\tlibc.so.6 => /lib/libc.so.6 (0x7f2a)\n\t/lib64/ld-linux.so.2 (0x7f2b)\n";
        assert_eq!(libraries(listing), ["/lib/libc.so.6", "/lib64/ld-linux.so.2"].map(PathBuf::from));
    }
}
