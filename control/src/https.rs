//! The API and the dashboard over HTTPS, at the installation's own domain.
//!
//! The ports are taken only once there is one, since until then they may be better used by an ingress.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Path, State},
    http::Uri,
    response::Redirect,
    routing::get,
};
use coolmesh_schema::{pki, secret::Secret};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

use crate::{
    error::{Error, Result},
    http::{self, MAX_API_CONNECTIONS, Peer},
    serve::Context,
};

const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy)]
pub struct HttpsOptions {
    pub listen: SocketAddr,
    /// For ACME's challenges, and a redirect.
    pub http_listen: Option<SocketAddr>,
}

#[derive(Clone, Default)]
struct Site {
    has_domain: bool,
    tls: Option<Arc<ServerConfig>>,
}

pub async fn serve(context: Context, options: HttpsOptions, router: Router) {
    let (sender, site) = watch::channel(Site::default());
    let secure = async {
        let listener = bind(options.listen, site.clone()).await;
        http::accept(listener, MAX_API_CONNECTIONS, |stream| {
            answer(stream, site.borrow().tls.clone(), router.clone())
        })
        .await;
    };
    let plain = async {
        let Some(address) = options.http_listen else { return };
        let routes = Router::new().route("/.well-known/acme-challenge/{token}", get(challenge));
        let routes = routes.fallback(redirect).with_state(context.clone());
        let listener = bind(address, site.clone()).await;
        http::accept(listener, MAX_API_CONNECTIONS, |stream| http::answer(stream, routes.clone())).await;
    };
    tokio::join!(follow(&context, sender), secure, plain);
}

/// While the database is away, the last certificate stays.
async fn follow(context: &Context, site: watch::Sender<Site>) {
    let (mut commits, mut served) = (context.store.commits(), None);
    loop {
        let read = async {
            let mut tx = context.store.read().await?;
            let Some((team, domain)) = tx.own_domain().await? else { return Ok(None) };
            tx.bundle(team, &domain).await.map(Some)
        };
        match read.await {
            Ok(found) if found != served => {
                let tls = found.iter().flatten().map(config).next().transpose();
                let tls = tls.inspect_err(|error| tracing::warn!(%error, "cannot serve the certificate"));
                site.send_replace(Site { has_domain: found.is_some(), tls: tls.unwrap_or_default() });
                served = found;
            }
            Ok(_) => {}
            Err(error) => tracing::debug!(%error, "cannot read the installation's certificate"),
        }
        sleep(context.timing.poll).await;
        let _ = timeout(context.timing.slow_tick, commits.changed()).await;
    }
}

fn config(bundle: &Secret) -> anyhow::Result<Arc<ServerConfig>> {
    let pem = bundle.expose().as_bytes();
    let chain = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>()?;
    let builder =
        ServerConfig::builder_with_provider(pki::tls_provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_no_client_auth().with_single_cert(chain, PrivateKeyDer::from_pem_slice(pem)?)?.into())
}

/// A port that is taken must not end the control plane: the plain API is how its owner would mend things.
async fn bind(address: SocketAddr, mut site: watch::Receiver<Site>) -> TcpListener {
    let mut is_reported = false;
    loop {
        drop(site.wait_for(|site| site.has_domain).await);
        match TcpListener::bind(address).await {
            Ok(listener) => return listener,
            Err(error) if !std::mem::replace(&mut is_reported, true) => {
                tracing::warn!(%error, %address, "cannot listen for the installation's domain; still trying");
            }
            Err(_) => {}
        }
        sleep(Duration::from_secs(2)).await;
    }
}

async fn answer(stream: TcpStream, tls: Option<Arc<ServerConfig>>, router: Router) {
    let (Some(tls), peer) = (tls, Peer::of(&stream)) else { return };
    if let Ok(Ok(stream)) = timeout(HANDSHAKE_DEADLINE, TlsAcceptor::from(tls).accept(stream)).await {
        http::answer_peer(stream, router, Some(peer)).await;
    }
}

/// Only for its own domain: an answer for a team's would give that team a certificate for any name that leads here.
async fn challenge(State(context): State<Context>, Path(token): Path<String>) -> Result<String> {
    let own = context.store.read().await?.own_challenge().await?;
    own.filter(|(own, _)| *own == token).map(|(_, answer)| answer).ok_or(Error::NotFound("Challenge"))
}

async fn redirect(State(context): State<Context>, uri: Uri) -> Result<Redirect> {
    let url = context.store.read().await?.settings().await?.public_url;
    let url = url.filter(|url| url.starts_with("https:")).ok_or(Error::NotFound("Route"))?;
    let path = uri.path_and_query().map(|it| it.as_str()).filter(|it| it.starts_with('/') && it.is_ascii());
    Ok(Redirect::permanent(&format!("{url}{}", path.unwrap_or("/"))))
}
