//! The dashboard in Chromium, from the first visit to a viewer's.

mod resources;
mod tour;

use anyhow::{Context, Result, ensure};
use coolmesh_lab::{CADDY_IMAGE, Impairment, Options, WEB_IMAGE, browser::Browser};
use serde_json::json;

use crate::scene::{Scene, in_lab};

const PASSWORD: &str = "a long pass phrase";
const ENTER: &str = "\u{e007}";
/// It would run, if it were ever taken for markup.
const MARKUP: &str = "<img src=x onerror=alert(1)>";

struct User<'a> {
    scene: &'a Scene,
    tab: Browser,
}

impl std::ops::Deref for User<'_> {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.tab
    }
}

#[test]
fn a_newcomer_runs_a_cluster_from_the_browser() -> Result<()> {
    let options = Options { hosts: 2, regions: vec!["eu".parse()?, "us".parse()?], ..Options::default() };
    in_lab(&options, |scene| {
        scene.link(
            &options.regions[0],
            &options.regions[1],
            Impairment { delay_ms: 20, loss_percent: 0.0 },
        )?;
        let user = User { scene, tab: Browser::open(scene)? };
        user.makes_the_administrator()?;
        user.adds_a_server()?;
        let app = user.deploys_the_first_app()?;
        user.changes_a_variable_and_rolls_back(&app)?;
        user.opens_a_terminal_and_searches_the_log(&app)?;
        user.sees_why_a_deployment_failed(&app)?;
        user.connects_two_environments(&app)?;
        user.tours(&app)?;
        user.sees_a_partition_and_a_power_cut()?;
        user.invites_a_viewer_who_can_change_nothing(&app)?;
        user.signs_in_from_the_console()?;
        assert_eq!(user.errors()?, [""; 0]);
        Ok(())
    })
}

