//! Builds cr-sqlite from its makers' npm package, which is the only form its source is released in.
//!
//! It needs `tar`, a C compiler, GNU `ld` and `objcopy`, and either `npm` or `CRSQLITE_TARBALL`.

use std::{
    env, fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

const VERSION: &str = "0.16.3";
const SHA256: &str = "e16e462763ebe38c30a466e53b979dc2464de1e2ebc0e2255c04266ca232a012";
const BINUTILS: &str = "install GNU binutils";

type Result<T> = std::result::Result<T, String>;

fn main() -> ExitCode {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-env-changed=CRSQLITE_TARBALL");
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("cannot build cr-sqlite {VERSION}: {cause}");
            ExitCode::FAILURE
        }
    }
}

fn build() -> Result<()> {
    let out = PathBuf::from(variable("OUT_DIR")?);
    let source = unpack(&tarball(&out)?, &out)?;
    port_to_stable(&source.join("rs"))?;
    quicken_merges(&source.join("rs/core/src"))?;
    let rust = compile_rust(&source, &out)?;
    let c = cc::Build::new()
        .std("c99")
        .opt_level(2)
        .warnings(false)
        .includes([source.join("src"), source.join("src/sqlite")])
        .files(["crsqlite.c", "changes-vtab.c", "ext-data.c"].map(|file| source.join("src").join(file)))
        .try_compile_intermediates()
        .map_err(|error| format!("its C part does not compile: {error}"))?;

    // The archive has an allocator and a standard library of its own. Joined into one object that
    // exports only the entry point, they cannot clash with ours.
    let object = out.join("crsqlite.o");
    run(
        Command::new("ld").args(["-r", "--force-group-allocation", "-o"]).arg(&object).args(c).arg(rust),
        BINUTILS,
    )?;
    let hide = [
        "--keep-global-symbol=sqlite3_crsqlite_init",
        "--remove-section=.llvmbc",
        "--remove-section=.llvmcmd",
    ];
    run(Command::new("objcopy").args(hide).arg(&object), BINUTILS)?;
    cc::Build::new().object(object).try_compile("crsqlite").map_err(|error| error.to_string())
}

/// Finds or fetches the package, and checks that it is the one these patches are for.
fn tarball(out: &Path) -> Result<PathBuf> {
    let name = format!("vlcn.io-crsqlite-{VERSION}.tgz");
    let path = match env::var_os("CRSQLITE_TARBALL") {
        Some(given) => PathBuf::from(given),
        None => {
            let package = format!("@vlcn.io/crsqlite@{VERSION}");
            let remedy = format!("install npm, or set CRSQLITE_TARBALL to the absolute path of {name}");
            run(Command::new("npm").args(["pack", "--ignore-scripts", &package]).current_dir(out), &remedy)?;
            out.join(name)
        }
    };
    let digest = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(at(&path, fs::read(&path))?));
    if digest != SHA256 {
        return Err(format!("{} has the SHA-256 {digest}, not {SHA256}", path.display()));
    }
    Ok(path)
}

fn unpack(tarball: &Path, out: &Path) -> Result<PathBuf> {
    let source = out.join("package");
    if source.exists() {
        at(&source, fs::remove_dir_all(&source))?;
    }
    // Its toolchain files would have rustup look for a nightly compiler.
    let flags = ["--no-same-owner", "--exclude=rust-toolchain.toml", "-xzf"];
    run(Command::new("tar").args(flags).arg(tarball).arg("-C").arg(out), "install tar and gzip")?;
    Ok(source)
}

