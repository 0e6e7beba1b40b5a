//! Reads values out of the tree, gathers every problem, and accounts for every key.

use std::{collections::BTreeMap, fmt::Display, str::FromStr, time::Duration};

use coolmesh_schema::text;

use super::{
    Entry, Folder, Remark, dotenv,
    plan::Want,
    variables::{Templates, Variables},
    yaml::{self, Budget, Node, Value},
};

const MAX_PROBLEMS: usize = 20;
const MAX_NOTES: usize = 1000;
const MAX_ITEMS: usize = 1000;
/// Of files, counted each time that one is used, and each as 4 KiB at least.
const MAX_READ_BYTES: usize = 16 << 20;

pub struct Reader<'a> {
    folder: &'a dyn Folder,
    read_bytes: usize,
    pub variables: Variables,
    pub budget: Budget,
    /// The top-level `volumes`, `secrets`, `configs` and `networks`.
    pub declared: BTreeMap<String, Node>,
    /// The files that `content:` makes, by their paths.
    pub contents: BTreeMap<String, String>,
    /// For files that `extends` brought in, whose paths start from their own folders.
    pub bases: BTreeMap<String, String>,
    pub problems: Vec<Remark>,
    pub notes: Vec<Remark>,
}

/// The keys of a map that nothing has read yet.
pub struct Keys(Vec<Node>);

impl Keys {
    /// A null counts as absent.
    pub fn take(&mut self, key: &str) -> Option<Node> {
        let place = self.0.iter().position(|node| *node.key == *key)?;
        Some(self.0.remove(place)).filter(|node| !matches!(node.value, Value::Null))
    }
}

impl<'a> Reader<'a> {
    pub fn new(folder: &'a dyn Folder, variables: Variables) -> Self {
        let (budget, declared, contents, bases, problems, notes) = Default::default();
        Self { folder, read_bytes: 0, variables, budget, declared, contents, bases, problems, notes }
    }

