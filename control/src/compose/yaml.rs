//! YAML as a tree that knows its lines, with aliases and merge keys resolved.
//!
//! Every scalar stays the text that was written, so `no`, `22:22`, `0644` and `1.10` mean what they say.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use granit_parser::{Event, Parser, ScalarStyle, Tag};

use super::Remark;

pub const MAX_FILE_BYTES: usize = 256 << 10;
const MAX_DEPTH: usize = 32;
/// These two count what aliases stand for.
const MAX_NODES: usize = 100_000;
const MAX_EXPANDED_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub struct Node {
    /// Its key, or that of the list that it is in.
    pub key: Arc<str>,
    pub file: Arc<str>,
    pub line: usize,
    /// By `!override` or `!reset`: it takes the place of what another file says, and is not merged with it.
    pub replaces: bool,
    pub value: Value,
}

#[derive(Clone)]
pub enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Node>),
}

impl Node {
    pub fn remark(&self, message: impl std::fmt::Display) -> Remark {
        let key: String = self.key.chars().take(80).collect();
        let message = if key.is_empty() { message.to_string() } else { format!("{key}: {message}") };
        Remark { file: self.file.to_string(), line: self.line, message }
    }

    pub fn with(&self, value: Value) -> Self {
        Self { key: self.key.clone(), file: self.file.clone(), line: self.line, replaces: false, value }
    }

    /// As it was written, with no variable filled in.
    pub fn raw(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    pub fn children(&self) -> &[Self] {
        if let Value::List(nodes) | Value::Map(nodes) = &self.value { nodes } else { &[] }
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.children().iter().find(|child| self.is_map() && *child.key == *key)
    }

    /// A list's items, those of lists within it included. Anything else is a list of itself.
    pub fn items(&self) -> Vec<&Self> {
        match &self.value {
            Value::Null => Vec::new(),
            Value::List(items) => items.iter().flat_map(Self::items).collect(),
            _ => vec![self],
        }
    }

    /// A map's entries, or those that a list spells as `KEY=value` or `KEY`.
    pub fn entries(&self) -> Vec<Self> {
        let of_item = |item: &Self| match item.raw() {
            None => item.children().to_vec(),
            Some(text) => {
                let (key, value) =
                    text.split_once('=').map_or((text, Value::Null), |(k, v)| (k, Value::Text(v.into())));
                vec![Self { key: key.trim().into(), ..item.with(value) }]
            }
        };
        self.items().into_iter().flat_map(of_item).collect()
    }

    /// Visits it and all below it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.children().iter().for_each(|child| child.walk(visit));
    }

    fn name(&mut self, key: &Arc<str>) {
        self.key = key.clone();
        if let Value::List(items) = &mut self.value {
            items.iter_mut().for_each(|item| item.name(key));
        }
    }

    fn depth(&self) -> usize {
        1 + self.children().iter().map(Self::depth).max().unwrap_or(0)
    }
}

/// What has been spent on all the files of a project.
#[derive(Default)]
pub struct Budget {
    nodes: usize,
    bytes: usize,
}

impl Budget {
    /// For each copy that is made of it.
    pub fn spend(&mut self, node: &Node) -> Result<(), Remark> {
        node.walk(&mut |it| {
            self.nodes += 1;
            self.bytes += it.key.len() + it.raw().map_or(0, str::len);
        });
        if self.nodes > MAX_NODES || self.bytes > MAX_EXPANDED_BYTES {
            let mib = MAX_EXPANDED_BYTES >> 20;
            return Err(node.remark(format!(
                "with what its aliases stand for, the file is over {MAX_NODES} values or {mib} MiB"
            )));
        }
        Ok(())
    }
}

