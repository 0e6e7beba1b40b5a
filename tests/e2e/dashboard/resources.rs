//! What a user does with an application once it runs.

use anyhow::{Context, Result};
use coolmesh_lab::WEB_IMAGE;
use serde_json::json;

use super::{ENTER, MARKUP, User};

impl User<'_> {
    pub fn changes_a_variable_and_rolls_back(&self, app: &str) -> Result<()> {
        self.go(&format!("{app}/variables"))?;
        self.until("!document.documentElement.outerHTML.includes('onerror')")?;
        self.follow("button", "Reveal")?;
        assert_eq!(self.sees(".copyable code", "")?, MARKUP);
        self.click("button", "Paste .env")?;
        self.fill("data", "MESSAGE=second\nOTHER=\"unclosed")?;
        self.submit("paste")?;
        self.sees(".fault", "Line 2")?;
        self.look("paste-refused")?;
        self.fill("data", "MESSAGE=second\nOTHER=\"two\nlines\"")?;
        self.submit("paste")?;
        self.sees("td", "OTHER")?;

        self.follow("button", "Deploy")?;
        self.watches_it_succeed("Deploy v2")?;
        assert_eq!(self.sees(".difference", "")?, "env.MESSAGEchangedenv.OTHERadded");
        assert_eq!(self.scene.visit("host1")?.message, "second");
        self.look("deployment")?;
        self.follow("button", "Roll back to v1")?;
        self.watches_it_succeed("Roll back to v")?;
        assert_eq!(self.scene.visit("host1")?.message, MARKUP);
        Ok(())
    }

    pub fn opens_a_terminal_and_searches_the_log(&self, app: &str) -> Result<()> {
        self.go(&format!("{app}/terminal"))?;
        self.sees("#terminal-state", "Connected")?;
        self.press(&format!("echo $((6 * 7)) $TERM; (seq 5000; echo \"$MESSAGE\") >/proc/1/fd/1{ENTER}"))?;
        self.sees(".xterm-rows > div", "42 xterm-256color")?;
        self.look("terminal")?;
        self.press(&format!("exit 3{ENTER}"))?;
        self.sees("#terminal-state", "ended with 3")?;

        self.go(&format!("{app}/logs?lines=10000"))?;
        self.sees(".entry", MARKUP)?;
        self.until("!document.images.length && document.querySelectorAll('.entry').length < 100")?;
        self.press("/321")?;
        self.sees("#log-count", "15 of 5,00")?;
        self.sees(".entry mark", "321")?;
        self.look("logs-search")
    }

    pub fn sees_why_a_deployment_failed(&self, app: &str) -> Result<()> {
        self.go(&format!("{app}/settings"))?;
        self.fill("docker_registry_image_name", &WEB_IMAGE.replace("/web", "/absent"))?;
        self.click("#general-instant_deploy", "")?;
        self.submit("general")?;
        self.sees("main > #live-cause h2", "absent")?;
        self.sees(".timeline .bad", "Pulling")?;
        self.sees("#live-status .badge", "Failed")?;
        self.look("deployment-failed")?;
        self.go(&format!("{app}/settings"))?;
        self.fill("docker_registry_image_name", WEB_IMAGE)?;
        self.submit("general")?;
        self.sees("#note", "Saved").map(drop)
    }

    pub fn connects_two_environments(&self, app: &str) -> Result<()> {
        let home = self.scene.api(&app.replace("/apps", "/applications"), None)?["environment_uuid"].take();
        let file = format!("services:\n  api:\n    image: {WEB_IMAGE}\n    expose: [80]\n");
        self.go(&format!("/environments/{}/new/compose", home.as_str().context("it has no environment")?))?;
        self.fill("name", "billing")?;
        self.fill("docker_compose_raw", &file)?;
        self.submit("new")?;
        self.sees("#live-status .badge", "Succeeded")?;

        self.go("/discovery/firewall")?;
        self.click("[name=source] option", "web")?;
        self.click("[name=target_uuid] option", "billing")?;
        self.follow("button", "Check")?;
        self.sees(".notice", "web cannot reach billing-api")?;
        let check = self.until("location.pathname + location.search")?;
        self.follow("a", "Connect them")?;
        self.drag(".node[data-name=web] .handle", ".node[data-name=billing]")?;
        self.submit("connect")?;
        self.sees(".edge", "web may reach billing-api")?;
        crate::scene::eventually("the firewalls to have the rule", || {
            self.go(check.as_str().unwrap_or_default())?;
            let verdict =
                self.script("return document.querySelector('.notice h2').textContent", json!([]))?;
            (verdict == "web may reach billing-api").then_some(()).context(verdict)
        })?;
        self.sees("td", "A connection leads")?;
        self.sees("td", "TCP 80")?;
        self.look("firewall")?;

        self.go("/discovery")?;
        self.fill("name", "web")?;
        self.follow("button", "Look up")?;
        self.sees(".answer header", "host1, host2, host3")?;
        self.sees(".answer header", "2 addresses")?;
        self.sees(".answer td", "It is healthy").map(drop)
    }
}
