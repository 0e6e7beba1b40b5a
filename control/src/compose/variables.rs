//! What each variable stands for. Nothing here depends on the order in which things are written.

use std::collections::{BTreeMap, BTreeSet};

use coolmesh_schema::{primitives::MAX_ENV_BYTES, secret::Secret};

use super::{
    magic::{self, Magic},
    plan::{Variable, Want},
    template::{self, Modifier, Piece},
    yaml::Node,
};

const MAX_DEPTH: usize = 32;
/// In bytes read and made, for a whole project.
const MAX_WORK: usize = 16 << 20;

pub type Values = BTreeMap<String, Secret>;
pub type Templates = BTreeMap<String, String>;

/// Where a name may be defined by a template.
#[derive(Clone, Copy, PartialEq)]
pub enum Layer {
    Dotenv,
    /// The `env_file` that is being read.
    EnvFile,
    /// The `environment` of the service that is being read.
    Own,
    /// The first default that the file gives it.
    Default,
}

#[derive(Default)]
pub struct Variables {
    pub given: Values,
    pub templates: [Templates; 4],
    /// The services' names, and their addresses.
    pub derived: BTreeMap<String, String>,
    /// What was made up just now, and has to be kept.
    pub generated: Values,
    pub wanted: BTreeMap<String, Variable>,
    /// Those that had no value, since this was last cleared.
    pub gaps: Vec<String>,
    /// The values that went into the service that is being read.
    pub used: BTreeSet<String>,
    defining: Vec<(Layer, String)>,
    depth: usize,
    work: usize,
}

impl Variables {
    pub fn new(given: Values) -> Self {
        Self { given, ..Self::default() }
    }

    /// As in Coolify, a default that is given once holds for every bare mention.
    pub fn collect_defaults(&mut self, service: &Node) {
        let defaults = &mut self.templates[Layer::Default as usize];
        service.walk(&mut |node| {
            template::visit(
                node.raw().filter(|_| *node.key != *"content").unwrap_or_default(),
                8,
                &mut |name, modifier| {
                    if let Some(Modifier { sign: '-', argument, .. }) =
                        modifier.filter(|it| !it.argument.is_empty())
                    {
                        defaults.entry(name.into()).or_insert_with(|| (*argument).into());
                    }
                },
            );
        });
    }

    /// Expands what a layer has for a name. Within that, the name itself means what it would without the layer.
    pub fn define(&mut self, layer: Layer, name: &str) -> Result<Option<String>, String> {
        let Some(template) = self.templates[layer as usize].get(name).cloned() else { return Ok(None) };
        match self.defining.iter().position(|it| (it.0, &*it.1) == (layer, name)) {
            Some(place)
                if layer == Layer::Default || self.defining[place..].iter().all(|it| it.1 == name) =>
            {
                return Ok(None);
            }
            Some(place) => {
                let names = Vec::from_iter(self.defining[place..].iter().map(|it| &*it.1).chain([name]));
                return Err(format!("variables refer to each other in a circle: {}", names.join(" → ")));
            }
            None => {}
        }
        self.defining.push((layer, name.into()));
        let value = self.expand(&template);
        self.defining.pop();
        value.map(Some)
    }

    pub fn expand(&mut self, template: &str) -> Result<String, String> {
        if self.depth == MAX_DEPTH {
            return Err(format!("variables are nested more than {MAX_DEPTH} deep"));
        }
        self.spend(template.len())?;
        self.depth += 1;
        let expanded = template::pieces(template).map_err(String::from).and_then(|pieces| {
            pieces.into_iter().try_fold(String::new(), |text, piece| match piece {
                Piece::Text(more) => Ok(text + more),
                Piece::Variable(name, modifier) => {
                    let value = self.substitute(name, modifier)?;
                    self.spend(value.len())?;
                    let fits = text.len() + value.len() <= MAX_ENV_BYTES;
                    fits.then(|| text + &value)
                        .ok_or(format!("with its variables it is over {MAX_ENV_BYTES} bytes"))
                }
            })
        });
        self.depth -= 1;
        expanded
    }

    fn spend(&mut self, bytes: usize) -> Result<(), String> {
        self.work += bytes + 16;
        (self.work <= MAX_WORK)
            .then_some(())
            .ok_or(format!("the variables expand to over {} MiB", MAX_WORK >> 20))
    }

    fn substitute(&mut self, name: &str, modifier: Option<Modifier>) -> Result<String, String> {
        let needs_content = modifier.as_ref().is_some_and(|it| it.needs_content);
        let value = self.lookup(name)?.filter(|value| !(needs_content && value.is_empty()));
        match (value, modifier) {
            (Some(_), Some(Modifier { sign: '+', argument, .. })) => self.expand(argument),
            (Some(value), _) => Ok(value),
            (None, Some(Modifier { sign: '+', .. })) => Ok(String::new()),
            (None, Some(Modifier { sign: '-', argument, .. })) => {
                self.want(name, Want::Default, argument);
                self.expand(argument)
            }
            (None, Some(Modifier { argument, .. })) => {
                self.want(name, Want::Required, argument);
                self.gaps.push(name.into());
                Ok(String::new())
            }
            (None, None) => {
                for layer in [Layer::Own, Layer::Default] {
                    if let Some(value) = self.define(layer, name)? {
                        return Ok(value);
                    }
                }
                self.want(name, Want::Empty, "");
                self.gaps.push(name.into());
                Ok(String::new())
            }
        }
    }

    pub fn want(&mut self, name: &str, want: Want, text: &str) {
        if self.wanted.get(name).is_none_or(|known| want < known.want) {
            self.wanted.insert(name.into(), Variable { name: name.into(), want, text: text.into() });
        }
    }

    /// Its value, if it is set.
    pub fn lookup(&mut self, name: &str) -> Result<Option<String>, String> {
        let derived = match Magic::of(name) {
            Some(Magic::Address { id, has_scheme: true, .. }) => format!("SERVICE_URL_{id}"),
            Some(Magic::Address { id, .. }) => format!("SERVICE_FQDN_{id}"),
            _ => name.into(),
        };
        if let Some(value) = self.derived.get(&derived) {
            return Ok(Some(value.clone()));
        }
        let value = match (self.set_by_user(name)?, Magic::of(name)) {
            (Some(value), _) => Some(value),
            (None, Some(Magic::Random(recipe))) => Some(self.keep(name, recipe.generate())),
            (None, Some(Magic::Token(role))) => {
                let key = self.lookup(magic::JWT_KEY)?.unwrap_or_default();
                Some(self.keep(name, magic::token(role, &key)?))
            }
            (None, _) => self.define(Layer::EnvFile, name)?,
        };
        self.used.extend(value.clone());
        Ok(value)
    }

    pub fn set_by_user(&mut self, name: &str) -> Result<Option<String>, String> {
        match self.given.get(name) {
            Some(value) => Ok(Some(value.expose().into())),
            None => self.define(Layer::Dotenv, name),
        }
    }

    pub fn keep(&mut self, name: &str, value: String) -> String {
        self.want(name, Want::Generated, "");
        self.generated.entry(name.into()).or_insert(value.into()).expose().into()
    }
}
