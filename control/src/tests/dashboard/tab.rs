//! As much of a browser as it takes to follow links and send forms.

use std::collections::{BTreeMap, BTreeSet};

use reqwest::header;

use crate::tests::{
    callers::Caller,
    harness::{Plane, client},
};

pub type Fields = Vec<(String, String)>;

pub struct Tab {
    http: reqwest::Client,
    origin: String,
    pub cookie: String,
}

pub struct Reply {
    pub status: u16,
    pub headers: header::HeaderMap,
    pub html: String,
}

impl Tab {
    pub fn new(plane: &Plane, caller: &Caller) -> Self {
        let cookie = caller.0.get(header::COOKIE).map_or("", |cookie| cookie.to_str().unwrap()).into();
        Self { http: client().build().unwrap(), origin: plane.origin(), cookie }
    }

    pub fn request(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        self.http
            .request(method.parse().unwrap(), format!("{}{path}", self.origin))
            .header(header::COOKIE, &self.cookie)
    }

    pub async fn get(&self, path: &str) -> Reply {
        Reply::of(self.request("GET", path)).await
    }

    pub async fn post(&self, path: &str, fields: &Fields) -> Reply {
        Reply::of(self.request("POST", path).body(encoded(fields))).await
    }

    /// Sends the form of this id as the page has it, with these fields typed in.
    pub async fn send(&self, path: &str, page: &Reply, form: &str, typed: &[(&str, &str)]) -> Reply {
        let mut fields =
            page.forms().remove(form).unwrap_or_else(|| panic!("no form {form}: {}", page.html)).1;
        fields.retain(|(name, _)| typed.iter().all(|it| it.0 != name));
        fields.extend(typed.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        self.post(path, &fields).await
    }

    /// Every page that links lead to from the front page.
    pub async fn crawl(&self) -> BTreeMap<String, Reply> {
        let (mut pages, mut next) = (BTreeMap::new(), BTreeSet::from(["/".to_owned()]));
        while let Some(path) = next.pop_first() {
            let reply = self.get(&path).await;
            assert!([200, 303].contains(&reply.status), "{path}: {} {}", reply.status, reply.html);
            let links =
                tags(&reply.html, "a").filter_map(|tag| attribute(tag, "href")).chain(reply.location());
            let own = Vec::from_iter(links.filter(|link| link.starts_with('/') && !link.contains("/export")));
            pages.insert(path, reply);
            next.extend(own.into_iter().filter(|link| !pages.contains_key(link)));
        }
        pages
    }
}

impl Reply {
    pub async fn of(request: reqwest::RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        Self {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            html: response.text().await.unwrap(),
        }
    }

    pub fn location(&self) -> Option<String> {
        Some(self.headers.get(header::LOCATION)?.to_str().unwrap().into())
    }

    /// By id, those that can be sent: each one's action, and what it would send untouched.
    pub fn forms(&self) -> BTreeMap<String, (String, Fields)> {
        let whole = self.html.split("<form ").skip(1).map(|rest| rest.split("</form>").next().unwrap());
        let form =
            |html: &str| (attribute(html, "id").unwrap(), (attribute(html, "action").unwrap(), fields(html)));
        whole.filter(|html| html.contains("method=\"post\"") && html.contains("<button")).map(form).collect()
    }

    /// The text of each element that starts so.
    pub fn texts(&self, start: &str) -> Vec<String> {
        self.html.split(start).skip(1).map(|rest| unescape(rest.split('<').next().unwrap())).collect()
    }
}

pub fn encoded(fields: &Fields) -> String {
    let url = reqwest::Url::parse_with_params("http://form.test", fields).unwrap();
    url.query().unwrap().into()
}

fn fields(form: &str) -> Fields {
    let is_sent = |tag: &&str| !tag.contains("type=\"checkbox\"") || tag.contains(" checked");
    let inputs =
        tags(form, "input").filter(is_sent).map(|tag| (tag, attribute(tag, "value").unwrap_or("on".into())));
    let content = |name: &str| {
        Vec::from_iter(
            form.split(&format!("<{name}")).skip(1).map(|it| it.split(&format!("</{name}")).next().unwrap()),
        )
    };
    let areas = content("textarea").into_iter().map(|it| (it, unescape(&it.split_once('>').unwrap().1[1..])));
    let selects = content("select").into_iter().filter_map(|it| {
        let chosen = tags(it, "option").find(|tag| tag.contains(" selected")).or(tags(it, "option").next())?;
        Some((it, attribute(chosen, "value")?))
    });
    inputs.chain(areas).chain(selects).map(|(tag, value)| (attribute(tag, "name").unwrap(), value)).collect()
}

fn tags<'a>(html: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    let own =
        html.split('<').filter_map(move |tag| tag.strip_prefix(name).filter(|rest| rest.starts_with(' ')));
    own.map(|rest| rest.split('>').next().unwrap())
}

fn attribute(tag: &str, name: &str) -> Option<String> {
    Some(unescape(tag.split_once(&format!(" {name}=\""))?.1.split('"').next()?))
}

fn unescape(text: &str) -> String {
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&quot;", "\"").replace("&amp;", "&")
}
