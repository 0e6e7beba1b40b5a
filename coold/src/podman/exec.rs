//! Programs that are run in a container beside its own.

use anyhow::Result;
use coolmesh_schema::{checked_string, names::ContainerName, primitives::ContainersExec};
use reqwest::{
    Method, Upgraded,
    header::{CONNECTION, UPGRADE},
};
use serde::Deserialize;
use serde_json::json;

use super::{Podman, broken, send};

/// The API cannot turn detaching off, and its default holds back each Ctrl-P. Nobody types these.
const DETACH_KEYS: &str = "ctrl-^,ctrl-@,ctrl-],ctrl-^,ctrl-_,ctrl-@,ctrl-],ctrl-_";

checked_string!(
    /// One run of such a program.
    ExecId, "exec id", "it is hexadecimal", |text| text.bytes().all(|b| b.is_ascii_hexdigit())
);

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct ExecState {
    pub running: bool,
    pub exit_code: i32,
}

impl Podman {
    pub async fn create_exec(&self, container: &ContainerName, request: &ContainersExec) -> Result<ExecId> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Made {
            id: ExecId,
        }
        let body = json!({
            "Cmd": request.command,
            "Env": request.env,
            "User": request.user,
            "WorkingDir": request.working_dir,
            "Tty": request.tty,
            "AttachStdin": request.takes_input(),
            "AttachStdout": true,
            "AttachStderr": true,
            "DetachKeys": DETACH_KEYS,
        });
        let request = self.request(Method::POST, &format!("/containers/{container}/exec")).json(&body);
        Ok(send(request).await?.json::<Made>().await?.id)
    }

    /// Gives its input and output. A terminal's output is bare, and any other is in [`super::Frames`].
    pub async fn start_exec(&self, id: &ExecId, request: &ContainersExec) -> Result<Upgraded> {
        let body = json!({"Tty": request.tty, "h": request.rows, "w": request.cols});
        let request = self.request(Method::POST, &format!("/exec/{id}/start")).json(&body);
        let response = send(request.header(CONNECTION, "Upgrade").header(UPGRADE, "tcp")).await?;
        Ok(response.upgrade().await.map_err(broken)?)
    }

    pub async fn resize_exec(&self, id: &ExecId, rows: u16, cols: u16) -> Result<()> {
        send(self.request(Method::POST, &format!("/exec/{id}/resize?h={rows}&w={cols}"))).await.map(drop)
    }

    pub async fn inspect_exec(&self, id: &ExecId) -> Result<ExecState> {
        self.get(&format!("/exec/{id}/json")).await
    }
}
