//! What the clients of users' URLs and of providers' APIs have in common.

use std::time::Duration;

use reqwest::{Client, ClientBuilder, redirect};

/// It follows no redirect and uses no proxy, since either would be a hop that nothing had checked. For plain
/// HTTP it reads no certificates, which a machine may lack.
pub fn client(url: &str) -> ClientBuilder {
    let client = Client::builder().user_agent("coolmesh").no_proxy().redirect(redirect::Policy::none());
    let client = if url.starts_with("https:") { client } else { client.tls_certs_only([]) };
    client.connect_timeout(Duration::from_secs(10))
}

/// For a provider's API, whose address is the operator's choice and no user's.
pub fn provider_client(url: &str) -> reqwest::Result<Client> {
    client(url).timeout(Duration::from_secs(25)).build()
}

/// Without the URL, which may be a secret, and without the layers of "error sending request" above it.
pub fn root_cause(error: reqwest::Error) -> String {
    anyhow::Error::new(error.without_url()).root_cause().to_string()
}
