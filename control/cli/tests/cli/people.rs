//! A company's first day, by commands alone.

use serde_json::{Value, json};

use crate::{control_plane::with_console, shell::Shell};

const PASSWORD: &str = "canary pass phrase";

impl Shell {
    /// Runs a command with these lines on its input, as a Windows editor would have saved them.
    async fn typing(&mut self, lines: &[&str], command: &str) -> Value {
        self.stdin = format!("\u{feff}{}\r\n", lines.join("\r\n"));
        self.json(command).await
    }

    async fn is_refused(&self, command: &str, cause: &str) {
        let ran = self.run(command).await;
        assert!(ran.status == 1 && ran.stderr.contains(cause), "{command}: {ran:?}");
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

async fn first_administrator(url: &str, dir: &str) -> Shell {
    let mut shell = Shell::new();
    let secret = shell.run(&format!("setup-secret --data-dir {dir}")).await.stdout;
    shell.typing(&[secret.trim(), PASSWORD], &format!("setup --url {url} --email first@example.test")).await;
    shell
}

#[tokio::test]
async fn somebody_is_invited_granted_a_protected_environment_and_removed_and_the_log_says_so() {
    with_console(async |url, _, dir| {
        let (owner, mut member) = (first_administrator(&url, &dir).await, Shell::new());
        let invitation = owner.json("members invite Dev@example.test --role deployer").await;
        member.typing(&[text(&invitation["secret"]), PASSWORD], &format!("accept --url {url}")).await;
        assert!(member.run("account").await.stdout.contains("Root Team (1): deployer +commands"));

        owner.json("projects create shop").await;
        owner.json("projects protect shop/production").await;
        let deploy = "deploy --detach --name web --image web --environment shop/production";
        member.is_refused(deploy, "protected environment").await;
        owner.json("members grant dev@example.test shop --environment production --role deployer").await;
        member.json(deploy).await;
        let token = member.json("tokens create ci --abilities read,deploy --days 1").await;
        let ci = Shell::at(&url, text(&token["token"]));
        ci.is_refused("apps delete web", "Missing required permissions: write").await;
        owner.json("members revoke dev@example.test shop --environment production").await;
        ci.is_refused("stop web", "protected environment").await;
        owner.json("members remove dev@example.test").await;
        ci.is_refused("apps", "does not accept this token").await;

        let denials = owner.run("audit --denied --actor dev@example.test --export").await.stdout;
        let actions =
            denials.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["action"].take());
        assert_eq!(Vec::from_iter(actions), ["application.stop", "application.delete", "application.apply"]);
        assert_eq!(
            owner.json("events --of environment shop/production").await[0]["message"],
            "By first@example.test"
        );
        assert!(!owner.run("audit --installation --export").await.stdout.contains("canary"));
    })
    .await;
}

#[tokio::test]
async fn an_administrator_sets_up_teams_providers_and_channels_and_lets_a_user_back_in() {
    with_console(async |url, _, dir| {
        let mut shell = first_administrator(&url, &dir).await;
        let (smtp, secret) = (format!("{dir}/smtp.txt"), format!("{dir}/secret.txt"));
        std::fs::write(&smtp, "\u{feff}smtps://user:canary@127.0.0.1:9\r\n").unwrap();
        std::fs::write(&secret, "canary\n").unwrap();
        let flags = format!("--public-url {url}/ --allowed-networks 10.1.2.3/8 --smtp-url-file {smtp} --mail-from a@example.test");
        let settings = shell.json(&format!("settings {flags}")).await;
        assert_eq!(json!([settings["public_url"], settings["allowed_networks"], settings["smtp_host"]]), json!([url, ["10.0.0.0/8"], "127.0.0.1"]));

        std::fs::write(&smtp, "").unwrap();
        shell.is_refused(&format!("settings --smtp-url-file {smtp}"), "is empty").await;
        assert_eq!(shell.json("settings --no-mail").await["smtp_host"], Value::Null);

        let team = shell.json("teams create Shop").await["id"].take();
        assert_eq!(shell.json(&format!("clusters share default {team}")).await[0]["shared_with"], json!([team]));
        let flags = format!("--kind github --client-id id --client-secret-file {secret} --group cn=ops={team}:admin");
        assert_eq!(shell.json(&format!("sso set corp {flags}")).await["groups"][0]["group"], "cn=ops");
        shell.json("sso delete corp").await;
        shell.typing(&["https://hooks.example.test/canary"], "channels add slack ops").await;
        assert_eq!(shell.json("channels set ops --topics disk_full").await["destination"], "hooks.example.test");
        shell.json("channels delete ops").await;

        let reset = shell.json("users reset first@example.test").await;
        shell.typing(&[text(&reset["secret"]), "another pass phrase"], "reset-password").await;
        let login = shell.typing(&["another pass phrase"], "login --email first@example.test --team Shop").await;
        assert_eq!(login["team"]["id"], team);
        assert_eq!(shell.json("account sessions").await, json!([]));
    })
    .await;
}

#[tokio::test]
async fn each_shells_completions_know_the_commands_and_their_values() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Shell::new().run(&format!("completions {shell}")).await.stdout;
        assert!(
            ["uninvite", "smtp-url-file", "reveal_secrets"].iter().all(|word| script.contains(word)),
            "{shell}"
        );
    }
}
