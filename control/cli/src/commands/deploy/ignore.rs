//! `.dockerignore`: globs from the folder's root. The last that matches a path or a folder above it decides.

use std::path::Path;

use anyhow::Context;
use globset::{GlobBuilder, GlobMatcher};

#[derive(Default)]
pub struct Ignore(Vec<Rule>);

struct Rule {
    pattern: String,
    glob: GlobMatcher,
    is_exception: bool,
}

impl Ignore {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let text = text.replace("\r\n", "\n");
        let lines = text.split(['\n', '\r']).enumerate().filter(|(_, line)| !line.starts_with('#'));
        let mut rules = Vec::new();
        for (index, line) in lines {
            let (is_exception, pattern) =
                line.trim().strip_prefix('!').map_or((false, line), |rest| (true, rest));
            let pattern = clean(pattern.trim());
            // Docker has no alternatives in braces.
            let glob = GlobBuilder::new(&pattern.replace('{', "[{]").replace('}', "[}]"))
                .literal_separator(true)
                .build();
            let glob = glob.with_context(|| format!("line {}", index + 1))?.compile_matcher();
            rules.extend((!pattern.is_empty()).then_some(Rule { pattern, glob, is_exception }));
        }
        Ok(Self(rules))
    }

    pub fn hides(&self, path: &Path) -> bool {
        let matches = |rule: &&Rule| path.ancestors().any(|path| path != "" && rule.glob.is_match(path));
        self.0.iter().rfind(matches).is_some_and(|rule| !rule.is_exception)
    }

    /// Whether an exception may bring back something in a hidden folder.
    pub fn may_except_within(&self, folder: &Path) -> bool {
        self.0.iter().filter(|rule| rule.is_exception).any(|rule| {
            let fixed = rule.pattern.split('/').take_while(|part| !part.contains(['*', '?', '[', '\\']));
            fixed.zip(folder).all(|(part, name)| name == part)
        })
    }
}

fn clean(pattern: &str) -> String {
    let mut parts = Vec::new();
    for part in pattern.split('/') {
        match part.strip_prefix("**").filter(|suffix| !suffix.is_empty()) {
            _ if matches!(part, "" | ".") => {}
            _ if part == ".." && parts.last().is_some_and(|last| last != "..") => drop(parts.pop()),
            Some(suffix) => parts.push(format!("**/*{}", suffix.trim_start_matches('*'))),
            None => parts.push(part.to_owned()),
        }
    }
    parts.join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_do_to_docker() {
        let file = "# note\r\n/node_modules/ \r\n*.md\r\n!README.md\r\n**/*.key\r\n**.log\r\n*/tmp?\r\n./a/../{b,c}\r\ndocs\r\n! docs/keep\r\n.\r\n";
        let ignore = Ignore::parse(file).unwrap();
        for hidden in [
            "node_modules/x/y.js",
            "NOTES.md",
            "a/b/c.key",
            "c.key",
            "a/b.log",
            "a/tmp1/f",
            "{b,c}",
            "docs/a",
        ] {
            assert!(ignore.hides(Path::new(hidden)), "{hidden}");
        }
        for kept in
            ["a/node_modules", "a/NOTES.md", "README.md", "tmp1", "a/b/tmp1", "b", "docs/keep/a", "# note"]
        {
            assert!(!ignore.hides(Path::new(kept)), "{kept}");
        }
        assert_eq!(["docs", "node_modules"].map(|it| ignore.may_except_within(Path::new(it))), [true, false]);
        assert_eq!(Ignore::parse("a\n[b").err().unwrap().to_string(), "line 2");
    }
}