fn port_to_stable(rs: &Path) -> Result<()> {
    // The package ships the output of bindgen, so nobody needs libclang.
    let capi = rs.join("sqlite-rs-embedded/sqlite3_capi");
    let bindings =
        rs.join("bundle_static/target/release/build/sqlite3_capi-41f11011a1f1500c/out/bindings.rs");
    at(&bindings, fs::copy(&bindings, capi.join("src/bindings.rs")))?;
    replace(&capi.join("src/lib.rs"), r#"concat!(env!("OUT_DIR"), "/bindings.rs")"#, r#""bindings.rs""#)?;
    replace(&capi.join("Cargo.toml"), r#"bindgen = "0.68.1""#, "")?;
    remove(&capi.join("build.rs"))?;

    // Each of these nightly features is by now stable or unused.
    let gates: [(&str, &[&str]); 5] = [
        ("bundle", &["core_intrinsics", "lang_items"]),
        ("core", &["vec_into_raw_parts"]),
        ("fractindex-core", &["core_intrinsics"]),
        ("sqlite-rs-embedded/sqlite3_capi", &["concat_idents"]),
        ("sqlite-rs-embedded/sqlite_nostd", &["error_in_core", "vec_into_raw_parts"]),
    ];
    for (folder, features) in gates {
        for feature in features {
            replace(&rs.join(folder).join("src/lib.rs"), &format!("#![feature({feature})]"), "")?;
        }
    }

    // Stable Rust cannot define the unwinding items, so the standard library supplies them.
    let bundle = rs.join("bundle/src/lib.rs");
    for item in ["#[panic_handler]", r#"#[lang = "eh_personality"]"#] {
        replace(&bundle, item, "#[cfg(any())]")?;
    }
    for root in [bundle, rs.join("bundle_static/src/lib.rs")] {
        replace(&root, "#![no_std]", "")?;
    }

    // This name is passed on as a C string. Unterminated, it makes `crsql_as_crr` fail.
    replace(&rs.join("core/src/lib.rs"), r#"("main", args[0].text())"#, r#"("main\0", args[0].text())"#)?;

    // In a workspace of its own it keeps its lock file: a newer `bytes` corrupts integer keys.
    replace(&rs.join("bundle_static/Cargo.toml"), "[features]", "[workspace]\n\n[features]")
}

/// Takes out work that each merged row paid for and that changes no result.
fn quicken_merges(core: &Path) -> Result<()> {
    // For RETURNING, SQLite builds a temporary table each time. The caller has this key already.
    replace(&core.join("tableinfo.rs"), ") RETURNING key\"", ")\"")?;
    let returned = "Ok(ResultCode::ROW) => {\n            let rowid = set_stmt.column_int64(0);";
    replace(
        &core.join("changes_vtab_write.rs"),
        returned,
        "Ok(ResultCode::DONE) => {\n            let rowid = key;",
    )?;

    // No other connection can commit while this one writes, so one look in each transaction is enough.
    let look = "fill_db_version_if_needed(db, ext_data)?;\n\n    let mut ret";
    let once =
        format!("if unsafe {{ (*ext_data).pendingDbVersion }} == -1 {{ {}", look.replacen(';', "; }", 1));
    replace(&core.join("db_version.rs"), look, &once)
}

fn compile_rust(source: &Path, out: &Path) -> Result<PathBuf> {
    let (target, folder) = (variable("TARGET")?, out.join("target"));
    let mut cargo = Command::new(variable("CARGO")?);
    cargo
        .current_dir(source.join("rs/bundle_static"))
        .args(["build", "--release", "--features=loadable_extension", "--target", &target, "--target-dir"])
        .arg(&folder)
        .env("CRSQLITE_COMMIT_SHA", VERSION)
        .env("CARGO_PROFILE_RELEASE_LTO", "fat")
        // Our flags, lints and build folder are not meant for it.
        .env("CARGO_ENCODED_RUSTFLAGS", "--cap-lints=allow")
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("RUSTC_BOOTSTRAP");
    run(&mut cargo, "check that cargo can fetch crates")?;
    Ok(folder.join(target).join("release/libcrsql_bundle_static.a"))
}

fn run(command: &mut Command, remedy: &str) -> Result<()> {
    let tool = command.get_program().display().to_string();
    match command.output() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(format!("`{tool}` failed; {remedy}\n{}", String::from_utf8_lossy(&output.stderr))),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(format!("`{tool}` is not on PATH; {remedy}"))
        }
        Err(error) => Err(format!("`{tool}` does not start: {error}")),
    }
}

fn replace(path: &Path, old: &str, new: &str) -> Result<()> {
    let text = at(path, fs::read_to_string(path))?;
    if !text.contains(old) {
        return Err(format!("{} does not hold `{old}`", path.display()));
    }
    at(path, fs::write(path, text.replace(old, new)))
}

fn remove(path: &Path) -> Result<()> {
    at(path, fs::remove_file(path))
}

fn at<T>(path: &Path, result: std::io::Result<T>) -> Result<T> {
    result.map_err(|error| format!("{}: {error}", path.display()))
}

fn variable(name: &str) -> Result<String> {
    env::var(name).map_err(|error| format!("{name}: {error}"))
}
