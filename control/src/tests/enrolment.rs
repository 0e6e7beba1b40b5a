//! Joining and renewing, over real TLS.

use std::{collections::HashSet, sync::Arc};

use coolmesh_schema::{
    enrolment::{Enrolment, JOIN_PATH, JoinToken, RENEW_PATH, RenewRequest},
    pki::{self, Fingerprint, HostCertificate},
    primitives::VERBS,
    secret::Secret,
    token::{AUDIENCE, HostClaims, LIFETIME_SECS},
};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use rustls::{ClientConfig, RootCertStore};
use serde_json::json;
use tokio::{io::AsyncReadExt, net::TcpStream};
use tokio_rustls::TlsConnector;

use super::harness::{Plane, text};

fn key() -> Secret {
    pki::generate_host_key().unwrap()
}

#[tokio::test]
async fn a_host_gets_a_subnet_seeds_and_credentials_that_flux_and_peers_can_check() {
    let plane = Plane::new().await;
    let first = plane.join(&plane.join_token(json!({})).await, &key(), 1).await.unwrap();
    let token = plane.join_token(json!({"name": "given", "region": "eu"})).await;
    let second = plane.join(&token, &key(), 2).await.unwrap();

    assert_eq!(
        (&*first.name, first.subnet.to_string(), first.seeds),
        ("own-name", "10.210.0.0/24".into(), vec![])
    );
    assert_eq!((&*second.name, second.region.as_str()), ("given", "eu"));
    assert_eq!(
        json!([second.subnet, second.seeds, second.flux]),
        json!(["10.210.1.0/24", ["192.0.2.1:1"], ["127.0.0.1:6443"]])
    );
    let binding = HostCertificate::parse(&pki::der(&second.certificate).unwrap()).unwrap().binding;
    assert_eq!((&binding.id, binding.subnet), (&second.host_id, second.subnet));

    let public = std::fs::read(plane.dir.path().join("data/flux/jwt.pub")).unwrap();
    let mut validation = Validation::new(Algorithm::ES256);
    validation.set_audience(&[AUDIENCE]);
    let key = DecodingKey::from_ec_pem(&public).unwrap();
    let claims = jsonwebtoken::decode::<HostClaims>(second.jwt.expose(), &key, &validation).unwrap().claims;
    assert_eq!((claims.sub, claims.exp - claims.iat, &*claims.team_id), (second.host_id, LIFETIME_SECS, "1"));
    assert_eq!(claims.caps, VERBS);
}

#[tokio::test]
async fn the_listener_shows_each_cluster_its_own_ca_and_takes_only_its_secrets() {
    let plane = Plane::new().await;
    let cluster = plane.ok("POST /clusters", json!({"name": "b"})).await;
    let (a, b) =
        (plane.join_token(json!({})).await, plane.join_token(json!({"cluster_uuid": cluster["uuid"]})).await);
    assert_ne!(a.ca, b.ca);
    for token in [&a, &b] {
        let mut roots = RootCertStore::empty();
        roots.add(pki::der(&plane.ca(token).await).unwrap().into()).unwrap();
        let config = ClientConfig::builder_with_provider(pki::tls_provider());
        let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let socket = TcpStream::connect(&token.address).await.unwrap();
        let connector = TlsConnector::from(Arc::new(config.with_no_client_auth()));
        let stream = connector.connect(token.server_name().try_into().unwrap(), socket).await.unwrap();
        let [_, ca] = stream.get_ref().1.peer_certificates().unwrap() else { panic!("a leaf and its CA") };
        assert_eq!(Fingerprint::of(ca), token.ca);
    }
    let crossed = JoinToken { secret: a.secret, ..b };
    assert_eq!(plane.join(&crossed, &key(), 1).await.unwrap_err().0, 403);
}

#[tokio::test]
async fn a_token_serves_one_key_even_in_a_race_and_that_key_may_repeat() {
    let plane = Plane::new().await;
    let (token, keys) = (plane.join_token(json!({})).await, [key(), key()]);
    let (winner, enrolment, (status, message)) =
        match tokio::join!(plane.join(&token, &keys[0], 1), plane.join(&token, &keys[1], 1)) {
            (Ok(enrolment), Err(refusal)) => (&keys[0], enrolment, refusal),
            (Err(refusal), Ok(enrolment)) => (&keys[1], enrolment, refusal),
            other => panic!("{other:?}"),
        };
    assert!(status == 403 && message.contains("already been used"), "{message}");
    let again = plane.join(&token, winner, 1).await.unwrap();
    assert_eq!((again.host_id, again.subnet), (enrolment.host_id, enrolment.subnet));
}

