//! Takes xterm.js from its makers' npm packages, so that the binary can serve it.
//!
//! It needs `tar`, and either `npm` or a folder that holds the tarballs, named by `NPM_TARBALLS`.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use sha2::{Digest, Sha256};

/// Each one's name under `@xterm`, its version and its SHA-256.
const PACKAGES: [(&str, &str, &str); 2] = [
    ("xterm", "6.0.0", "908e66e04af6c8dc6b00dd3b54de088e2e81e5ed866284fd6c2fb3c2d1c7a3f6"),
    ("addon-fit", "0.11.0", "26003b4517a132b64e4ff228fd88a5fda3fff5e606c76093f6dcff772e9ecec0"),
];

fn main() -> ExitCode {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=NPM_TARBALLS");
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    for (name, version, digest) in PACKAGES {
        if let Err(cause) = unpack(name, version, digest, &out) {
            eprintln!("cannot take @xterm/{name} {version}: {cause}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

fn unpack(name: &str, version: &str, expected: &str, out: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let given = env::var_os("NPM_TARBALLS").map(PathBuf::from);
    if given.is_none() {
        let package = format!("@xterm/{name}@{version}");
        run(Command::new("npm").args(["pack", "--ignore-scripts", &package]).current_dir(out))
            .map_err(|cause| format!("{cause}; install npm, or set NPM_TARBALLS"))?;
    }
    let tarball = given.as_deref().unwrap_or(out).join(format!("xterm-{name}-{version}.tgz"));
    let bytes = fs::read(&tarball).map_err(|error| format!("{}: {error}", tarball.display()))?;
    let digest = hex::encode(Sha256::digest(bytes));
    if digest != expected {
        return Err(format!("{} has the SHA-256 {digest}, not {expected}", tarball.display()).into());
    }
    fs::create_dir_all(out.join(name))?;
    let flags = ["--no-same-owner", "--strip-components=1", "-xzf"];
    Ok(run(Command::new("tar").args(flags).arg(tarball).arg("-C").arg(out.join(name)))?)
}

fn run(command: &mut Command) -> Result<(), String> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| format!("cannot run {program}: {error}"))?;
    let failure = || format!("{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    output.status.success().then_some(()).ok_or_else(failure)
}
