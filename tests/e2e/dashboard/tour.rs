//! Every page, checked for what makes one look broken. `COOLMESH_SCREENSHOTS` names a folder for pictures of them.

use std::{env, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::User;

const PHONE: u32 = 390;
const DESK: u32 = 1280;
const FLAWS: &str = "const flaws = [];
    if (document.documentElement.scrollWidth > innerWidth) flaws.push('it scrolls sideways');
    const ids = [...document.querySelectorAll('[id]')].map((it) => it.id);
    flaws.push(...ids.filter((id, index) => ids.indexOf(id) !== index).map((id) => `#${id} is there twice`));
    for (const field of document.querySelectorAll('main :is(input:not([type=hidden]), select, textarea)')) {
        if (!field.labels.length && !field.ariaLabel) flaws.push(`${field.name} has no label`);
    }
    return flaws";

impl User<'_> {
    /// Of the page as it stands.
    pub fn look(&self, name: &str) -> Result<()> {
        let folder = env::var_os("COOLMESH_SCREENSHOTS").map(PathBuf::from);
        let all = [(PHONE, "light"), (DESK, "dark"), (DESK, "light")];
        for (width, theme) in all.into_iter().filter(|(_, theme)| folder.is_some() || *theme == "light") {
            self.emulate(width, 800, theme)?;
            let drawn = "await new Promise((it) => requestAnimationFrame(() => setTimeout(it)));";
            let flaws = self.script(&format!("{drawn}{FLAWS}"), json!([]))?;
            ensure!(flaws == json!([]), "{name} at {width} px: {flaws}");
            if let Some(folder) = &folder {
                let height = self.until("document.documentElement.scrollHeight")?.as_u64().unwrap_or(0);
                self.emulate(width, height.min(2400) as u32, theme)?;
                self.script(drawn, json!([]))?;
                self.screenshot(&folder.join(format!("{name}-{width}-{theme}.png")))?;
            }
        }
        self.emulate(DESK, 800, "light")
    }

    /// Each with a name.
    pub fn pages(&self, app: &str) -> Result<Vec<(String, String)>> {
        let first = |list: &str, pointer: &str| {
            let id = self.scene.api(list, None)?.pointer(pointer).context("there is none")?.to_string();
            anyhow::Ok(id.trim_matches('"').to_owned())
        };
        let places = [
            (
                "home",
                String::new(),
                "/ /?q=web /fleet /fleet/cloud /discovery /discovery?name=nearest.web.default /account /account/sessions",
            ),
            ("project", format!("/projects/{}", first("/projects", "/0/uuid")?), " /variables /settings"),
            (
                "environment",
                format!("/environments/{}", first("/projects", "/0/environments/0/uuid")?),
                " /connections /variables /settings /new/git /new/database /new/compose /new/template",
            ),
            ("app", app.into(), " /deployments /logs /domains /variables /storage /schedules /settings"),
            (
                "built",
                format!("/apps/{}", first("/applications?name=shop", "/0/uuid")?),
                " /git /settings /domains",
            ),
            (
                "database",
                format!("/apps/{}", first("/databases", "/0/applications/0/uuid")?),
                " /storage /settings",
            ),
            ("service", format!("/services/{}", first("/services", "/0/uuid")?), " /variables /settings"),
            ("server", format!("/servers/{}", first("/servers", "/0/uuid")?), ""),
            ("member", format!("/team/members/{}", first("/team/members", "/0/id")?), ""),
            (
                "team",
                "/team".into(),
                " /tokens /notifications /variables /credentials /storage /billing /audit /settings",
            ),
            ("installation", "/installation".into(), " /users /teams /sso /nodes /billing /audit"),
        ];
        let pages = places.iter().flat_map(|(name, base, paths)| {
            let page = move |path: &str| {
                (format!("{name}{}", path.replace(['/', '?', '=', '.'], "-")), format!("{base}{path}"))
            };
            paths.split(' ').map(page)
        });
        Ok(pages.collect())
    }

    pub fn tours(&self, app: &str) -> Result<()> {
        self.furnishes(&app.replace("/apps", "/applications"))?;
        for (name, path) in self.pages(app)? {
            self.go(&path)?;
            let status = self.until("performance.getEntriesByType('navigation')[0].responseStatus")?;
            ensure!(status == 200, "{path} answers {status}");
            self.until("!document.body.dataset.stream || 'live' in document.body.dataset")?;
            if matches!(&*name, "app" | "server") {
                self.sees(".chart[data-measure=Memory] strong", "iB")?;
                self.sees(".chart[data-measure=CPU] strong", "core")?;
            }
            self.look(&name)?;
        }
        Ok(())
    }

    /// So that the pages have something on them.
    fn furnishes(&self, app: &str) -> Result<()> {
        let post = |path: &str, body| self.scene.api(path, Some(body));
        let built = json!({
            "name": "shop", "git_repository": "https://forge.test/shop.git", "ports_exposes": 3000, "domains": "https://shop.test",
        });
        let shop = post("/applications/public", built)?["uuid"].take();
        let database = post("/databases/postgresql", json!({"name": "orders"}))?["uuid"].take();
        let database = format!("/databases/{}", database.as_str().context("it has no uuid")?);
        post(&format!("{database}/links"), json!({"target_uuid": shop}))?;
        self.scene.shell("control1", "mkdir -p /var/lib/backups")?;
        post("/storages", json!({"name": "disk", "folder": "/var/lib/backups"}))?;
        post(&format!("{database}/backups"), json!({"frequency": "daily"}))?;
        post("/security/keys", json!({"name": "forge"}))?;
        post("/channels", json!({"name": "alerts", "kind": "slack", "url": "https://chat.test/hook"}))?;
        let task = post(
            &format!("{app}/scheduled-tasks"),
            json!({"name": "report", "command": "date", "frequency": "daily"}),
        )?;
        let task = task["uuid"].as_str().context("it has no uuid")?;
        post(&format!("{app}/scheduled-tasks/{task}/execute"), json!({})).map(drop)
    }
}
