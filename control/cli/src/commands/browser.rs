//! Signing in through a provider: the browser brings a grant back to a port of this machine.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::Context as _;
use coolmesh_control::types::SignInOption;
use coolmesh_schema::pki::Fingerprint;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::timeout,
};
use tokio_tungstenite::tungstenite::handshake::client::generate_key;

use super::find;
use crate::{
    Context,
    client::{Client, with_query},
    text,
};

const PATIENCE: Duration = Duration::from_secs(600);
/// A browser may open a connection that it never uses.
const REQUEST_PATIENCE: Duration = Duration::from_secs(2);
const PAGE: &[u8] =
    b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\nconnection: close\r\n\r\nGo back to the terminal.\n";

/// Gives the body for `/auth/exchange`. The grant is of no use without the verifier, which stays here.
pub async fn sign_in(client: &Client, provider: &str, context: &Context) -> anyhow::Result<Value> {
    let options = client.get("/auth/providers").await?;
    let option =
        find::named(("provider", provider), options, |it: &SignInOption| [it.name.clone(), it.url.clone()])?;
    let (listener, verifier) =
        (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, generate_key() + &generate_key());
    let (port, challenge) = (listener.local_addr()?.port(), Fingerprint::of(verifier.as_bytes()));
    let url = with_query(
        &option.url,
        [("port", Some(port.to_string())), ("challenge", Some(challenge.to_string()))],
    );
    context.console.progress(&format!("Open this in a browser on this machine:\n\n  {}\n", text::line(&url)));
    let wait = async {
        loop {
            if let Ok(Some(grant)) = timeout(REQUEST_PATIENCE, grant(listener.accept().await?.0)).await {
                return anyhow::Ok(grant);
            }
        }
    };
    Ok(json!({"grant": timeout(PATIENCE, wait).await.context("nobody signed in")??, "verifier": verifier}))
}

async fn grant(mut stream: TcpStream) -> Option<String> {
    let (mut reader, mut head) = (BufReader::new((&mut stream).take(64 << 10)), String::new());
    while !head.ends_with("\r\n\r\n") {
        reader.read_line(&mut head).await.ok().filter(|read| *read > 0)?;
    }
    let grant = head.strip_prefix("GET /?grant=")?.split(' ').next()?.to_owned();
    let _ = stream.write_all(PAGE).await;
    Some(grant)
}