#[tokio::test]
async fn an_expired_token_is_refused() {
    let plane = Plane::new().await;
    let token = plane.join_token(json!({"expires_in": 60})).await;
    plane.sql("UPDATE servers SET join_expires_at = join_expires_at - 60000").await;
    let (status, message) = plane.join(&token, &key(), 1).await.unwrap_err();
    assert!(status == 403 && message.contains("has expired"), "{message}");
}

#[tokio::test]
async fn a_host_renews_by_its_own_key_until_it_is_removed() {
    let plane = Plane::new().await;
    let (token, own) = (plane.join_token(json!({})).await, key());
    let joined = plane.join(&token, &own, 1).await.unwrap();
    let renew = async |key: &Secret| {
        let (host_id, csr) = (joined.host_id.clone(), pki::signing_request(key).unwrap());
        plane
            .dial(
                &token,
                RENEW_PATH,
                &RenewRequest { host_id, csr, mesh_address: ([192, 0, 2, 9], 1).into() },
            )
            .await
    };
    let renewed: Enrolment = serde_json::from_value(renew(&own).await.1).unwrap();
    assert!(renewed.jwt != joined.jwt && renewed.subnet == joined.subnet);
    assert_eq!(plane.get("/servers").await[0]["ip"], "192.0.2.9");
    assert_eq!(renew(&key()).await.0, 403);

    plane.ok(&format!("DELETE /servers/{}", joined.host_id), "").await;
    assert_eq!(renew(&own).await.0, 403);
    assert_eq!(plane.join(&token, &own, 1).await.unwrap_err().0, 403);
    let next = plane.join(&plane.join_token(json!({})).await, &key(), 1).await.unwrap();
    assert!(next.subnet != joined.subnet && next.seeds.is_empty(), "its certificate still claims the subnet");
}

#[tokio::test]
async fn hosts_that_join_together_get_different_subnets_until_the_pool_is_empty() {
    let plane = Plane::new().await;
    let cluster = plane
        .ok("POST /clusters", json!({"name": "small", "pool": "10.9.0.0/24", "subnet_prefix": 26}))
        .await;
    let join = async || {
        plane.join(&plane.join_token(json!({"cluster_uuid": cluster["uuid"]})).await, &key(), 1).await
    };
    let joined = futures_util::future::join_all([join(), join(), join(), join()]).await;
    assert_eq!(joined.into_iter().map(|host| host.unwrap().subnet).collect::<HashSet<_>>().len(), 4);
    assert_eq!(join().await.unwrap_err(), (409, "the pool 10.9.0.0/24 has no /26 left".into()));
}

#[tokio::test]
async fn a_bad_request_is_refused_with_its_cause_and_does_not_spend_the_token() {
    let plane = Plane::new().await;
    let token = plane.join_token(json!({})).await;
    let body = |csr: String| json!({"secret": token.secret, "csr": csr, "hostname": "h", "mesh_address": "192.0.2.1:1"});
    let (status, answer) = plane.dial(&token, JOIN_PATH, &body("not PEM".into())).await;
    assert!(status == 400 && text(&answer["message"]).contains("signing request"), "{answer}");
    assert_eq!(plane.dial(&token, JOIN_PATH, &body("x".repeat(16 << 10))).await.0, 413);
    assert_eq!(plane.join(&token, &key(), 0).await.unwrap_err().0, 400);
    assert!(plane.join(&token, &key(), 1).await.is_ok());
}

#[tokio::test]
async fn a_connection_that_says_nothing_is_closed() {
    let plane = Plane::new().await;
    let mut silent = TcpStream::connect(&*plane.context().enrolment_address).await.unwrap();
    let closed = tokio::time::timeout(std::time::Duration::from_secs(90), silent.read(&mut [0])).await;
    assert_eq!(closed.unwrap().unwrap(), 0);
}
