//! Keeping the responder up with what changes around it.

use std::{path::PathBuf, sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::{sync::watch, time::sleep};

use super::{HostResolvers, responder::Responder};
use crate::network::knock;

/// Spaces out the scans of the view during a burst of changes.
const VIEW_PAUSE: Duration = Duration::from_millis(250);
const FILE_PAUSE: Duration = Duration::from_secs(2);

pub async fn view(responder: Arc<Responder>, mut changed: watch::Receiver<u64>) {
    while changed.changed().await.is_ok() {
        responder.follow_view();
        let standing = responder.sight().standing();
        let answers = join_all(standing.iter().map(|(_, gateway)| knock(*gateway))).await;
        for ((host, _), answered) in standing.iter().zip(answers) {
            if answered {
                changed.mark_changed();
            } else {
                responder.sight().found_silent(host);
            }
        }
        sleep(VIEW_PAUSE).await;
    }
}

/// Polls, because the file is often a link into a folder that comes and goes, which inotify loses.
pub async fn resolv_conf(responder: Arc<Responder>, path: PathBuf, mut known: Vec<u8>) {
    loop {
        sleep(FILE_PAUSE).await;
        // A file that is missing or empty is being replaced.
        let Ok(text) = std::fs::read(&path) else { continue };
        if text != known && !text.is_empty() {
            responder.set_upstreams(HostResolvers::parse(&String::from_utf8_lossy(&text)).upstreams);
            known = text;
        }
    }
}
