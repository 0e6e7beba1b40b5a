//! What the doctor found, and how it is shown.

use std::fmt::Write;

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    /// It could not be checked.
    Skipped,
    /// It works today, or the doctor cannot be sure that it does not.
    Warning,
    Broken,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub detail: String,
    /// How to mend it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub advice: String,
    /// Shell lines for root, which can be run as they stand.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
}

impl Finding {
    pub fn ok(check: &'static str, detail: impl Into<String>) -> Self {
        Self::new(Level::Ok, check, detail, "")
    }

    pub fn skipped(check: &'static str, cause: impl Into<String>) -> Self {
        Self::new(Level::Skipped, check, cause, "")
    }

    pub fn warning(check: &'static str, detail: impl Into<String>, advice: impl Into<String>) -> Self {
        Self::new(Level::Warning, check, detail, advice)
    }

    pub fn broken(check: &'static str, detail: impl Into<String>, advice: impl Into<String>) -> Self {
        Self::new(Level::Broken, check, detail, advice)
    }

    pub fn new(
        level: Level,
        check: &'static str,
        detail: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        Self { check, level, detail: detail.into(), advice: advice.into(), commands: Vec::new() }
    }

    /// Adds a command, unless it is there.
    pub fn run(mut self, command: impl Into<String>) -> Self {
        let command = command.into();
        if !self.commands.contains(&command) {
            self.commands.push(command);
        }
        self
    }
}

#[derive(Debug, Serialize)]
pub struct Report {
    /// Whether nothing is broken.
    pub ok: bool,
    pub findings: Vec<Finding>,
}

impl Report {
    /// The worst findings go last, where a terminal leaves them in sight.
    pub fn new(mut findings: Vec<Finding>) -> Self {
        findings.sort_by_key(|finding| finding.level);
        Self { ok: findings.iter().all(|finding| finding.level != Level::Broken), findings }
    }

    pub fn to_text(&self) -> String {
        let mut text = String::new();
        for Finding { check, level, detail, advice, commands } in &self.findings {
            let level = match level {
                Level::Ok => "ok",
                Level::Skipped => "skipped",
                Level::Warning => "WARNING",
                Level::Broken => "BROKEN",
            };
            // Details quote other programs, whose words must not move the cursor.
            let detail = detail.replace(char::is_control, " ");
            let _ = writeln!(text, "{level:<8} {check:<13} {detail}");
            if !advice.is_empty() {
                let _ = writeln!(text, "{:23}{advice}", "");
            }
            for command in commands {
                let _ = writeln!(text, "{:27}{command}", "");
            }
        }
        text
    }
}

/// One word for a shell, whatever the text holds.
pub fn quoted(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-:".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        return text.into();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_broken_finding_fails_the_report_and_it_comes_last() {
        let warning = Finding::warning("pool", "hidden", "Move it.");
        assert!(Report::new(vec![warning, Finding::skipped("kernel", "no list")]).ok);

        let broken = Finding::broken("forwarding", "it is\x1b off", "Turn it on:").run("sysctl -w a=1");
        let report = Report::new(vec![broken, Finding::ok("root", "yes")]);
        assert!(!report.ok);
        let text = report.to_text();
        let lines: Vec<_> = text.lines().map(str::trim).collect();
        let worst = "BROKEN   forwarding    it is  off";
        assert_eq!(lines, ["ok       root          yes", worst, "Turn it on:", "sysctl -w a=1"]);
    }

    #[test]
    fn a_name_stays_one_word_in_a_command() {
        assert_eq!(quoted("/var/lib"), "/var/lib");
        assert_eq!(quoted("it's $(id)"), r"'it'\''s $(id)'");
    }
}
