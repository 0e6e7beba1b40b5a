//! A route: what it needs, what it reads and what it answers. The router, the OpenAPI document and the
//! tests of access are all made from these.

use axum::{
    extract::Request,
    http::Method,
    response::{IntoResponse, Response},
};
use futures_util::{FutureExt, TryFutureExt, future::BoxFuture};

use super::{Answer, Call, Shape, Visit};
use crate::{
    api::fields::{Declared, Fields},
    error::Result,
    model::Need,
    serve::Context,
};

type Handle<A, B> = Box<dyn Fn(A, B) -> BoxFuture<'static, Result<Response>> + Send + Sync>;

pub enum Handler {
    Fields(Handle<Call, Fields>),
    /// It takes the body, or the connection, for itself.
    Raw(Handle<Call, Request>),
    /// For somebody who has yet to sign in.
    Open(Handle<Visit, Fields>),
    /// It reads no row, and so is open to all.
    Static(fn(&Context) -> Result<Response>),
}

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    /// OpenAPI's `operationId`, and the action in the audit log.
    pub id: &'static str,
    pub need: Need,
    pub fields: Declared,
    pub shape: fn() -> Shape,
    pub handler: Handler,
}

impl Route {
    /// `line` is a method, a path and an id.
    pub fn new<A: Answer, F>(line: &'static str, need: Need, handle: fn(Call, Fields) -> F) -> Self
    where
        F: Future<Output = Result<A>> + Send + 'static,
    {
        Self::of::<A>(line, need, Handler::Fields(boxed(handle)))
    }

    pub fn raw<A: Answer, F>(line: &'static str, need: Need, handle: fn(Call, Request) -> F) -> Self
    where
        F: Future<Output = Result<A>> + Send + 'static,
    {
        Self::of::<A>(line, need, Handler::Raw(boxed(handle)))
    }

    pub fn open<A: Answer, F>(line: &'static str, handle: fn(Visit, Fields) -> F) -> Self
    where
        F: Future<Output = Result<A>> + Send + 'static,
    {
        Self::of::<A>(line, Need::Identity, Handler::Open(boxed(handle)))
    }

    pub fn fixed<A: Answer>(line: &'static str, answer: fn(&Context) -> Result<Response>) -> Self {
        Self::of::<A>(line, Need::Identity, Handler::Static(answer))
    }

    /// See [`Declared`].
    pub fn reads(mut self, fields: &'static str) -> Self {
        self.fields.add(fields);
        self
    }

    pub fn is_open(&self) -> bool {
        matches!(self.handler, Handler::Open(_) | Handler::Static(_))
    }

    fn of<A: Answer>(line: &'static str, need: Need, handler: Handler) -> Self {
        let mut words = line.split(' ');
        let mut word = || words.next().expect("a route has a method, a path and an id");
        let (method, path, id) = (word().parse().expect("a route starts with a method"), word(), word());
        let mut fields = Declared::default();
        if A::IS_LIST {
            fields.add("skip:integer take:integer");
        }
        Self { method, path, id, need, fields, shape: A::shape, handler }
    }
}

fn boxed<X: 'static, Y: 'static, A: Answer, F>(handle: fn(X, Y) -> F) -> Handle<X, Y>
where
    F: Future<Output = Result<A>> + Send + 'static,
{
    Box::new(move |who, input| handle(who, input).map_ok(IntoResponse::into_response).boxed())
}
