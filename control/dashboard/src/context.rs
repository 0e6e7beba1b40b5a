//! What a page is given, and what it leaves behind besides its markup.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::{Duration, Instant},
};

use coolmesh_control::{
    api::{Need, Place, Rights},
    types::{Account, CSRF_HEADER, Environment, Membership, TEAM_HEADER},
};
use maud::{Markup, html};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    api::{Api, Refusal, Result, encode},
    form::{Form, Typed},
    tail::Tail,
};

/// How long a stream keeps an answer for which hosts have to be asked.
const SLOW: Duration = Duration::from_secs(4);

/// One request, however often its page is rendered.
pub struct Visit {
    pub api: Api,
    pub path: String,
    pub params: HashMap<String, String>,
    pub query: Typed,
    pub theme: Option<String>,
    /// The team that the browser asks for.
    pub team: Option<String>,
    pub slow: Mutex<HashMap<String, (Instant, Value)>>,
}

/// One rendering of a page.
#[derive(Clone)]
pub struct Cx {
    pub visit: Arc<Visit>,
    pub api: Api,
    pub account: Option<Arc<Account>>,
    pub team: Option<Arc<Membership>>,
    pub sent: Option<Arc<Sent>>,
    /// Only its live parts will be used.
    pub is_refresh: bool,
    pub gathered: Arc<Mutex<Gathered>>,
}

/// The form that this request brought, and what came of it.
pub struct Sent {
    pub form: String,
    pub typed: Typed,
    pub outcome: Option<Result<Value, Refusal>>,
}

#[derive(Default)]
pub struct Gathered {
    /// The one that was sent, once the page has declared it.
    pub form: Option<Form>,
    /// A form has shown why it was refused.
    pub is_explained: bool,
    pub regions: Vec<Region>,
    pub tail: Option<Tail>,
    /// The query of the page's stream, if it is not the page's own.
    pub live_query: Option<String>,
}

pub struct Region {
    pub id: String,
    pub version: u64,
    pub markup: Markup,
}

impl Cx {
    pub fn anonymous(visit: Arc<Visit>) -> Self {
        let api = visit.api.clone();
        Self {
            visit,
            api,
            account: None,
            team: None,
            sent: None,
            is_refresh: false,
            gathered: Arc::default(),
        }
    }

    /// With the user's rights as they are by now. A team that they have left gives way to their first.
    pub async fn identified(self) -> Result<Self, Refusal> {
        let account: Account = self.api.get("/account").await?;
        let asked = account.teams.iter().find(|it| Some(it.team_id.to_string()) == self.visit.team);
        let team = asked.or(account.teams.first()).cloned().map(Arc::new);
        let mut api = self.api.counted();
        if let Some(team) = &team {
            api = api.with(TEAM_HEADER, &team.team_id.to_string());
        }
        Ok(Self { api, account: Some(account.into()), team, ..self })
    }

    /// For rendering again.
    pub fn afresh(&self) -> Self {
        Self { gathered: Arc::default(), ..self.clone() }
    }

    /// The API, for a change. The token is the form's, so that the API judges it.
    pub fn acting(&self, typed: &Typed) -> Api {
        let api = self.api.clone().with(CSRF_HEADER, typed.one("_csrf"));
        if self.team.is_some() { api.with(TEAM_HEADER, typed.one("_team")) } else { api }
    }

    pub fn csrf_token(&self) -> &str {
        self.account.as_ref().and_then(|it| it.csrf_token.as_ref()).map_or("", |token| token.expose())
    }

    pub async fn get<T: DeserializeOwned>(&self, path: impl AsRef<str>) -> Result<T> {
        Ok(self.api.get(path.as_ref()).await?)
    }

    /// Asking for what one may not have would be recorded as a denial.
    pub async fn get_if<T: DeserializeOwned + Default>(&self, may: bool, path: impl AsRef<str>) -> Result<T> {
        if may { self.get(path).await } else { Ok(T::default()) }
    }

    /// For what hosts have to be asked. The first rendering goes without, so that no host can hold up a page.
    pub async fn get_slow<T: DeserializeOwned>(&self, path: impl AsRef<str>) -> Result<Option<T>> {
        let path = path.as_ref();
        if !self.is_refresh {
            return Ok(None);
        }
        let kept = self.visit.slow.lock().get(path).filter(|(at, _)| at.elapsed() < SLOW).cloned();
        let (at, value) = match kept {
            Some(kept) => kept,
            None => self.get(path).await.map(|value| (Instant::now(), value))?,
        };
        let read = T::deserialize(&value).ok();
        self.visit.slow.lock().insert(path.into(), (at, value));
        Ok(read)
    }

    /// A part of the page's path, fit to stand in another.
    pub fn param(&self, name: &str) -> String {
        self.visit.params.get(name).map(|value| encode(value)).unwrap_or_default()
    }

    pub fn query(&self, name: &str) -> &str {
        self.visit.query.one(name).trim()
    }

    /// This page's address, with one value of its query set.
    pub fn url_with(&self, name: &str, value: &str) -> String {
        let others = self.visit.query.0.iter().filter(|(own, _)| own != name && !own.starts_with('_'));
        let pairs = others.map(|(name, value)| (&**name, &**value)).chain([(name, value)]);
        let pairs = pairs.filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        format!("{}?{query}", self.visit.path).trim_end_matches('?').into()
    }

    pub fn url(&self) -> String {
        self.url_with("", "")
    }

    /// These decide only what is offered. What is done, the API decides.
    pub fn may(&self, need: Need) -> bool {
        self.rights().allows(need, Place::TEAM)
    }

    pub fn may_in(&self, need: Need, environment: &Environment) -> bool {
        let Environment { project_uuid, uuid, is_protected, .. } = environment;
        let place =
            Place { project: Some(project_uuid), environment: Some(uuid), is_protected: *is_protected };
        self.rights().allows(need, place)
    }

    pub fn rights(&self) -> Rights {
        let user = self.account.as_ref().and_then(|account| account.user.as_ref());
        Rights {
            membership: self.team.as_ref().map(|team| (team.team_id, team.access.clone())),
            abilities: None,
            is_person: user.is_some(),
            is_administrator: user.is_some_and(|user| user.is_administrator),
        }
    }

    /// What the API answered to this form, if it has just succeeded.
    pub fn outcome<T: DeserializeOwned>(&self, form: &str) -> Option<T> {
        let sent = self.sent.as_ref().filter(|sent| sent.form == form)?;
        T::deserialize(sent.outcome.as_ref()?.as_ref().ok()?).ok()
    }

    /// A part that is sent again whenever it differs.
    pub fn live(&self, id: &str, markup: Markup) -> Markup {
        self.live_by(id, hash(&markup.0), markup)
    }

    /// A part that is sent again only when `key` differs: a list whose items are live by themselves.
    pub fn live_by(&self, id: &str, key: impl Hash, markup: Markup) -> Markup {
        let id = format!("live-{id}");
        let whole = html! { div.live id=(id) { (markup) } };
        self.gathered.lock().regions.push(Region { id, version: hash(key), markup });
        whole
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
