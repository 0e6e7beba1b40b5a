//! A Laravel that answers each post as the test says.

use axum::{
    Json,
    http::{HeaderMap, StatusCode, Uri},
};
use serde_json::Value;
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
};

use super::{Rig, soon};

pub const LARAVEL_TOKEN: &str = "laravel-s3cret";

pub struct Laravel(mpsc::Receiver<Post>);

pub struct Post {
    pub path: String,
    pub body: Value,
    headers: HeaderMap,
    status: oneshot::Sender<StatusCode>,
}

impl Laravel {
    /// With a Flux that reports to it.
    pub async fn start(flags: &[&str]) -> (Self, Rig) {
        let (posts, received) = mpsc::channel(16);
        let take = async move |uri: Uri, headers: HeaderMap, Json(body): Json<Value>| {
            let (status, answered) = oneshot::channel();
            posts.send(Post { path: uri.path().into(), body, headers, status }).await.ok();
            answered.await.unwrap_or(StatusCode::GONE)
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("--laravel-api-url=http://{}/app/", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(take)).into_future());
        let token = format!("--laravel-api-token={LARAVEL_TOKEN}");
        (Self(received), Rig::start(&[&[url.as_str(), &token], flags].concat()).await)
    }

    pub async fn next(&mut self) -> Post {
        let mut post = soon(self.0.recv()).await.unwrap();
        assert_eq!(post.headers["authorization"], format!("Bearer {LARAVEL_TOKEN}"));
        assert_eq!(post.headers["accept"], "application/json");
        post.path = post.path.strip_prefix("/app/api/v1/internal/").unwrap().into();
        post
    }

    /// The body of the next post, which must be a status.
    pub async fn status(&mut self, answer: u16) -> Value {
        let post = self.next().await;
        assert_eq!(post.path, "flux/resource-status");
        post.answer(answer)
    }
}

impl Post {
    pub fn answer(self, status: u16) -> Value {
        self.status.send(status.try_into().unwrap()).ok();
        self.body
    }
}
