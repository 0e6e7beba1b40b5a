//! Real database engines and a real S3 server, for the labs that ask for them.
//!
//! Each image is the web image with an engine's programs, behind a script that takes the variables which the
//! engine's official image documents.

use std::{
    fs,
    net::SocketAddrV4,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::{
    Lab, NET, Run,
    images::{self, Image},
    network, wait,
};

pub const S3: SocketAddrV4 = SocketAddrV4::new(network::ROUTER, 8333);
pub const S3_BUCKET: &str = "backups";
pub const S3_ACCESS_KEY: &str = "lab";
pub const S3_SECRET_KEY: &str = "canary-of-the-bucket";

impl Lab {
    /// Gives the image's reference. `conda` is the prefix of the programs that Debian lacks.
    pub fn add_engine(&self, name: &str, conda: &Path) -> Result<String> {
        let image = image(name, conda).with_context(|| format!("cannot make the image of {name}"))?;
        self.with_node(NET, |router| router.in_network(|| image.push(name)))?;
        Ok(images::WEB.replace("/web:", &format!("/{name}:")))
    }

    /// SeaweedFS, on the router. It returns once the bucket is there.
    pub fn start_s3(&self, conda: &Path) -> Result<()> {
        let credentials = json!([{"accessKey": S3_ACCESS_KEY, "secretKey": S3_SECRET_KEY}]);
        let identities =
            json!({"identities": [{"name": "lab", "credentials": credentials, "actions": ["Admin"]}]});
        fs::create_dir_all(self.path(NET, "/var/lib/s3")?)?;
        fs::write(self.path(NET, "/var/lib/s3.json")?, identities.to_string())?;
        let (weed, address) = (conda.join("bin/weed").display().to_string(), format!("-ip={}", S3.ip()));
        ensure!(Path::new(&weed).is_file(), "{weed} is missing: install conda-forge's seaweedfs");
        let flags = "-dir=/var/lib/s3 -s3 -s3.config=/var/lib/s3.json -master.volumeSizeLimitMB=64 -volume.max=40 -volume.minFreeSpace=0";
        self.start_daemon(
            NET,
            "s3",
            &[&weed, "server", &address].into_iter().chain(flags.split(' ')).collect::<Vec<_>>(),
        )?;
        wait::until("the bucket", Duration::from_secs(120), || self.ask_s3(&["-X", "PUT"], "").map(drop))
    }

    /// With curl's own signing, so that nothing of ours is between a test and the bucket.
    pub fn ask_s3(&self, flags: &[&str], path: &str) -> Result<String> {
        let mut curl = self.on(NET, "curl")?;
        curl.args([
            "-sS",
            "--fail-with-body",
            "--max-time",
            "30",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "--user",
        ]);
        curl.arg(format!("{S3_ACCESS_KEY}:{S3_SECRET_KEY}"))
            .args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        curl.args(flags).arg(format!("http://{S3}/{S3_BUCKET}{path}")).run()
    }
}

fn image(name: &str, conda: &Path) -> Result<Image> {
    let (mut image, mut path) = (images::web()?, String::from("/usr/bin:/bin"));
    let (folder, programs, script, data): (PathBuf, _, _, _) = match name {
        "postgres" => {
            let own = crate::postgres_folder()?;
            path = format!("{}/bin:{path}", own.display());
            for part in "bin/postgres bin/initdb bin/pg_ctl bin/psql bin/pg_dump bin/pg_restore bin/pg_isready lib/plpgsql.so lib/dict_snowball.so".split(' ') {
                image.add_program(&own.join(part).to_string_lossy()[1..], &own.join(part))?;
            }
            image.add_tree(&own.to_string_lossy().replace("/lib/", "/share/"))?;
            image.add("usr/share/zoneinfo/UTC", 0o644, &fs::read("/usr/share/zoneinfo/UTC")?)?;
            image.add_folder("var/run/postgresql")?;
            (own, "", include_str!("../assets/engines/postgres"), "var/lib/postgresql/data")
        }
        "redis" => {
            // It is the server under another name, in a package that starts no service.
            image.add_program("usr/bin/redis-server", &images::program("redis-check-rdb", "redis-tools")?)?;
            ("/usr/bin".into(), "redis-cli", "#!/bin/sh\ncd /data && exec \"$@\"", "data")
        }
        "valkey" => {
            (conda.join("bin"), "valkey-server valkey-cli", "#!/bin/sh\ncd /data && exec \"$@\"", "data")
        }
        "mariadb" => {
            image.add_program("usr/sbin/mariadbd", &images::program("mariadbd", "mariadb-server-core")?)?;
            image.add_tree("/usr/share/mysql")?;
            path = format!("/usr/sbin:{path}");
            image.add_folder("run/mysqld")?;
            let programs = "mariadb mariadb-dump mariadb-install-db my_print_defaults resolveip";
            ("/usr/bin".into(), programs, include_str!("../assets/engines/mysql"), "var/lib/mysql")
        }
        "mysql" => (
            conda.join("bin"),
            "mysqld mysql mysqldump",
            include_str!("../assets/engines/mysql"),
            "var/lib/mysql",
        ),
        "mongo" => (
            conda.join("bin"),
            "mongod mongodump mongorestore mongoexport mongoimport",
            include_str!("../assets/engines/mongo"),
            "data/db",
        ),
        other => anyhow::bail!("{other} is no engine"),
    };
    for program in programs.split_whitespace() {
        image.add_program(&format!("usr/bin/{program}"), &folder.join(program))?;
    }
    image.add("entrypoint", 0o755, script.as_bytes())?;
    image.add("etc/passwd", 0o644, b"root:x:0:0::/:/bin/sh\nengine:x:999:999::/tmp:/bin/sh\n")?;
    image.add_folder(data)?;
    image.config = json!({"Env": [format!("PATH={path}")], "Entrypoint": ["/entrypoint"], "User": "999:999"});
    Ok(image)
}
