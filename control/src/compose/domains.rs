//! Which domains lead to which ports of which services.
//!
//! The addresses are settled before any service is read, since every service may refer to them.

use std::{collections::BTreeMap, num::NonZeroU16};

use super::{
    Project,
    magic::{Magic, identifier},
    reader::Reader,
    service::Draft,
    template,
    yaml::{Node, Value},
};
use crate::model::{Alias, Route};

const MAX_MENTIONS: usize = 2000;
const HTTP: NonZeroU16 = NonZeroU16::new(80).expect("it is not zero");

/// Gives a URL for an id that has none yet.
pub type Namer<'a> = &'a dyn Fn(&str) -> String;

/// A `SERVICE_URL_*` or `SERVICE_FQDN_*` that a service has.
struct Mention {
    node: Node,
    service: String,
    id: String,
    port: Option<NonZeroU16>,
    path: String,
    is_declared: bool,
    /// Among those of its service.
    place: usize,
}

#[derive(Default)]
pub struct Domains {
    /// By service.
    routes: BTreeMap<String, Vec<(Route, Option<NonZeroU16>)>>,
}

/// Whether an entry of `environment` asks for a domain, and does not just have such a name.
pub fn declares(entry: &Node) -> bool {
    let asks = matches!(entry.value, Value::Null)
        || entry.raw().is_some_and(|text| text.is_empty() || text.starts_with('/'));
    asks && matches!(Magic::of(&entry.key), Some(Magic::Address { .. }))
}

fn mentions(service: &Node) -> Vec<Mention> {
    let mut all = Vec::new();
    let mut add = |node: &Node, name: &str, path: &str, is_declared| {
        if let Some(Magic::Address { id, port, .. }) = Magic::of(name) {
            let path = path.trim().trim_end_matches('/').into();
            all.push(Mention {
                place: all.len(),
                node: node.with(Value::Null),
                service: service.key.to_string(),
                id,
                port,
                path,
                is_declared,
            });
        }
    };
    for entry in
        service.get("environment").map(Node::entries).unwrap_or_default().iter().filter(|it| declares(it))
    {
        add(entry, &entry.key, entry.raw().unwrap_or_default(), true);
    }
    service.walk(&mut |node| {
        let text = node.raw().filter(|_| *node.key != *"content").unwrap_or_default();
        template::visit(text, 8, &mut |name, _| add(node, name, "", false));
    });
    all
}

/// A URL, and the container's port that it names.
fn parse(url: &str) -> Result<(Route, Option<NonZeroU16>), String> {
    let host = url.split_once("://").map_or(url, |(_, rest)| rest).split('/').next().unwrap_or_default();
    let port = host.split_once(':').and_then(|(_, port)| port.parse().ok());
    Ok((Route::parse_list(url, port)?.pop().ok_or("give a domain")?, port))
}

impl Domains {
    pub fn settle(reader: &mut Reader, project: &Project, services: &[Node], namer: Namer) -> Self {
        let mut domains = Self::default();
        for (name, urls) in &project.urls {
            let Some(service) = services.iter().find(|it| *it.key == **name) else { continue };
            let parsed = urls.split(',').map(str::trim).filter(|url| !url.is_empty()).map(parse).collect();
            domains.routes.insert(name.clone(), reader.check(service, parsed).unwrap_or_default());
        }
        let mut by_id: BTreeMap<String, Vec<Mention>> = BTreeMap::new();
        for (count, mention) in services.iter().flat_map(mentions).enumerate() {
            if count == MAX_MENTIONS {
                reader.refuse(&mention.node, format!("addresses may be mentioned {MAX_MENTIONS} times"));
                break;
            }
            by_id.entry(mention.id.clone()).or_default().push(mention);
        }
        let (given, mut groups) = (domains.routes.clone(), Vec::from_iter(by_id.into_values()));
        for mentions in &mut groups {
            // Services often share their variables, so the first at each path is the likeliest owner.
            mentions.sort_by_key(|it| (!it.is_declared, identifier(&it.service) != it.id, it.port.is_none()));
        }
        groups.sort_by_key(|mentions| (mentions[0].node.line, mentions[0].place));
        let mut unclaimed = given;
        for mentions in &groups {
            domains.settle_one(reader, mentions, &mut unclaimed, namer);
        }
        domains
    }

