//! Which API to talk to, and with which token.

use std::path::PathBuf;

use anyhow::{Context as _, bail, ensure};
use coolmesh_schema::secret::Secret;
use reqwest::Url;
use serde::{Deserialize, Serialize};

use crate::{Context, files};

pub const DEFAULT_URL: &str = "http://127.0.0.1:8000";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Login {
    /// Each control node's, with commas between, and with no `/api/v1` or final slash.
    pub url: String,
    pub token: Secret,
    /// Present when `coolmesh up` saved the login.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub local: Option<Local>,
}

/// What the API cannot tell about the machine that it runs on.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Local {
    pub ingress_port: u16,
    pub ingress_tls_port: u16,
    pub token_file: PathBuf,
}

impl Login {
    pub fn new(url: &str, token: &str) -> anyhow::Result<Self> {
        let token = token.trim_start_matches('\u{feff}').trim();
        ensure!(!token.is_empty(), "the API token is empty");
        ensure!(token.bytes().all(|b| b.is_ascii_graphic()), "an API token is one word, such as `1|…`");
        Ok(Self { url: base_urls(url)?, token: token.to_owned().into(), local: None })
    }

    /// For the routes that need no token.
    pub fn anonymous(url: &str) -> anyhow::Result<Self> {
        Ok(Self { url: base_urls(url)?, token: String::new().into(), local: None })
    }

    pub fn urls(&self) -> impl Iterator<Item = &str> {
        self.url.split(',')
    }

    pub fn path(context: &Context) -> anyhow::Result<PathBuf> {
        let folder = context.config_dir.as_ref();
        Ok(folder.context("there is no place for a login: set HOME or XDG_CONFIG_HOME")?.join("login.json"))
    }

    pub fn saved(context: &Context) -> anyhow::Result<Option<Self>> {
        Self::path(context).map_or(Ok(None), |path| files::read_json(&path))
    }

    /// The environment's settings, with the saved login for what they leave out.
    pub fn current(context: &Context) -> anyhow::Result<Self> {
        let saved = match Self::saved(context) {
            Err(_) if context.url.is_some() && context.token.is_some() => None,
            saved => saved?,
        };
        choose(context.url.as_deref(), context.token.as_ref(), saved)
    }

    /// The address of each of an app's domains, given as the API lists them.
    pub fn app_urls(&self, fqdn: Option<&str>) -> Vec<String> {
        let domains = fqdn.unwrap_or_default().split(',').map(str::trim).filter(|url| !url.is_empty());
        let public = |domain: &str| {
            let mut url = Url::parse(domain).ok()?;
            // A port in a domain is the container's, not the one that visitors use.
            let port = |local: &Local| {
                if url.scheme() == "http" { local.ingress_port } else { local.ingress_tls_port }
            };
            url.set_port(self.local.as_ref().map(port)).ok()?;
            Some(url.as_str().trim_end_matches('/').to_owned())
        };
        domains.map(|domain| public(domain).unwrap_or_else(|| domain.into())).collect()
    }
}

fn choose(url: Option<&str>, token: Option<&Secret>, saved: Option<Login>) -> anyhow::Result<Login> {
    let url = match url {
        Some(url) => base_urls(url).context("COOLMESH_URL")?,
        None => saved.as_ref().map_or(DEFAULT_URL, |saved| &saved.url).to_owned(),
    };
    // A saved token goes only to the API that it was saved for.
    match (token, saved.filter(|saved| saved.url == url)) {
        (Some(token), saved) => Ok(Login {
            local: saved.and_then(|saved| saved.local),
            ..Login::new(&url, token.expose()).context("COOLMESH_TOKEN")?
        }),
        (None, Some(saved)) => Ok(saved),
        (None, None) => bail!(
            "not logged in to {url}: run `coolmesh login`, or set COOLMESH_URL and COOLMESH_TOKEN\n\
             To start a cluster on this machine, run `coolmesh up` as root."
        ),
    }
}

fn base_urls(text: &str) -> anyhow::Result<String> {
    let urls = text.trim().trim_end_matches(',').split(',').map(base_url);
    Ok(urls.collect::<anyhow::Result<Vec<_>>>()?.join(","))
}

fn base_url(text: &str) -> anyhow::Result<String> {
    let url = Url::parse(text.trim()).ok().filter(|url| {
        matches!(url.scheme(), "http" | "https")
            && (url.username(), url.password(), url.query(), url.fragment()) == ("", None, None, None)
    });
    let url = url.with_context(|| format!("the API's URL must look like {DEFAULT_URL}"))?;
    Ok(url.as_str().trim_end_matches('/').trim_end_matches("/api/v1").to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved() -> Login {
        let local = Local { ingress_port: 8080, ingress_tls_port: 8443, token_file: "root-token".into() };
        Login { local: Some(local), ..Login::new("http://a.test:8000", "1|saved").unwrap() }
    }

    #[test]
    fn a_url_and_a_token_are_read_as_people_paste_them() {
        for url in ["http://a.test:8000", " http://A.test:8000/ ", "http://a.test:8000/api/v1/"] {
            let login = Login::new(url, "\u{feff}1|saved\r\n").unwrap();
            assert_eq!(login, Login { local: None, ..saved() });
        }
        for url in ["a.test:8000", "ftp://a.test", "http://user:canary@a.test", "http://a.test/?x"] {
            assert!(!Login::new(url, "1|x").unwrap_err().to_string().contains("canary"));
        }
        assert!(Login::new(DEFAULT_URL, "1|x\r\nHost: other").is_err());
    }

    #[test]
    fn the_saved_token_goes_to_no_other_api() {
        assert_eq!(choose(None, None, Some(saved())).unwrap(), saved());
        assert_eq!(choose(Some("http://a.test:8000/"), None, Some(saved())).unwrap(), saved());
        assert!(choose(Some("http://b.test"), None, Some(saved())).is_err());

        let token = "2|given".to_owned().into();
        let other = choose(Some("http://b.test"), Some(&token), Some(saved())).unwrap();
        assert_eq!(other, Login::new("http://b.test", "2|given").unwrap());
    }

    #[test]
    fn an_apps_url_has_the_ingress_port_and_not_the_containers() {
        let fqdn = Some("http://a.test:3000,https://b.test");
        assert_eq!(saved().app_urls(fqdn), ["http://a.test:8080", "https://b.test:8443"]);
        assert_eq!(Login { local: None, ..saved() }.app_urls(fqdn), ["http://a.test", "https://b.test"]);
        assert!(saved().app_urls(None).is_empty());
    }
}
