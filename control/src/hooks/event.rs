//! What a forge's payload says, in our terms. No I/O.

use coolmesh_schema::git::GitRef;
use serde_json::Value;

use super::Forge;

/// GitHub lists no more commits than this.
const GITHUB_COMMITS: usize = 2048;

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    Push {
        /// The branches and tags that it moved, and did not delete.
        names: Vec<String>,
        /// Absent unless the forge lists them all.
        files: Option<Vec<String>>,
    },
    /// A pull request was opened, or has new commits.
    Proposed {
        number: i64,
        base: String,
        head: Head,
    },
    Closed(i64),
    Other,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Head {
    Branch(GitRef),
    /// A fork's, under a ref of the repository itself.
    Mirrored(GitRef),
    /// A fork's, which only the fork has.
    Elsewhere {
        repository: String,
        branch: GitRef,
    },
}

/// Where a forge puts the parts of a pull request, as JSON pointers.
struct Layout {
    number: &'static str,
    base: &'static str,
    branch: &'static str,
    /// The ids of the two repositories.
    ends: [&'static str; 2],
    mirror: Option<(&'static str, &'static str)>,
}

const GITHUB: Layout = Layout {
    number: "/number",
    base: "/pull_request/base/ref",
    branch: "/pull_request/head/ref",
    ends: ["/pull_request/head/repo/id", "/pull_request/base/repo/id"],
    mirror: Some(("pull", "head")),
};
const GITLAB: Layout = Layout {
    number: "/object_attributes/iid",
    base: "/object_attributes/target_branch",
    branch: "/object_attributes/source_branch",
    ends: ["/object_attributes/source_project_id", "/object_attributes/target_project_id"],
    mirror: Some(("merge-requests", "head")),
};
const BITBUCKET_CLOUD: Layout = Layout {
    number: "/pullrequest/id",
    base: "/pullrequest/destination/branch/name",
    branch: "/pullrequest/source/branch/name",
    ends: ["/pullrequest/source/repository/full_name", "/pullrequest/destination/repository/full_name"],
    mirror: None,
};
const BITBUCKET_SERVER: Layout = Layout {
    number: "/pullRequest/id",
    base: "/pullRequest/toRef/displayId",
    branch: "/pullRequest/fromRef/displayId",
    ends: ["/pullRequest/fromRef/repository/id", "/pullRequest/toRef/repository/id"],
    mirror: Some(("pull-requests", "from")),
};

impl Event {
    /// Absent if the payload lacks what such an event has.
    pub fn read(forge: Forge, name: &str, body: &Value) -> Option<Self> {
        let action = text(body, "/action").or(text(body, "/object_attributes/action")).unwrap_or_default();
        let has_commits = text(body, "/object_attributes/oldrev").is_some();
        match (forge, name, action) {
            (Forge::GitHub | Forge::Gitea, "push", _) | (Forge::GitLab, "Push Hook" | "Tag Push Hook", _) => {
                push(body)
            }
            (
                Forge::GitHub | Forge::Gitea,
                "pull_request",
                "opened" | "reopened" | "synchronize" | "synchronized",
            ) => GITHUB.proposed(body),
            (Forge::GitHub | Forge::Gitea, "pull_request", "closed") => GITHUB.closed(body),
            (Forge::GitLab, "Merge Request Hook", "open" | "reopen") => GITLAB.proposed(body),
            (Forge::GitLab, "Merge Request Hook", "update") if has_commits => GITLAB.proposed(body),
            (Forge::GitLab, "Merge Request Hook", "close" | "merge") => GITLAB.closed(body),
            (Forge::Bitbucket, "repo:push", _) => {
                moved(body.pointer("/push/changes")?, |it| text(it, "/new/name"))
            }
            (Forge::Bitbucket, "pullrequest:created" | "pullrequest:updated", _) => {
                BITBUCKET_CLOUD.proposed(body)
            }
            (Forge::Bitbucket, "pullrequest:fulfilled" | "pullrequest:rejected", _) => {
                BITBUCKET_CLOUD.closed(body)
            }
            (Forge::Bitbucket, "repo:refs_changed", _) => {
                moved(&body["changes"], |it| text(it, "/refId").filter(|_| it["type"] != "DELETE"))
            }
            (Forge::Bitbucket, "pr:opened" | "pr:from_ref_updated", _) => BITBUCKET_SERVER.proposed(body),
            (Forge::Bitbucket, "pr:merged" | "pr:declined" | "pr:deleted", _) => {
                BITBUCKET_SERVER.closed(body)
            }
            _ => Some(Self::Other),
        }
    }
}

pub fn default_branch(body: &Value) -> Option<&str> {
    ["/repository/default_branch", "/project/default_branch", "/repository/mainbranch/name"]
        .iter()
        .find_map(|at| text(body, at))
}

pub fn short_name(name: &str) -> &str {
    name.strip_prefix("refs/heads/").or(name.strip_prefix("refs/tags/")).unwrap_or(name)
}

fn push(body: &Value) -> Option<Event> {
    let is_deleted = text(body, "/after").is_some_and(|commit| commit.bytes().all(|b| b == b'0'));
    let names = Vec::from_iter(Some(short_name(text(body, "/ref")?).to_owned()).filter(|_| !is_deleted));
    let commits = body["commits"].as_array().map_or(&[][..], Vec::as_slice);
    let total =
        ["total_commits", "total_commits_count"].iter().find_map(|name| body[name].as_u64()).unwrap_or(0);
    // A forced push also undoes commits, whose files nobody lists.
    let is_whole = (1..GITHUB_COMMITS).contains(&commits.len())
        && total <= commits.len() as u64
        && body["forced"] != true;
    let lists = commits
        .iter()
        .flat_map(|commit| ["added", "modified", "removed"].map(|name| commit[name].as_array()));
    let files: Vec<_> =
        lists.flatten().flatten().filter_map(|file| Some(file.as_str()?.to_owned())).collect();
    Some(Event::Push { names, files: (is_whole && !files.is_empty()).then_some(files) })
}

fn moved(changes: &Value, name: impl Fn(&Value) -> Option<&str>) -> Option<Event> {
    let names = changes.as_array()?.iter().filter_map(|change| Some(short_name(name(change)?).to_owned()));
    Some(Event::Push { names: names.collect(), files: None })
}

impl Layout {
    fn proposed(&self, body: &Value) -> Option<Event> {
        let (number, branch) = (self.number(body)?, text(body, self.branch)?);
        let [from, to] = self.ends.map(|at| body.pointer(at).filter(|id| !id.is_null()));
        // Whatever is not shown to be the repository's own is a fork's.
        let head = match self.mirror {
            _ if from.is_some() && from == to => Head::Branch(format!("refs/heads/{branch}").parse().ok()?),
            Some((folder, leaf)) => Head::Mirrored(format!("refs/{folder}/{number}/{leaf}").parse().ok()?),
            None => Head::Elsewhere { repository: from?.as_str()?.into(), branch: branch.parse().ok()? },
        };
        Some(Event::Proposed { number, base: text(body, self.base)?.into(), head })
    }

