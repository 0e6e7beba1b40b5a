//! The programs that containers need.

use std::path::PathBuf;

use crate::{doctor::judge::system::Programs, process};

pub async fn installed() -> Programs {
    let podman = process::find("podman");
    let own_prefix =
        podman.as_ref().and_then(|path| Some(path.canonicalize().ok()?.parent()?.parent()?.to_owned()));
    let prefixes = ["/usr", "/usr/local"].map(PathBuf::from).into_iter().chain(own_prefix);
    let helpers: Vec<_> =
        prefixes.flat_map(|it| ["lib/podman", "libexec/podman", "bin"].map(|dir| it.join(dir))).collect();
    let has = |program: &&str| {
        process::find(program).is_some() || helpers.iter().any(|it| it.join(program).is_file())
    };
    let packages = [
        ("podman", &["podman"][..]),
        ("netavark", &["netavark"]),
        ("catatonit", &["catatonit"]),
        ("crun", &["crun", "runc"]),
        ("nftables", &["nft"]),
        ("iptables", &["iptables"]),
    ];
    let podman_version = match podman {
        Some(_) => {
            Some(process::run("podman", &["--version"], "").await.map_err(|error| format!("{error:#}")))
        }
        None => None,
    };
    Programs {
        missing: packages.iter().filter(|(_, programs)| !programs.iter().any(has)).map(|it| it.0).collect(),
        installer: ["apt-get", "dnf"].into_iter().find(has),
        podman_version,
    }
}