impl User<'_> {
    fn path(&self) -> Result<String> {
        Ok(self.until("location.pathname")?.as_str().unwrap_or_default().into())
    }

    fn submit(&self, form: &str) -> Result<()> {
        self.follow(&format!("#{form} button:not([type])"), "")
    }

    fn open_console_link(&self) -> Result<String> {
        let url = format!("COOLMESH_URL={}", self.origin);
        let link = self.scene.run("control1", &["env", &url, "coolmesh", "dashboard"])?;
        let path = link.trim().strip_prefix(&self.origin).context("the link leads elsewhere")?;
        self.go(path).map(|()| path.into())
    }

    /// Runs `act` while the page stays open, and fails if it was loaded again.
    fn without_a_reload(&self, act: impl FnOnce() -> Result<()>) -> Result<()> {
        self.until("'live' in document.body.dataset && (window.isTheSame = true)")?;
        act()?;
        ensure!(self.script("return window.isTheSame", json!([]))? == true, "the page was loaded again");
        Ok(())
    }

    fn makes_the_administrator(&self) -> Result<()> {
        self.go("/fleet")?;
        assert_eq!(self.path()?, "/login");
        self.look("login")?;
        for page in ["forgot", "reset", "accept", "verify", "enter", "nowhere"] {
            self.go(&format!("/{page}"))?;
            self.look(page)?;
        }
        self.open_console_link()?;
        self.until("!location.hash")?;
        self.fill("email", "admin@example.test")?;
        self.fill("name", "Admin")?;
        self.fill("password", "short")?;
        self.submit("setup")?;
        self.sees(".fault", "12")?;
        self.until("document.activeElement.matches('[name=password][aria-invalid]')")?;
        self.until("document.querySelector('[name=email]').value === 'admin@example.test'")?;
        self.look("setup")?;
        self.fill("password", PASSWORD)?;
        self.leaving(|| self.press(ENTER))?;
        self.sees("h2", "Get started")?;
        self.look("first-run")
    }

    fn adds_a_server(&self) -> Result<()> {
        self.follow("a.button", "Add another")?;
        self.fill("region", "eu")?;
        self.look("server-new")?;
        self.submit("add")?;
        let line = self.sees(".copyable code", "sudo coold join ")?;
        self.look("server-join")?;
        self.without_a_reload(|| {
            let host = self.scene.add_bare()?;
            self.scene.shell(
                &host,
                &format!("{} --ingress-image {CADDY_IMAGE}", line.trim_start_matches("sudo ")),
            )?;
            self.sees(".notice", "host3 is ready for apps").map(drop)
        })?;
        self.follow("a.button", "Continue")
    }

    fn sees_a_partition_and_a_power_cut(&self) -> Result<()> {
        let state = |host: &str, word| self.sees(&format!(".tile[data-name={host}] .badge"), word).map(drop);
        self.go("/fleet")?;
        self.without_a_reload(|| {
            self.sees(".trip", " ms")?;
            self.sees(".tile", "Read from here")?;
            // The mesh's port alone, so that the control plane still reaches both sides.
            let cut = "nft 'table inet parted { chain in { type filter hook input priority -9; meta l4proto udp drop; }; }'";
            self.scene.shell("host2", cut)?;
            self.sees(".notice", "The mesh is parted into 2 sides")?;
            self.sees(".trip.cut", "cut")?;
            self.look("fleet-parted")?;
            self.scene.shell("host2", "nft delete table inet parted")?;
            state("host2", "Up")?;
            self.until("!document.querySelector('.notice')")?;
            self.scene.off("host3")?;
            self.sees(".notice", "host3 is down")?;
            self.sees(".tile.bad[data-name=host3]", "Mesh down")?;
            self.until("!document.querySelector('.tile[data-name=host3]').textContent.includes('connected')")?;
            self.look("fleet-down")
        })
    }

    fn invites_a_viewer_who_can_change_nothing(&self, app: &str) -> Result<()> {
        self.go("/team")?;
        self.click("button", "Invite")?;
        self.fill("email", "viewer@example.test")?;
        self.click("option", "Viewer")?;
        self.click("label.check", "Set commands")?;
        self.look("invite")?;
        self.submit("invite")?;
        let link = self.sees(".copyable code", &self.origin)?;
        let pages = self.pages(app)?;
        self.click(".menu summary", "")?;
        self.follow("button", "Sign out")?;
        self.go(link.trim_start_matches(&self.origin))?;
        self.fill("password", PASSWORD)?;
        self.submit("register")?;
        self.sees("h1", "Projects")?;

        let own = ["/account", "/team/tokens", "/team/settings"];
        for (_, path) in pages.iter().filter(|(_, path)| own.iter().all(|it| !path.starts_with(it))) {
            self.go(path)?;
            let offered = "return [...document.querySelectorAll('main form[method=post] :enabled:not([type=hidden])')].length";
            assert_eq!(self.script(offered, json!([]))?, 0, "{path} offers the viewer a change");
        }
        self.go(&format!("{app}/settings"))?;
        self.look("viewer")?;
        let forge = "const form = new FormData(document.forms['sign-out']);
            form.set('_form', 'stop');
            return fetch(location.href, { method: 'POST', body: new URLSearchParams(form) }).then((it) => it.status)";
        assert_eq!(self.script(forge, json!([]))?, 403);
        let denial = &self.scene.api("/audit?is_denied=true&action=application.stop", None)?[0];
        assert_eq!(denial["actor"], "viewer@example.test");
        Ok(())
    }

    fn signs_in_from_the_console(&self) -> Result<()> {
        let link = self.open_console_link()?;
        self.sees(".menu b", "Admin")?;
        self.go(&link)?;
        self.sees(".notice.bad", "").map(drop)
    }

    fn deploys_the_first_app(&self) -> Result<String> {
        self.follow("a.button", "Deploy an app")?;
        for (name, text) in [
            ("name", "web"),
            ("docker_registry_image_name", WEB_IMAGE),
            ("ports_exposes", "eighty"),
            ("domains", "web.test"),
            ("replicas", "2"),
            ("env", &format!("# pasted\nexport MESSAGE='{MARKUP}'")),
        ] {
            self.fill(name, text)?;
        }
        self.submit("new")?;
        self.until("document.activeElement.matches('[name=ports_exposes][aria-invalid]')")?;
        self.look("new-refused")?;
        self.fill("ports_exposes", "80")?;
        self.submit("new")?;
        self.watches_it_succeed("Deploy v1")?;
        assert_eq!(self.scene.visit("host1")?.message, MARKUP);
        self.follow("a.button", "Overview")?;
        self.path()
    }

    fn watches_it_succeed(&self, title: &str) -> Result<()> {
        self.sees("h1", title)?;
        self.without_a_reload(|| {
            self.sees("#live-status .badge", "Succeeded")?;
            self.sees(".timeline", "Moving traffic")?;
            self.sees(".entry", "is running").map(drop)
        })
    }
}
