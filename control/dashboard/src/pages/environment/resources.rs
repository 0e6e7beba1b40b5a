//! Lists of applications, services and databases.

use std::collections::HashMap;

use coolmesh_control::types::{EnvironmentId, ResourceKind, Summary};
use maud::{Markup, html};

use crate::ui::{self, Icon, text};

pub fn url(resource: &Summary) -> String {
    match (resource.kind, &resource.parts[..]) {
        (ResourceKind::Service, _) => format!("/services/{}", resource.uuid),
        (_, [part]) => format!("/apps/{}", part.uuid),
        _ => format!("/databases/{}", resource.uuid),
    }
}

pub fn icon(resource: &Summary) -> Icon {
    match resource.kind {
        ResourceKind::Application => Icon::Application,
        ResourceKind::Service => Icon::Service,
        ResourceKind::Database => Icon::Database,
    }
}

/// `wanted` is in lower case.
pub fn matches(resource: &Summary, wanted: &str) -> bool {
    let mut texts = [&resource.name].into_iter().chain(&resource.fqdn).chain(&resource.source);
    texts.any(|text| text.to_lowercase().contains(wanted))
}

/// With `homes`, each says where it is in place of what it runs.
pub fn table<'a>(
    resources: impl Iterator<Item = &'a Summary>,
    homes: Option<&HashMap<&EnvironmentId, String>>,
    otherwise: Markup,
) -> Markup {
    let row = |it: &Summary| {
        let detail = homes.and_then(|homes| homes.get(&it.environment_uuid)).or(it.source.as_ref()).cloned();
        let detail = detail.unwrap_or_else(|| text::count(it.parts.len(), "service"));
        cells![
            html! { div.iconed { (icon(it)) div { (ui::titled(ui::link(url(it), &it.name), detail)) } } },
            ui::health_badge(&it.status, it.is_wanted),
            format!("{} of {}", it.serving, it.replicas),
            ui::domains(it.fqdn.as_deref()),
        ]
    };
    ui::table(&["Name", "Health", "Replicas", "Domains"], resources.map(row), otherwise)
}
