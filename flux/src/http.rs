//! Serves routes over HTTP/1.

use std::{io, pin::pin, time::Duration};

use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_stream::Stream;
use tokio_util::sync::CancellationToken;

use crate::accept;

/// How long a connection may go without a request. Longer than clients keep one in their pools.
const IDLE_LIMIT: Duration = Duration::from_secs(120);

/// After `stop`, each connection ends with the request that it has.
pub async fn serve<Io: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
    incoming: impl Stream<Item = io::Result<Io>> + Unpin,
    routes: axum::Router,
    stop: CancellationToken,
) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT);
    accept::serve(incoming, &stop, |io| {
        let connection = http.serve_connection(TokioIo::new(io), TowerToHyperService::new(routes.clone()));
        let stop = stop.clone();
        // An error here is a caller that left, or that does not speak HTTP and has been told so.
        async move {
            let mut connection = pin!(connection);
            if stop.run_until_cancelled(&mut connection).await.is_none() {
                connection.as_mut().graceful_shutdown();
                connection.await.ok();
            }
        }
    })
    .await;
}
