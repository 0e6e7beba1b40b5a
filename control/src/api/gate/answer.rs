//! What handlers return. Each type also describes itself, for the OpenAPI document.

use std::{marker::PhantomData, time::Duration};

use axum::{
    Json,
    body::Body,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use utoipa::{
    ToSchema,
    openapi::{RefOr, Schema},
};

pub trait Answer: IntoResponse + 'static {
    const IS_LIST: bool = false;

    fn shape() -> Shape;
}

pub struct Shape {
    pub statuses: &'static [u16],
    /// A media type and its schema.
    pub content: Option<(&'static str, Value)>,
    /// The named schemas that it refers to.
    pub components: Vec<(String, RefOr<Schema>)>,
}

impl Shape {
    pub fn json<T: ToSchema>(statuses: &'static [u16]) -> Self {
        let mut components = vec![(T::name().into_owned(), T::schema())];
        T::schemas(&mut components);
        let schema = json!({"$ref": format!("#/components/schemas/{}", T::name())});
        Self { statuses, content: Some(("application/json", schema)), components }
    }

    fn bare(statuses: &'static [u16]) -> Self {
        Self { statuses, content: None, components: Vec::new() }
    }

    fn map(self, change: impl FnOnce(Value) -> (&'static str, Value)) -> Self {
        Self { content: self.content.map(|(_, schema)| change(schema)), ..self }
    }
}

pub struct Created<T>(pub T);
/// With whether it was created.
pub struct Saved<T>(pub bool, pub T);
#[derive(Serialize)]
pub struct List<T>(pub Vec<T>);
/// JSON values, one a line, for as long as the sender lives.
pub struct Lines<T>(BoxStream<'static, std::io::Result<String>>, PhantomData<T>);
pub struct Redirect(pub String);
pub struct Upgrade(pub Response);
/// With the values of `Set-Cookie`.
pub struct WithCookie<A>(pub Vec<String>, pub A);

/// No script can read it, and another site can have it sent only by a link. With no time left, it is deleted.
pub fn cookie(name: &str, value: &str, lifetime: Duration) -> String {
    format!("{name}={value}; Path=/; Max-Age={}; Secure; HttpOnly; SameSite=Lax", lifetime.as_secs())
}

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(items.into_iter().collect())
    }
}

impl<T> Lines<T> {
    pub fn new(lines: mpsc::Receiver<String>) -> Self {
        Self(ReceiverStream::new(lines).map(Ok).boxed(), PhantomData)
    }

    /// Unless `finished` is sent, the answer breaks off, so that a part cannot pass for the whole.
    pub fn whole_if(self, finished: oneshot::Receiver<()>) -> Self {
        let end = stream::once(finished)
            .map(|finished| finished.map(|()| String::new()).map_err(std::io::Error::other));
        Self(self.0.chain(end).boxed(), PhantomData)
    }
}

impl<T: Serialize + ToSchema + 'static> Answer for Json<T> {
    fn shape() -> Shape {
        Shape::json::<T>(&[200])
    }
}

impl Answer for &'static str {
    fn shape() -> Shape {
        Shape { content: Some(("text/plain", json!({"type": "string"}))), ..Shape::bare(&[200]) }
    }
}

impl<T: Serialize> IntoResponse for Created<T> {
    fn into_response(self) -> Response {
        Saved(true, self.0).into_response()
    }
}

impl<T: Serialize + ToSchema + 'static> Answer for Created<T> {
    fn shape() -> Shape {
        Shape::json::<T>(&[201])
    }
}

impl<T: Serialize + ToSchema + 'static> Answer for Created<List<T>> {
    fn shape() -> Shape {
        Shape { statuses: &[201], ..List::<T>::shape() }
    }
}

impl<T: Serialize> IntoResponse for Saved<T> {
    fn into_response(self) -> Response {
        (if self.0 { StatusCode::CREATED } else { StatusCode::OK }, Json(self.1)).into_response()
    }
}

impl<T: Serialize + ToSchema + 'static> Answer for Saved<T> {
    fn shape() -> Shape {
        Shape::json::<T>(&[200, 201])
    }
}

impl<T: Serialize> IntoResponse for List<T> {
    fn into_response(self) -> Response {
        Json(self.0).into_response()
    }
}

impl<T: Serialize + ToSchema + 'static> Answer for List<T> {
    const IS_LIST: bool = true;

    fn shape() -> Shape {
        Shape::json::<T>(&[200]).map(|items| ("application/json", json!({"type": "array", "items": items})))
    }
}

impl<T> IntoResponse for Lines<T> {
    fn into_response(self) -> Response {
        let body = Body::from_stream(self.0);
        ([(header::CONTENT_TYPE, "application/x-ndjson")], body).into_response()
    }
}

impl<T: ToSchema + 'static> Answer for Lines<T> {
    fn shape() -> Shape {
        Shape::json::<T>(&[200]).map(|line| ("application/x-ndjson", line))
    }
}

impl IntoResponse for Redirect {
    fn into_response(self) -> Response {
        (StatusCode::SEE_OTHER, [(header::LOCATION, self.0)]).into_response()
    }
}

impl Answer for Redirect {
    fn shape() -> Shape {
        Shape::bare(&[303])
    }
}

impl IntoResponse for Upgrade {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Answer for Upgrade {
    fn shape() -> Shape {
        Shape::bare(&[101])
    }
}

impl<A: IntoResponse> IntoResponse for WithCookie<A> {
    fn into_response(self) -> Response {
        let cookies = self.0.into_iter().map(|cookie| (header::SET_COOKIE, cookie));
        (axum::response::AppendHeaders(cookies), self.1).into_response()
    }
}

impl<A: Answer> Answer for WithCookie<A> {
    fn shape() -> Shape {
        A::shape()
    }
}