/// Gives each document that is not empty.
pub fn parse(file: &str, text: &str, budget: &mut Budget) -> Result<Vec<Node>, Remark> {
    let blank = Node { key: "".into(), file: file.into(), line: 1, replaces: false, value: Value::Null };
    let (mut open, mut anchors, mut documents) = (Vec::<(Node, usize)>::new(), HashMap::new(), Vec::new());
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            Node { line: error.marker().line(), ..blank.clone() }
                .remark(format!("this is not YAML: {}", error.info()))
        })?;
        let here = Node { line: span.start.line(), ..blank.clone() };
        let too_deep = || here.remark(format!("values are nested more than {MAX_DEPTH} deep"));
        let (node, anchor) = match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let is_text = tag.as_ref().is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let is_null = matches!(style, ScalarStyle::Plain { .. })
                    && matches!(&*value, "" | "~" | "null" | "Null" | "NULL");
                let value = if is_null && !is_text { Value::Null } else { Value::Text(value.into()) };
                (tagged(here.with(value), tag.as_deref())?, anchor_id)
            }
            Event::SequenceStart { .. } | Event::MappingStart { .. } if open.len() == MAX_DEPTH => {
                return Err(too_deep());
            }
            Event::SequenceStart { anchor_id, tag, .. } => {
                open.push((tagged(here.with(Value::List(Vec::new())), tag.as_deref())?, anchor_id));
                continue;
            }
            Event::MappingStart { anchor_id, tag, .. } => {
                open.push((tagged(here.with(Value::Map(Vec::new())), tag.as_deref())?, anchor_id));
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Some((mut node, anchor)) = open.pop() else { continue };
                if let Value::Map(flat) = &mut node.value {
                    *flat = pair_up(std::mem::take(flat))?;
                }
                (node, anchor)
            }
            Event::Alias { anchor_id, .. } => {
                let node: &Node = anchors
                    .get(&anchor_id)
                    .ok_or_else(|| here.remark("an alias stands inside its own anchor"))?;
                budget.spend(node).map_err(|remark| Remark { line: here.line, ..remark })?;
                if open.len() + node.depth() > MAX_DEPTH {
                    return Err(too_deep());
                }
                (node.clone(), 0)
            }
            _ => continue,
        };
        if anchor != 0 {
            budget.spend(&node)?;
            anchors.insert(anchor, node.clone());
        }
        match open.last_mut() {
            Some((Node { value: Value::List(nodes) | Value::Map(nodes), .. }, _)) => nodes.push(node),
            _ => documents.extend(Some(node).filter(|node| !matches!(node.value, Value::Null))),
        }
    }
    Ok(documents)
}

fn tagged(node: Node, tag: Option<&Tag>) -> Result<Node, Remark> {
    match tag.filter(|tag| !tag.is_yaml_core_schema()).map(Tag::original).as_deref() {
        None | Some("!") => Ok(node),
        Some("!override" | "!reset") if matches!(node.value, Value::Null) => {
            Ok(Node { replaces: true, ..node })
        }
        Some("!override") => Ok(Node { replaces: true, ..node }),
        Some("!reset") => Ok(Node { replaces: true, ..node.with(Value::Null) }),
        Some(_) => Err(node.remark("the only tags that Compose has are !reset and !override")),
    }
}

/// From keys and values in turn. A map's own keys win over merged ones, and an earlier merge over a later.
fn pair_up(flat: Vec<Node>) -> Result<Vec<Node>, Remark> {
    let (mut flat, mut own, mut merged, mut seen) =
        (flat.into_iter(), Vec::new(), Vec::new(), HashSet::new());
    while let (Some(key), Some(mut value)) = (flat.next(), flat.next()) {
        let name: Arc<str> = key.raw().ok_or_else(|| key.remark("a key must be text"))?.into();
        value.name(&name);
        value.line = key.line;
        match &*name {
            "<<" if value.raw().is_some() => return Err(value.remark("only a map or a list can be merged")),
            // YAML merges only maps, but people also merge a list of `KEY=value`.
            "<<" => merged.extend(value.entries()),
            _ if seen.insert(name.clone()) => own.push(value),
            _ => return Err(value.remark("this key is given twice")),
        }
    }
    merged.retain(|entry| seen.insert(entry.key.clone()));
    merged.extend(own);
    Ok(merged)
}