    pub fn report(&mut self, problem: Remark) {
        if !self.has_given_up() && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    pub fn has_given_up(&self) -> bool {
        self.problems.len() >= MAX_PROBLEMS
    }

    pub fn refuse(&mut self, node: &Node, why: impl Display) {
        self.report(node.remark(why));
    }

    pub fn note(&mut self, node: &Node, what: impl Display) {
        let note = node.remark(what);
        if self.notes.len() == MAX_NOTES {
            self.refuse(node, format!("the file calls for over {MAX_NOTES} notes"));
        } else if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn check<T>(&mut self, node: &Node, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|why| self.refuse(node, why)).ok()
    }

    /// With its variables filled in.
    pub fn text(&mut self, node: &Node) -> Option<String> {
        self.variables.gaps.clear();
        let raw = self.check(node, node.raw().ok_or("give one value, not a list or a map"))?;
        let text = self.variables.expand(raw);
        self.check(node, text)
    }

    /// What fails for want of a variable is no fault of the file: that variable is required.
    pub fn parse<T, E: Display>(
        &mut self,
        node: &Node,
        read: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        let result = read(&self.text(node)?);
        if result.is_ok() || self.variables.gaps.is_empty() {
            return self.check(node, result);
        }
        for name in std::mem::take(&mut self.variables.gaps) {
            self.variables.want(&name, Want::Required, &format!("for {}", node.key));
        }
        None
    }

    /// Empty counts as absent.
    pub fn with<T, E: Display>(
        &mut self,
        keys: &mut Keys,
        key: &str,
        read: impl FnOnce(&str) -> Result<T, E>,
    ) -> Option<T> {
        self.parse(&keys.take(key)?, |text| {
            Some(text.trim()).filter(|it| !it.is_empty()).map(read).transpose()
        })?
    }

    pub fn get<T: FromStr<Err: Display>>(&mut self, keys: &mut Keys, key: &str) -> Option<T> {
        self.with(keys, key, str::parse)
    }

    pub fn flag(&mut self, keys: &mut Keys, key: &str) -> Option<bool> {
        self.with(keys, key, |text| match &*text.to_ascii_lowercase() {
            "true" | "yes" | "on" | "y" => Ok(true),
            "false" | "no" | "off" | "n" => Ok(false),
            _ => Err("give true or false"),
        })
    }

    /// In whole seconds, rounded up, from 1 to `most`.
    pub fn seconds(&mut self, keys: &mut Keys, key: &str, most: u32) -> Option<u32> {
        let duration =
            self.with(keys, key, |text| duration(text).ok_or("give a duration such as 30s or 1m30s"))?;
        Some(duration.as_secs_f64().ceil().clamp(1.0, most.into()) as u32)
    }

    pub fn items(&mut self, keys: &mut Keys, key: &str) -> Vec<Node> {
        let Some(node) = keys.take(key) else { return Vec::new() };
        self.bounded(&node, node.items().into_iter().cloned().collect())
    }

    /// Of two with one key, the later.
    pub fn entries(&mut self, keys: &mut Keys, key: &str) -> Vec<Node> {
        let Some(node) = keys.take(key) else { return Vec::new() };
        let entries = BTreeMap::from_iter(node.entries().into_iter().map(|entry| (entry.key.clone(), entry)));
        self.bounded(&node, entries.into_values().collect())
    }

    pub fn bounded(&mut self, node: &Node, all: Vec<Node>) -> Vec<Node> {
        self.check(node, (all.len() <= MAX_ITEMS).then_some(all).ok_or(format!("give at most {MAX_ITEMS}")))
            .unwrap_or_default()
    }

    pub fn list<T: PartialEq, E: Display>(
        &mut self,
        keys: &mut Keys,
        key: &str,
        read: impl Fn(&str) -> Result<T, E>,
    ) -> Vec<T> {
        let mut list = Vec::new();
        for item in self.items(keys, key) {
            list.extend(self.parse(&item, &read).filter(|it| !list.contains(it)));
        }
        list
    }

    pub fn keys(&mut self, node: &Node) -> Keys {
        if !node.is_map() && !matches!(node.value, Value::Null) {
            self.refuse(node, "give a map of keys and values");
            return Keys(Vec::new());
        }
        Keys(node.children().to_vec())
    }

    pub fn section(&mut self, keys: &mut Keys, key: &str) -> Keys {
        keys.take(key).map_or(Keys(Vec::new()), |node| self.keys(&node))
    }

    /// Notes the keys that `idle` names, each with why it has no effect, and refuses the rest.
    pub fn finish(&mut self, keys: Keys, idle: &[(&str, &str)]) {
        for node in keys.0.iter().filter(|node| !node.key.starts_with("x-")) {
            match idle.iter().find(|(names, _)| names.split_whitespace().any(|name| *name == *node.key)) {
                Some((_, why)) => self.note(node, format!("it has no effect: {why}")),
                None => self.refuse(node, "this key is unknown, or not supported"),
            }
        }
    }

    /// A path as a file gives it, from the project's folder.
    pub fn path(&self, node: &Node, text: &str) -> String {
        normalise(self.bases.get(&*node.file).map_or("", |base| base), text)
    }

    /// From the project, with what `content:` makes over it.
    pub fn read(&mut self, path: &str) -> Result<Option<Entry>, String> {
        if self.read_bytes > MAX_READ_BYTES {
            return Err(format!(
                "with each use of each, the files come to over {} MiB",
                MAX_READ_BYTES >> 20
            ));
        }
        let found = match self.contents.get(path) {
            Some(content) => Some(Entry::File(content.clone().into())),
            // A home folder is that of whoever runs it, and no part of the project.
            None if path.starts_with('~') => None,
            None => self.folder.read(path)?,
        };
        let prefix = format!("{path}/");
        let made = self
            .contents
            .iter()
            .filter_map(|(file, text)| Some((file.strip_prefix(&prefix)?.into(), text.clone().into())));
        let made = Vec::from_iter(made.filter(|_| !path.is_empty()));
        let found = match found {
            Some(Entry::Folder(files)) => Some(Entry::Folder([made, files].concat())),
            None if !made.is_empty() => Some(Entry::Folder(made)),
            other => other,
        };
        let cost = |bytes: &Vec<u8>| bytes.len().max(4096);
        self.read_bytes += match &found {
            Some(Entry::Folder(files)) => files.iter().map(|(_, bytes)| cost(bytes)).sum(),
            Some(Entry::File(bytes)) => cost(bytes),
            None => 4096,
        };
        Ok(found)
    }

    /// An entry of the top-level `volumes`, `secrets` or `configs`.
    pub fn declaration(&mut self, kind: &str, name: &str) -> Option<Node> {
        let node = self.declared.get(kind)?.get(name)?;
        let copy = self.budget.spend(node).map(|()| node.clone());
        copy.map_err(|problem| self.report(problem)).ok()
    }

    /// The inner `None` is a file that is not there.
    pub fn read_text(&mut self, node: &Node, path: &str) -> Option<Option<String>> {
        let text = self.read(path).and_then(|entry| match entry {
            Some(Entry::File(bytes)) if bytes.len() > yaml::MAX_FILE_BYTES => {
                Err(format!("{path} is larger than {} bytes", yaml::MAX_FILE_BYTES))
            }
            Some(Entry::File(bytes)) => {
                text::decode(&bytes).map(Some).ok_or(format!("{path} is not text: save it as UTF-8"))
            }
            Some(Entry::Folder(_)) => Err(format!("{path} is a folder")),
            None => Ok(None),
        });
        self.check(node, text)
    }

    pub fn require_text(&mut self, node: &Node, path: &str) -> Option<String> {
        let text = self.read_text(node, path)?;
        self.check(node, text.ok_or(format!("there is no file {path}")))
    }

    /// A key that stands alone has whatever value the stack gives it.
    pub fn dotenv(&mut self, path: &str, text: &str, is_raw: bool) -> Templates {
        let entries = dotenv::parse(text)
            .map_err(|(line, message)| self.report(Remark { file: path.into(), line, message }));
        let template = |dotenv::Entry { key, value, .. }| match value {
            Some(text) if is_raw => (key, text.plain.replace('$', "$$")),
            Some(text) => (key, text.template),
            None => (key.clone(), format!("${{{key}}}")),
        };
        entries.unwrap_or_default().into_iter().map(template).collect()
    }
}

/// With no `.`, and `..` only at its start. The project's own folder is empty.
pub fn normalise(base: &str, path: &str) -> String {
    if path.starts_with('/') {
        return path.into();
    }
    let mut parts = Vec::new();
    for part in base.split('/').chain(path.split(['/', '\\'])) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

/// As Go writes it. A bare number is seconds.
fn duration(text: &str) -> Option<Duration> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut seconds) = (text, 0.0);
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c)).unwrap_or(rest.len()));
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let units = [("", 1.0), ("us", 1e-6), ("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0)];
        seconds += number.parse::<f64>().ok()? * units.into_iter().find(|it| it.0 == unit.trim())?.1;
        rest = after;
    }
    Duration::try_from_secs_f64(seconds).ok()
}
