//! The HTTP client of a storage. Its URL is a user's, so it dials only addresses that the installation allows,
//! and follows no redirect and no proxy.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use coolmesh_schema::egress::Egress;
use http_body_util::BodyExt;
use object_store::{
    ClientOptions,
    client::{
        HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody,
        HttpService,
    },
};
use reqwest::{
    Url,
    dns::{Addrs, Name, Resolve, Resolving},
};

/// For one part of an upload, and for the answer's head.
const REQUEST_LIMIT: Duration = Duration::from_secs(600);

#[derive(Debug, Clone)]
pub struct Guarded(reqwest::Client);

struct Resolver(Arc<Egress>);

impl Guarded {
    /// Every request must then be to the endpoint's host, or to a name below it.
    pub fn new(endpoint: &Url, egress: Egress) -> anyhow::Result<Self> {
        crate::notify::check_literal(endpoint, &egress)?;
        let client = crate::outbound::client(endpoint.as_str()).read_timeout(REQUEST_LIMIT);
        Ok(Self(client.dns_resolver(Resolver(egress.into())).build()?))
    }
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let egress = self.0.clone();
        Box::pin(async move {
            let addresses: Vec<SocketAddr> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            addresses.iter().try_for_each(|address| egress.check(address.ip()))?;
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

impl HttpConnector for Guarded {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait::async_trait]
impl HttpService for Guarded {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let request = reqwest::Request::try_from(request.map(reqwest::Body::wrap)).map_err(failed)?;
        let response =
            axum::http::Response::<reqwest::Body>::from(self.0.execute(request).await.map_err(failed)?);
        Ok(response.map(|body| HttpResponseBody::new(body.map_err(failed))))
    }
}

/// The kind decides whether it is tried again.
fn failed(error: reqwest::Error) -> HttpError {
    let kind = match &error {
        error if error.is_connect() => HttpErrorKind::Connect,
        error if error.is_timeout() => HttpErrorKind::Timeout,
        _ => HttpErrorKind::Interrupted,
    };
    HttpError::new(kind, std::io::Error::other(crate::outbound::root_cause(error)))
}
