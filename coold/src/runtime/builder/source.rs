//! Puts a build's source in its work folder. Credentials are in files, and never in an argument.

use anyhow::{Context, Result};
use coolmesh_schema::{
    git::Commit,
    primitives::{BuildSource, GitSource, RegistryCredentials},
};

use super::{
    recipe,
    sandbox::User,
    site::{HOME, SOURCE, Site, inside},
};

const KNOWN_HOSTS: &str = "known_hosts";

#[derive(Default)]
pub struct Fetched {
    pub commit: Option<Commit>,
    pub known_hosts: String,
}

pub async fn fetch(site: &Site<'_>, source: &BuildSource, is_guarded: bool) -> Result<Fetched> {
    match source {
        BuildSource::Git(git) => {
            let hint = if is_guarded { " (a private address must be in allowed_networks)" } else { "" };
            return check_out(site, git).await.with_context(|| format!("cannot fetch {}{hint}", git.url));
        }
        BuildSource::Input => {
            let args = ["--extract", "--gzip", "--file=-", "--directory", &inside(SOURCE)];
            site.feed("tar", &args.map(String::from)).await.context("cannot unpack the source")?;
        }
        BuildSource::Empty => {}
    }
    Ok(Fetched::default())
}

async fn check_out(site: &Site<'_>, source: &GitSource) -> Result<Fetched> {
    for (name, content) in home_files(source) {
        site.write(&format!("{HOME}/{name}"), content.as_bytes(), User::Nobody)?;
    }
    let in_source =
        |args: &[&str]| ["-C", SOURCE].iter().chain(args).map(ToString::to_string).collect::<Vec<_>>();
    let git = async |args: &[&str]| site.run(User::Nobody, "git", &in_source(args)).await;
    let reference = source.reference.as_ref().map_or("HEAD", |reference| reference.as_str());
    let wanted = source.commit.as_ref().map_or(reference, Commit::as_str);
    site.say(format!("Fetching {wanted} of {}", source.url)).await?;
    git(&["init", "--quiet"]).await?;
    git(&["remote", "add", "--", "origin", source.url.as_str()]).await?;
    let shallow = git(&["fetch", "--quiet", "--depth=1", "--", "origin", wanted]).await;
    let fetched = if shallow.is_err() && source.commit.is_some() {
        // No server takes the start of an id, and some take only the tips of branches.
        site.say(format!("Looking for it in the history of {reference}")).await?;
        git(&["fetch", "--quiet", "--", "origin", reference]).await?;
        wanted
    } else {
        shallow.map(|()| "FETCH_HEAD")?
    };
    git(&["checkout", "--quiet", "--detach", fetched]).await?;
    if site.outside(SOURCE).join(".gitmodules").exists() {
        git(&["submodule", "--quiet", "update", "--init", "--recursive", "--depth=1"]).await?;
    }
    let commit = site.capture("git", &in_source(&["rev-parse", "HEAD"])).await?.trim().parse()?;
    // It differs at every fetch, and would keep `COPY .` from ever using the cache.
    super::remove(site.outside(SOURCE).join(".git")).await?;
    let known_hosts = recipe::read_within(&site.outside(HOME), KNOWN_HOSTS)?.unwrap_or_default();
    Ok(Fetched { commit: Some(commit), known_hosts })
}

fn home_files(source: &GitSource) -> [(&'static str, String); 4] {
    let home = inside(HOME);
    // The transports are listed for the sake of submodules and redirects, whose URLs nothing has checked.
    let config = format!(
        "[init]\ndefaultBranch = main\n\
         [protocol]\nallow = never\n\
         [protocol \"https\"]\nallow = always\n[protocol \"http\"]\nallow = always\n[protocol \"ssh\"]\nallow = always\n\
         [credential]\nhelper = store --file={home}/credentials\n\
         [http]\nlowSpeedLimit = 1\nlowSpeedTime = 60\n\
         [core]\nsshCommand = ssh -F /dev/null -i {home}/key -o IdentitiesOnly=yes -o BatchMode=yes -o ConnectTimeout=20 \
         -o LogLevel=ERROR -o UserKnownHostsFile={home}/{KNOWN_HOSTS} -o StrictHostKeyChecking=accept-new \
         -o UpdateHostKeys=no -o CheckHostIP=no\n"
    );
    let login = |RegistryCredentials { username, password }: &RegistryCredentials| {
        let escape = |text: &str| text.bytes().map(|byte| format!("%{byte:02x}")).collect::<String>();
        format!("https://{}:{}@{}\n", escape(username), escape(password.expose()), source.url.host())
    };
    // OpenSSH reads neither CRLF nor a last line with no end.
    let as_lines = |text: &str| text.lines().map(|line| format!("{}\n", line.trim())).collect();
    [
        (".gitconfig", config),
        ("credentials", source.credentials.as_ref().map(login).unwrap_or_default()),
        ("key", as_lines(source.private_key.as_ref().map_or("", |key| key.expose()))),
        (KNOWN_HOSTS, as_lines(&source.known_hosts)),
    ]
}
