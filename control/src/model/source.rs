//! Where a release's image comes from.

use std::{collections::BTreeMap, fmt, str::FromStr, time::Duration};

use coolmesh_schema::{
    checked_string,
    git::{Commit, GitRef, GitUrl},
    image::ImageRef,
    names::RelativePath,
    primitives::{BuildName, ContainerPath},
};
use serde::{Deserialize, Serialize};

use super::Limits;
use crate::ids::{AppId, ReleaseId, UploadId};

/// Every built image is named under this, and no application may ask for one by name.
pub const BUILT_IMAGES: &str = "localhost/coolmesh-build/";
const MAX_SCRIPT_BYTES: usize = 32 << 10;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Image(ImageRef),
    Build(Box<Build>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Build {
    pub origin: Origin,
    pub pack: Pack,
    pub base_directory: Option<RelativePath>,
    /// From the base directory.
    pub dockerfile_location: Option<RelativePath>,
    /// In place of the source's own.
    pub dockerfile: Option<String>,
    pub target: Option<BuildName>,
    pub args: BTreeMap<BuildName, String>,
    /// What the three commands run in.
    pub base_image: Option<ImageRef>,
    pub install: Option<Script>,
    pub build: Option<Script>,
    pub start: Option<Script>,
    /// A static site is the files of `publish_directory`, put at `static_root` in `static_image`.
    pub publish_directory: Option<RelativePath>,
    pub static_image: ImageRef,
    pub static_root: ContainerPath,
    pub limits: Limits,
    pub timeout_secs: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Git(Git),
    Upload(UploadId),
    /// There is only a Dockerfile.
    Nothing,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Git {
    pub url: GitUrl,
    /// With none, the repository's default.
    pub branch: Option<GitRef>,
    /// With none, the branch's newest.
    pub commit: Option<Commit>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pack {
    /// See [`Build::pack`].
    Auto,
    Dockerfile,
    Static,
    Commands,
    Nixpacks,
}

impl Pack {
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Dockerfile => "dockerfile",
            Self::Static => "static",
            Self::Commands => "commands",
            Self::Nixpacks => "nixpacks",
        }
    }
}

impl FromStr for Pack {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let all = [Self::Auto, Self::Dockerfile, Self::Static, Self::Commands, Self::Nixpacks];
        let found = all.into_iter().find(|pack| text.eq_ignore_ascii_case(pack.name()));
        found.ok_or("give auto, dockerfile, static, commands or nixpacks")
    }
}

/// What a user has written for a shell. It only ever reaches one inside the user's own container.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Script(String);

impl Script {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn arguments(&self) -> Vec<String> {
        ["/bin/sh", "-c", &self.0].map(String::from).into()
    }
}

impl FromStr for Script {
    type Err = &'static str;

    /// A shell would take the CR of a browser's or an editor's line end for part of a word.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let fits = text.len() <= MAX_SCRIPT_BYTES && !text.contains('\0');
        fits.then(|| Self(text.replace("\r\n", "\n"))).ok_or("a command may take 32 KiB, with no NUL")
    }
}

checked_string!(
    /// A kind of processor, as images name it.
    Architecture,
    "architecture",
    "give amd64, arm64, arm, 386, ppc64le, riscv64 or s390x",
    |text| ["amd64", "arm64", "arm", "386", "ppc64le", "riscv64", "s390x"].contains(&text)
);

impl Build {
    pub fn new(origin: Origin) -> Self {
        Self {
            origin,
            pack: Pack::Auto,
            base_directory: None,
            dockerfile_location: None,
            dockerfile: None,
            target: None,
            args: BTreeMap::new(),
            base_image: None,
            install: None,
            build: None,
            start: None,
            publish_directory: None,
            static_image: "nginx:alpine".parse().expect("a valid reference"),
            static_root: "/usr/share/nginx/html".parse().expect("a valid path"),
            limits: Limits::default(),
            timeout_secs: 3600,
        }
    }

    /// The settings say which pack is meant. If they do not, the builder decides by the source.
    pub fn pack(&self) -> Pack {
        match self.pack {
            Pack::Auto if self.dockerfile.is_some() || self.dockerfile_location.is_some() => Pack::Dockerfile,
            Pack::Auto if self.publish_directory.is_some() => Pack::Static,
            Pack::Auto if self.base_image.is_some() => Pack::Commands,
            Pack::Auto if self.commands().iter().any(|command| command.is_some()) => Pack::Nixpacks,
            pack => pack,
        }
    }

    /// The name of the field at fault, and why.
    pub fn check(&self) -> Result<(), (&'static str, &'static str)> {
        const UNPLAIN: &str = "it cannot hold a quote or any of $*?[\\";
        let (pack, builds) = (self.pack(), self.install.is_some() || self.build.is_some());
        // A Dockerfile's COPY would expand these.
        let is_plain = |path: &str| !path.contains(['$', '*', '?', '[', '\\', '"', '\'']);
        let folder = self.publish_directory.as_ref().map_or("", RelativePath::as_str);
        Err(match pack {
            _ if self.origin == Origin::Nothing
                && (self.dockerfile.is_none() || pack != Pack::Dockerfile) =>
            {
                ("dockerfile", "with no repository or upload, only this can be built")
            }
            _ if self.args.values().any(|value| value.len() > MAX_SCRIPT_BYTES || value.contains('\0')) => {
                ("build_args", "a value may take 32 KiB, with no NUL")
            }
            _ if !is_plain(folder) => ("publish_directory", UNPLAIN),
            _ if !is_plain(self.static_root.as_str()) => ("static_root", UNPLAIN),
            Pack::Dockerfile if builds || self.start.is_some() => (
                "build_pack",
                "a Dockerfile has its own commands; clear the install, build and start commands",
            ),
            Pack::Static | Pack::Commands
                if self.base_image.is_none() && (builds || pack == Pack::Commands) =>
            {
                ("base_image", "it is required, for the commands to run in")
            }
            Pack::Static if self.start.is_some() => {
                ("start_command", "a static site is served by static_image")
            }
            _ => return Ok(()),
        })
    }

    pub fn commands(&self) -> [&Option<Script>; 3] {
        [&self.install, &self.build, &self.start]
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_secs.into())
    }
}

impl Source {
    pub fn build(&self) -> Option<&Build> {
        if let Self::Build(build) = self { Some(build) } else { None }
    }

    pub fn git(&self) -> Option<&Git> {
        if let Origin::Git(git) = &self.build()?.origin { Some(git) } else { None }
    }

    /// The name of a new release's image.
    pub fn image(&self, app: &AppId, release: &ReleaseId) -> ImageRef {
        match self {
            Self::Image(image) => image.clone(),
            Self::Build(_) => format!("{BUILT_IMAGES}{app}:{release}").parse().expect("ids make a reference"),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Image(image) => image.fmt(f),
            Self::Build(build) => match &build.origin {
                Origin::Git(Git { url, commit: Some(commit), .. }) => write!(f, "{url} at {commit}"),
                Origin::Git(Git { url, branch: Some(branch), .. }) => write!(f, "{url}, {branch}"),
                Origin::Git(git) => git.url.fmt(f),
                Origin::Upload(_) => f.write_str("an uploaded folder"),
                Origin::Nothing => f.write_str("a Dockerfile"),
            },
        }
    }
}
