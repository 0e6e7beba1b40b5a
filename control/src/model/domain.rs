//! The addresses at which the ingress answers for an application.

use std::{collections::BTreeMap, fmt, num::NonZeroU16, str::FromStr};

use coolmesh_schema::checked_string;
use serde::{Deserialize, Serialize};

/// Each costs the ingress a look-up for every request.
pub const MAX_PATH_DEPTH: usize = 4;
pub const MAX_ROUTES: usize = 100;
/// It has to fit in the name of a file.
const MAX_TARGET_BYTES: usize = 230;

checked_string!(
    /// Its grammar has no room for Caddy's placeholders or wildcards.
    Domain,
    "domain",
    "use labels of letters, digits and '-' between dots, with no wildcard, and Punycode for other alphabets",
    |text| text.len() <= 250 && text.split('.').all(is_label)
);
checked_string!(
    /// A part of a path prefix.
    Segment,
    "part of a path",
    "use 1 to 100 letters, digits, '.', '_', '~' or '-'",
    |text| {
        text.len() <= 100
            && !matches!(text, "" | "." | "..")
            && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._~-".contains(&b))
    }
);

fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && !text.starts_with('-')
        && !text.ends_with('-')
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
}

/// A domain and a path prefix, which is what one application can hold.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Route {
    pub host: Domain,
    pub path: Vec<Segment>,
    /// It gets a certificate.
    pub is_https: bool,
    /// The alias that it leads to, where a service has several ports with domains.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<coolmesh_schema::names::ServiceName>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routing {
    pub routes: Vec<Route>,
    /// From the first to the second, each a whole domain.
    pub redirects: Vec<(Route, Route)>,
    pub www: Www,
    pub forces_https: bool,
    pub strips_prefix: bool,
}

/// Which of `x` and `www.x` serves, where an application has both. The other redirects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Www {
    Both,
    #[serde(rename = "www")]
    With,
    #[serde(rename = "non-www")]
    Without,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action<'a> {
    Proxy { forces_https: bool, stripped: usize },
    Redirect(&'a Route),
}

impl Default for Routing {
    fn default() -> Self {
        Self {
            routes: Vec::new(),
            redirects: Vec::new(),
            www: Www::Both,
            forces_https: true,
            strips_prefix: true,
        }
    }
}

impl Routing {
    /// All that the application answers at, and how.
    pub fn actions(&self) -> BTreeMap<&Route, Action<'_>> {
        let own = self.routes.iter().map(|route| {
            let stripped = if self.strips_prefix { route.path.len() } else { 0 };
            let proxy = Action::Proxy { forces_https: self.forces_https && route.is_https, stripped };
            (route, self.twin(route).map_or(proxy, Action::Redirect))
        });
        own.chain(self.redirects.iter().map(|(from, to)| (from, Action::Redirect(to)))).collect()
    }

    /// The name of the field at fault, and why.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        if self.www != Www::Both && !self.routes.iter().any(|route| self.twin(route).is_some()) {
            return Err(("redirect", "give the domain both with www. and without".into()));
        }
        for (index, (from, to)) in self.redirects.iter().enumerate() {
            let is_served = self.routes.iter().any(|route| route.is_at(from));
            if is_served || self.redirects[..index].iter().any(|(other, _)| other.host == from.host) {
                return Err(("redirects", format!("{} is given twice", from.host)));
            }
            if self.redirects.iter().any(|(other, _)| other.host == to.host) {
                return Err(("redirects", format!("{} is itself redirected", to.host)));
            }
        }
        let is_long =
            |action| matches!(action, Action::Redirect(to) if to.host.as_str().len() > MAX_TARGET_BYTES);
        if self.redirects.len() > MAX_ROUTES || self.actions().into_values().any(is_long) {
            return Err((
                "redirects",
                format!("give at most {MAX_ROUTES}, to names of {MAX_TARGET_BYTES} bytes at most"),
            ));
        }
        Ok(())
    }

    /// Coolify's `fqdn`.
    pub fn urls(&self) -> Option<String> {
        let urls: Vec<_> = self.routes.iter().map(Route::to_string).collect();
        (!urls.is_empty()).then(|| urls.join(","))
    }

    fn twin(&self, route: &Route) -> Option<&Route> {
        let host = match self.www {
            Www::Both => return None,
            Www::With => format!("www.{}", route.host),
            Www::Without => route.host.as_str().strip_prefix("www.")?.into(),
        };
        self.routes.iter().find(|other| other.host.as_str() == host && other.path == route.path)
    }
}

