//! Where a Flux is, and how it proves that it is the right one.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use coolmesh_schema::{agent::KEEP_ALIVE, checked_string, enrolment::Enrolment, pki::FLUX_NAME};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Uri};

use crate::{data_dir, pin::Pin};

checked_string!(
    /// A Flux's gRPC listener.
    FluxUrl,
    "Flux URL",
    "give https://host:port, or http://host:port for no TLS",
    |text| {
        text.parse::<Uri>().is_ok_and(|uri| {
            matches!(uri.scheme_str(), Some("http" | "https")) && uri.path() == "/" && !text.contains(['@', '?'])
        })
    }
);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Address {
    pub url: String,
    trust: Trust,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Trust {
    Plain,
    /// The control plane's CA for its Fluxes, as PEM.
    Enrolled(String),
    /// Read at each attempt, so that it can be replaced while coold runs.
    PinFile(PathBuf),
}

impl Address {
    pub fn enrolled(enrolment: &Enrolment) -> Vec<Self> {
        let trust = || Trust::Enrolled(enrolment.flux_ca.clone());
        enrolment
            .flux
            .iter()
            .map(|address| Self { url: format!("https://{address}"), trust: trust() })
            .collect()
    }

    pub fn given(url: &FluxUrl, pin_file: &Path) -> Self {
        let is_plain = url.as_str().to_ascii_lowercase().starts_with("http:");
        Self {
            url: url.to_string(),
            trust: if is_plain { Trust::Plain } else { Trust::PinFile(pin_file.into()) },
        }
    }

    /// Whether tokens and secrets would cross a network in the clear.
    pub fn is_exposed(&self) -> bool {
        let is_local = |host: &str| {
            host == "localhost"
                || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        };
        self.trust == Trust::Plain && !self.url.parse().is_ok_and(|uri: Uri| uri.host().is_some_and(is_local))
    }

    pub fn endpoint(&self) -> Result<Endpoint> {
        let endpoint = Endpoint::from_shared(self.url.clone())?
            .http2_keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE * 2);
        let tls = ClientTlsConfig::new();
        Ok(match &self.trust {
            Trust::Plain => endpoint,
            Trust::Enrolled(ca) => {
                endpoint.tls_config(tls.ca_certificate(Certificate::from_pem(ca)).domain_name(FLUX_NAME))?
            }
            Trust::PinFile(path) => {
                let pin = data_dir::read(path)?.and_then(|text| Pin::parse(&text)).with_context(|| {
                    format!(
                        "{} must hold Flux's certificate, its CA's, or a SHA-256 of either",
                        path.display()
                    )
                })?;
                endpoint.tls_config_with_verifier(tls, pin.verifier())?
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_a_scheme_a_host_and_a_port() {
        for (good, is_exposed) in
            [("https://flux.test:6443", false), ("http://[::1]:1/", false), ("http://10.0.0.1:1", true)]
        {
            assert_eq!(
                Address::given(&good.parse().unwrap(), "pin".as_ref()).is_exposed(),
                is_exposed,
                "{good}"
            );
        }
        for bad in ["", "flux.test:6443", "ftp://flux.test", "https://flux.test/v1", "https://a:b@flux.test"]
        {
            assert!(bad.parse::<FluxUrl>().is_err(), "{bad}");
        }
    }
}
