//! Who sent a delivery, and whether they know the secret. No I/O.

use aws_lc_rs::hmac;
use axum::http::HeaderMap;
use coolmesh_schema::secret::Secret;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Forge {
    Gitea,
    GitHub,
    GitLab,
    Bitbucket,
}

impl Forge {
    /// With the name of its event. Gitea comes first, as it sends GitHub's headers too.
    pub fn of(headers: &HeaderMap) -> Option<(Self, &str)> {
        let marks = [
            (Self::Gitea, "x-gitea-event"),
            (Self::GitHub, "x-github-event"),
            (Self::GitLab, "x-gitlab-event"),
            (Self::Bitbucket, "x-event-key"),
        ];
        marks.into_iter().find_map(|(forge, name)| Some((forge, headers.get(name)?.to_str().ok()?)))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gitea => "gitea",
            Self::GitHub => "github",
            Self::GitLab => "gitlab",
            Self::Bitbucket => "bitbucket",
        }
    }

    /// Always by HMAC-SHA256 of the body as it came, and in constant time.
    pub fn is_genuine(self, headers: &HeaderMap, body: &[u8], secret: &Secret) -> bool {
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes());
        let signed = |name, prefix| {
            let tag = headers
                .get(name)
                .and_then(|value| hex::decode(value.to_str().ok()?.strip_prefix(prefix)?).ok());
            tag.is_some_and(|tag| hmac::verify(&key, body, &tag).is_ok())
        };
        match self {
            Self::Gitea => signed("x-gitea-signature", ""),
            Self::GitHub => signed("x-hub-signature-256", "sha256="),
            Self::Bitbucket => signed("x-hub-signature", "sha256="),
            // GitLab sends the secret itself.
            Self::GitLab => headers.get("x-gitlab-token").is_some_and(|token| {
                hmac::verify(&key, token.as_bytes(), hmac::sign(&key, secret.expose().as_bytes()).as_ref())
                    .is_ok()
            }),
        }
    }
}
