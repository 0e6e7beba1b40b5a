//! The host names that the ingress routes.

use std::num::NonZeroU16;

use coolmesh_schema::checked_string;

const MAX_DOMAINS: usize = 100;

checked_string!(
    /// Its grammar has no room for Caddy's placeholders or wildcards.
    Domain,
    "domain",
    "use labels of letters, digits and '-' between dots, with no wildcard, and Punycode for other alphabets",
    |text| text.len() <= 253 && text.split('.').all(is_label)
);

fn is_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && !text.starts_with('-')
        && !text.ends_with('-')
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
}

impl Domain {
    /// Reads comma-separated names or URLs. As in Coolify, a port in one is the container's `port`.
    pub fn parse_list(text: &str, port: Option<NonZeroU16>) -> Result<Vec<Self>, String> {
        let mut domains = Vec::new();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let domain = Self::parse_url(&item.to_ascii_lowercase(), port)?;
            if !domains.contains(&domain) {
                domains.push(domain);
            }
            if domains.len() > MAX_DOMAINS {
                return Err(format!("an application may have {MAX_DOMAINS} domains"));
            }
        }
        Ok(domains)
    }

    fn parse_url(url: &str, port: Option<NonZeroU16>) -> Result<Self, String> {
        if url.starts_with("https://") {
            return Err("the ingress does not serve HTTPS; give an http:// URL or a bare name".into());
        }
        let rest = url.strip_prefix("http://").unwrap_or(url).trim_end_matches('/');
        if rest.contains('/') {
            return Err("the ingress routes whole host names over HTTP; give no path or other scheme".into());
        }
        let host = match rest.split_once(':') {
            None => rest,
            Some((host, given)) if port.is_some() && given.parse().ok() == port => host,
            Some(_) => return Err("a port in a domain must be the first of ports_exposes".into()),
        };
        host.strip_suffix('.').unwrap_or(host).parse().map_err(|error| format!("{error}"))
    }

    /// Coolify's `fqdn`.
    pub fn urls(domains: &[Self]) -> Option<String> {
        let urls: Vec<_> = domains.iter().map(|domain| format!("http://{domain}")).collect();
        (!urls.is_empty()).then(|| urls.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Option<String>, String> {
        Domain::parse_list(text, NonZeroU16::new(3000)).map(|domains| Domain::urls(&domains))
    }

    #[test]
    fn the_ways_that_people_write_a_domain_are_one_domain() {
        let read = parse(" Web.Test., http://web.test/ ,HTTP://web.test:3000,\r\nb.test,");
        assert_eq!(read.unwrap().unwrap(), "http://web.test,http://b.test");
        assert_eq!(parse(""), Ok(None));
    }

    #[test]
    fn nothing_but_a_host_name_gets_through() {
        for bad in [
            "{env.HOME}",
            "*.web.test",
            "a.test\"}]",
            "a b.test",
            "a..test",
            "-a.test",
            "https://a.test",
            "ftp://a.test",
            "a.test/api",
            "a.test:81",
            "user@a.test",
            "bücher.test",
            "a.test\nb.test",
            &"a".repeat(64),
        ] {
            assert!(parse(bad).is_err(), "{bad:?}");
        }
    }
}