    /// For the mentions of one id. It takes the first of its owner's given URLs that fits and is not yet taken.
    fn settle_one(
        &mut self,
        reader: &mut Reader,
        mentions: &[Mention],
        unclaimed: &mut BTreeMap<String, Vec<(Route, Option<NonZeroU16>)>>,
        namer: Namer,
    ) -> Option<()> {
        let first = &mentions[0];
        let mut owners: Vec<&Mention> = Vec::new();
        for mention in mentions.iter().filter(|it| it.is_declared == first.is_declared) {
            owners.extend(Some(mention).filter(|it| owners.iter().all(|owner| owner.path != it.path)));
        }
        let main = *owners.iter().min_by_key(|it| it.path.len())?;
        let port_of = |owner: &Mention| {
            owner.port.or(mentions.iter().filter(|it| it.service == owner.service).find_map(|it| it.port))
        };
        let given = unclaimed.get_mut(&main.service).and_then(|urls| {
            let place = urls.iter().position(|(_, port)| port.is_some() && *port == port_of(main));
            let place =
                place.or(urls.iter().position(|(_, port)| port.is_none() || port_of(main).is_none()))?;
            Some(urls.remove(place))
        });
        let (site, given_port) = match given {
            Some(given) => {
                self.routes.get_mut(&main.service)?.retain(|known| *known != given);
                given
            }
            None => address(reader, &main.node, &main.id, namer)?,
        };
        for owner in owners {
            let (route, _) = reader.check(&owner.node, parse(&format!("{site}{}", owner.path)))?;
            let is_main = std::ptr::eq(owner, main);
            if is_main {
                reader.variables.derived.insert(format!("SERVICE_URL_{}", main.id), route.to_string());
                reader
                    .variables
                    .derived
                    .insert(format!("SERVICE_FQDN_{}", main.id), format!("{}{}", route.host, route.prefix()));
            }
            self.routes
                .entry(owner.service.clone())
                .or_default()
                .push((route, given_port.filter(|_| is_main).or(port_of(owner))));
        }
        Some(())
    }

    /// Gives the service its routes. `usual_port` is what the file's header says.
    pub fn route(
        &mut self,
        reader: &mut Reader,
        draft: &mut Draft,
        usual_port: Option<NonZeroU16>,
        namer: Namer,
    ) {
        let mut routes = self.routes.remove(draft.name()).unwrap_or_default();
        if routes.is_empty() && draft.web_port.is_some() {
            routes.extend(address(reader, &draft.node, &identifier(draft.name()), namer));
        }
        if draft.stacked.is_on_host_network || routes.is_empty() {
            draft.spec.ports.extend(draft.listens.first());
            return;
        }
        let named = routes.iter().find_map(|(_, port)| *port).or(draft.web_port);
        let own = named.unwrap_or_else(|| {
            let port = probed_port(draft).or(draft.listens.first().copied()).or(usual_port).unwrap_or(HTTP);
            reader.note(
                &draft.node,
                format!("its domain leads to port {port}; to choose another, write it in the domain"),
            );
            port
        });
        draft.spec.ports.push(own);
        // A guess is no ground for failing a deployment.
        draft.spec.probe.enabled |= named.is_some();
        for (mut route, port) in routes {
            if let Some(port) = port.filter(|port| *port != own) {
                let name = super::service::label(&format!("port-{port}-{}", draft.label));
                route.service = Some(name.clone());
                draft.stacked.aliases.retain(|known| known.name != name);
                draft.stacked.aliases.push(Alias { name, port: Some(port) });
            }
            draft.spec.routing.routes.push(route);
        }
    }
}

/// The one in the id's variable, or else a new one, which that variable then keeps.
fn address(reader: &mut Reader, node: &Node, id: &str, namer: Namer) -> Option<(Route, Option<NonZeroU16>)> {
    let [url, host] =
        ["URL", "FQDN"].map(|form| reader.variables.set_by_user(&format!("SERVICE_{form}_{id}")));
    let set =
        [reader.check(node, url)?, reader.check(node, host)?].into_iter().flatten().find(|it| !it.is_empty());
    let url = set.unwrap_or_else(|| reader.variables.keep(&format!("SERVICE_URL_{id}"), namer(id)));
    reader.check(node, parse(&url))
}

/// From a health check that calls the container's own web server.
fn probed_port(draft: &Draft) -> Option<NonZeroU16> {
    let command = draft.container.health_command.join(" ");
    let after =
        ["localhost:", "127.0.0.1:", "0.0.0.0:"].iter().find_map(|host| Some(command.split_once(host)?.1))?;
    after.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