impl Route {
    /// Reads comma-separated names or URLs. As in Coolify, a port in one is the container's `port`.
    pub fn parse_list(text: &str, port: Option<NonZeroU16>) -> Result<Vec<Self>, String> {
        let mut routes: Vec<Self> = Vec::new();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let route = Self::parse(item, port)?;
            match routes.iter_mut().find(|known| known.is_at(&route)) {
                Some(known) => known.is_https |= route.is_https,
                None => routes.push(route),
            }
            if routes.len() > MAX_ROUTES {
                return Err(format!("an application may have {MAX_ROUTES} domains"));
            }
        }
        Ok(routes)
    }

    fn parse(url: &str, port: Option<NonZeroU16>) -> Result<Self, String> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let is_https = scheme.eq_ignore_ascii_case("https");
        if !is_https && !scheme.eq_ignore_ascii_case("http") {
            return Err("give a name, or an http:// or https:// URL".into());
        }
        let mut parts = rest.trim_end_matches('/').split('/');
        let host = parts.next().unwrap_or_default().to_ascii_lowercase();
        let host = match host.split_once(':') {
            None => &host,
            Some((host, given)) if port.is_some() && given.parse().ok() == port => host,
            Some(_) => return Err("a port in a domain must be the first of ports_exposes".into()),
        };
        let host = host.strip_suffix('.').unwrap_or(host).parse().map_err(|error| format!("{error}"))?;
        let path: Vec<_> =
            parts.map(str::parse).collect::<Result<_, _>>().map_err(|error| format!("{error}"))?;
        if path.len() > MAX_PATH_DEPTH {
            return Err(format!("a path may have {MAX_PATH_DEPTH} parts"));
        }
        Ok(Self { host, path, is_https, service: None })
    }

    pub fn scheme(&self) -> &'static str {
        if self.is_https { "https" } else { "http" }
    }

    /// Empty for a whole domain.
    pub fn prefix(&self) -> String {
        self.path.iter().map(|segment| format!("/{segment}")).collect()
    }

    fn is_at(&self, other: &Self) -> bool {
        (&self.host, &self.path) == (&other.host, &other.path)
    }
}

/// An end of a redirect.
impl FromStr for Route {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let route = Self::parse(text.trim(), None)?;
        route
            .path
            .is_empty()
            .then_some(route)
            .ok_or("a redirect is between whole domains, and keeps the path".into())
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme(), self.host, self.prefix())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn routing(text: &str) -> Result<Routing, String> {
        Route::parse_list(text, NonZeroU16::new(3000)).map(|routes| Routing { routes, ..Routing::default() })
    }

    #[test]
    fn the_ways_that_people_write_a_domain_are_one_domain() {
        let read =
            routing(" Web.Test., http://web.test/ ,HTTPS://web.test:3000,\r\nb.test/API/v1/,").unwrap();
        assert_eq!(read.urls().unwrap(), "https://web.test,http://b.test/API/v1");
        assert_eq!(routing("").unwrap().urls(), None);
    }

    #[test]
    fn nothing_but_a_host_name_and_a_plain_path_gets_through() {
        for bad in [
            "{env.HOME}",
            "*.web.test",
            "a.test\"}]",
            "a b.test",
            "a..test",
            "-a.test",
            "ftp://a.test",
            "a.test/../b.test",
            "a.test//a",
            "a.test/*",
            "a.test/@proxy",
            "a.test/{env.HOME}",
            "a.test/a?b",
            "a.test/1/2/3/4/5",
            "a.test:81",
            "user@a.test",
            "bücher.test",
            "a.test\nb.test",
            &"a".repeat(64),
        ] {
            assert!(routing(bad).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_redirect_needs_somewhere_to_end() {
        let pair = Routing { www: Www::Without, ..routing("https://a.test,www.a.test").unwrap() };
        assert_eq!(pair.actions()[&pair.routes[1]], Action::Redirect(&pair.routes[0]));
        assert_eq!(pair.check(), Ok(()));
        assert_eq!(
            Routing { www: Www::With, ..routing("a.test").unwrap() }.check().unwrap_err().0,
            "redirect"
        );
        for (from, to) in [("a.test", "b.test"), ("b.test", "https://b.test")] {
            let redirects = vec![(from.parse().unwrap(), to.parse().unwrap())];
            assert_eq!(Routing { redirects, ..pair.clone() }.check().unwrap_err().0, "redirects");
        }
    }
}
