//! The styles and scripts, all of which are in the binary.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

use axum::{
    extract::Path,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};

macro_rules! own {
    ($($name:literal),*) => { concat!($(include_str!(concat!("../assets/", $name))),*) };
}

/// With its licence, which must travel with it.
macro_rules! fetched {
    ($package:literal, $file:literal) => {
        concat!(
            "/*\n",
            include_str!(concat!(env!("OUT_DIR"), "/", $package, "/LICENSE")),
            "*/\n",
            include_str!(concat!(env!("OUT_DIR"), "/", $package, "/", $file))
        )
    };
}

const FILES: [(&str, &str); 11] = [
    ("style.css", own!("base.css", "layout.css", "parts.css", "forms.css", "figures.css")),
    ("icon.svg", own!("icon.svg")),
    ("main.js", own!("main.js")),
    ("forms.js", own!("forms.js")),
    ("live.js", own!("live.js")),
    ("log.js", own!("log.js")),
    ("graph.js", own!("graph.js")),
    ("terminal.js", own!("terminal.js")),
    ("xterm.css", fetched!("xterm", "css/xterm.css")),
    ("xterm.js", fetched!("xterm", "lib/xterm.mjs")),
    ("addon-fit.js", fetched!("addon-fit", "lib/addon-fit.mjs")),
];

/// It follows from the content, so a browser may keep a file for good. xterm.js counts by its length, as
/// reading all of it would make it resident on a control plane that opens no terminal.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    for (name, text) in FILES {
        if name == "xterm.js" { text.len().hash(&mut hasher) } else { text.hash(&mut hasher) }
    }
    format!("{:x}", hasher.finish())
});

pub fn version() -> &'static str {
    &VERSION
}

pub fn url(name: &str) -> String {
    format!("/assets/{}/{name}", version())
}

/// While control nodes are being upgraded, a page may ask one for another's version. That is not kept.
pub async fn serve(Path((asked, name)): Path<(String, String)>) -> Response {
    let Some((_, text)) = FILES.iter().find(|file| file.0 == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let media = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let keep = if asked == version() { "public, max-age=31536000, immutable" } else { "no-store" };
    let headers = [
        (header::CONTENT_TYPE, media),
        (header::CACHE_CONTROL, keep),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, *text).into_response()
}
