//! What names a git repository and a place in it. None of it can be read as an option or a transport.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::checked_string;

/// `https://`, `http://`, `ssh://` or `user@host:path`, with no password.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct GitUrl(String);

/// It does not quote the URL, which may hold a token.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "give https://host/path, http://host/path, ssh://user@host[:port]/path or user@host:path, with no password"
)]
pub struct InvalidGitUrl;

struct Parts<'a> {
    scheme: &'a str,
    user: Option<&'a str>,
    /// With its port.
    host: &'a str,
    path: &'a str,
}

impl<'a> Parts<'a> {
    fn of(url: &'a str) -> Option<Self> {
        let (scheme, (authority, path)) = match url.split_once("://") {
            Some((scheme, rest)) => (scheme, rest.split_once('/')?),
            None => ("ssh", url.split_once(':').filter(|(authority, _)| authority.contains('@'))?),
        };
        let (user, host) =
            authority.split_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
        Some(Self { scheme, user, host, path })
    }

    fn are_plain(&self) -> bool {
        let is_word = |text: &str, others: &str| {
            !text.is_empty()
                && !text.starts_with('-')
                && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
        };
        let (name, port) = self.host.split_once(':').unwrap_or((self.host, "1"));
        matches!((self.scheme, self.user), ("ssh", _) | ("https" | "http", None))
            && self.user.is_none_or(|user| is_word(user, "._-"))
            && is_word(name, "._-")
            && is_word(port, "")
            && port.parse::<u16>().is_ok()
            && is_word(self.path, "._-/~%+@")
    }
}

impl GitUrl {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `https`, `http` or `ssh`.
    pub fn scheme(&self) -> &str {
        self.parts().scheme
    }

    /// With its port, if it has one.
    pub fn host(&self) -> &str {
        self.parts().host
    }

    /// Another repository on the same server.
    pub fn sibling(&self, path: &str) -> Result<Self, InvalidGitUrl> {
        format!("{}{path}", &self.0[..self.0.len() - self.parts().path.len()]).parse()
    }

    fn parts(&self) -> Parts<'_> {
        Parts::of(&self.0).expect("checked when it was made")
    }
}

impl FromStr for GitUrl {
    type Err = InvalidGitUrl;

    fn from_str(text: &str) -> Result<Self, InvalidGitUrl> {
        let is_fine = text.len() <= 1024 && Parts::of(text).is_some_and(|parts| parts.are_plain());
        is_fine.then(|| Self(text.into())).ok_or(InvalidGitUrl)
    }
}

impl TryFrom<String> for GitUrl {
    type Error = InvalidGitUrl;

    fn try_from(text: String) -> Result<Self, InvalidGitUrl> {
        text.parse()
    }
}

impl fmt::Display for GitUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

checked_string!(
    /// A branch, a tag or a whole ref.
    GitRef,
    "branch",
    "git allows no white space, '..', '@{' or any of ~^:?*[\\, and it cannot start with '-' or '+'",
    |text| {
        text.len() <= 255
            && !text.starts_with(['-', '+'])
            && !text.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
            && !text.contains("..")
            && !text.contains("@{")
            && text.split('/').all(|part| !part.is_empty() && !part.starts_with('.'))
    }
);
checked_string!(
    /// A commit's id, or the start of one.
    Commit,
    "commit",
    "give 7 to 64 lower-case hexadecimal digits",
    |text| (7..=64).contains(&text.len()) && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_forms_are_read() {
        for (text, scheme, host, sibling) in [
            ("https://git.test/a/b.git", "https", "git.test", "https://git.test/c/d"),
            ("http://192.0.2.1:3000/a/My%20App", "http", "192.0.2.1:3000", "http://192.0.2.1:3000/c/d"),
            ("ssh://git@git.test:2222/~a/b", "ssh", "git.test:2222", "ssh://git@git.test:2222/c/d"),
            ("git@git.test:a/b.git", "ssh", "git.test", "git@git.test:c/d"),
        ] {
            let url: GitUrl = text.parse().unwrap();
            assert_eq!(
                (url.scheme(), url.host(), url.sibling("c/d").unwrap().as_str()),
                (scheme, host, sibling)
            );
        }
    }

    #[test]
    fn no_url_is_an_option_a_local_path_or_a_command() {
        for bad in [
            "ext::sh -c id",
            "file:///etc",
            "/srv/repo",
            "git://git.test/a",
            "--upload-pack=id",
            "ssh://-oProxyCommand=id/a",
            "-oProxyCommand=id@git.test:a",
            "git@git.test:-a",
            "git@git.test:a;id",
            "https://git.test/a$(id)",
            "https://user:token@git.test/a",
            "https://git.test/a\nb",
            "https://git.test:x/a",
        ] {
            assert_eq!(bad.parse::<GitUrl>(), Err(InvalidGitUrl), "{bad}");
        }
    }

    #[test]
    fn a_branch_may_be_whatever_git_allows_but_no_option_or_refspec() {
        for good in ["main", "feature/日本", "x$(id)", "refs/pull/7/head"] {
            assert!(good.parse::<GitRef>().is_ok(), "{good}");
        }
        for bad in ["", "--upload-pack=id", "+a", "a:b", "a b", "a..b", "a/", ".a", "a\n", "a@{1}"] {
            assert!(bad.parse::<GitRef>().is_err(), "{bad}");
        }
    }
}