    fn closed(&self, body: &Value) -> Option<Event> {
        self.number(body).map(Event::Closed)
    }

    fn number(&self, body: &Value) -> Option<i64> {
        body.pointer(self.number)?.as_i64().filter(|number| *number > 0)
    }
}

fn text<'a>(body: &'a Value, pointer: &str) -> Option<&'a str> {
    body.pointer(pointer)?.as_str()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_push_lists_its_files_only_if_it_lists_them_all() {
        let files = |more: Value| {
            let mut body = json!({"ref": "refs/heads/main", "after": "1f", "commits": [{"added": ["a"], "removed": null}]});
            body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
            let Some(Event::Push { names, files }) = Event::read(Forge::Gitea, "push", &body) else {
                panic!()
            };
            (names.len(), files.map(|files| files.concat()))
        };
        assert_eq!(files(json!({"total_commits": 1})), (1, Some("a".into())));
        for partial in [
            json!({"total_commits": 6}),
            json!({"total_commits_count": 21}),
            json!({"forced": true}),
            json!({"commits": []}),
        ] {
            assert_eq!(files(partial), (1, None));
        }
        assert_eq!(files(json!({"after": "0000"})).0, 0);
    }

    #[test]
    fn a_pull_request_is_a_forks_unless_it_shows_otherwise() {
        let head = |from: Value| {
            let request =
                json!({"head": {"ref": "main", "repo": from}, "base": {"ref": "main", "repo": {"id": 1}}});
            let body = json!({"action": "opened", "number": 7, "pull_request": request});
            let Some(Event::Proposed { head, .. }) = Event::read(Forge::GitHub, "pull_request", &body) else {
                panic!()
            };
            head
        };
        assert_eq!(head(json!({"id": 1})), Head::Branch("refs/heads/main".parse().unwrap()));
        for other in [json!({"id": 2}), Value::Null] {
            assert_eq!(head(other), Head::Mirrored("refs/pull/7/head".parse().unwrap()));
        }
    }
}
