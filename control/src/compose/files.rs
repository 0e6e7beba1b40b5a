//! The files that a container is given: `secrets`, `configs`, and those of the project.

use coolmesh_schema::{
    primitives::{ContainerPath, InlineFile},
    stream::Data,
};

use super::{
    Entry, mounts,
    reader::{Keys, Reader},
    service::Draft,
    yaml::{Node, Value},
};

pub fn inline(path: ContainerPath, content: Data, mode: u32) -> InlineFile {
    let mode = format!("{:04o}", mode & 0o777).parse().expect("it is in octal");
    InlineFile { path, content, mode, uid: 0, gid: 0, writable: false, kept_in: None }
}

/// In octal, as people mean it, whether or not they write the 0.
pub fn mode(text: &str) -> Result<u32, &'static str> {
    let mode = u32::from_str_radix(text.trim_start_matches("0o"), 8).ok();
    mode.filter(|mode| *mode <= 0o7777).ok_or("give it in octal, such as 0440")
}

pub fn granted(reader: &mut Reader, keys: &mut Keys, draft: &mut Draft) {
    for (kind, folder) in [("secrets", "/run/secrets"), ("configs", "")] {
        for item in reader.items(keys, kind) {
            let Some((_, file)) = grant(reader, &item, kind, folder) else { continue };
            draft
                .secrets
                .extend(str::from_utf8(&file.content.0).ok().filter(|_| kind == "secrets").map(String::from));
            draft.container.files.retain(|known| known.path != file.path);
            draft.container.files.push(file);
        }
    }
}

/// With the name that it goes by in the container.
pub fn grant(reader: &mut Reader, item: &Node, kind: &str, folder: &str) -> Option<(String, InlineFile)> {
    let long = item.with(Value::Map(vec![Node { key: "source".into(), ..item.clone() }]));
    let mut keys = reader.keys(if item.is_map() { item } else { &long });
    let source = reader.get::<String>(&mut keys, "source");
    let target = reader.get::<String>(&mut keys, "target");
    let [uid, gid] = ["uid", "gid"].map(|key| reader.get(&mut keys, key).unwrap_or(0));
    let mode = reader.with(&mut keys, "mode", mode).unwrap_or(0o444);
    reader.finish(keys, &[]);
    let declared = source.as_ref().and_then(|source| reader.declaration(kind, source));
    let declared = reader.check(item, declared.ok_or(format!("the top-level `{kind}` has no such entry")))?;
    let name = target.or(source)?;
    let path = if name.starts_with('/') { name.clone() } else { format!("{folder}/{name}") };
    let path = reader.check(item, mounts::target(&path))?;
    Some((name, InlineFile { uid, gid, ..inline(path, Data(content(reader, &declared)?), mode) }))
}

fn content(reader: &mut Reader, declared: &Node) -> Option<Vec<u8>> {
    let mut keys = reader.keys(declared);
    let [file, variable, name] =
        ["file", "environment", "name"].map(|key| reader.get::<String>(&mut keys, key));
    let (content, is_external) = (keys.take("content"), reader.flag(&mut keys, "external") == Some(true));
    reader.finish(keys, &[("labels", "nothing here reads labels")]);
    // There is no store of secrets but the stack's variables.
    let external = is_external.then(|| super::magic::identifier(name.as_deref().unwrap_or(&declared.key)));
    match (file, variable.or(external), content) {
        (Some(file), None, None) => {
            let path = reader.path(declared, &file);
            let bytes = reader.read(&path).and_then(|found| match found {
                Some(Entry::File(bytes)) => Ok(bytes),
                _ => Err(format!("there is no file {path}")),
            });
            reader.check(declared, bytes)
        }
        (None, Some(variable), None) => reader
            .text(&declared.with(Value::Text(format!("${{{variable}?for {}}}", declared.key))))
            .map(Into::into),
        (None, None, Some(content)) => reader.text(&content).map(Into::into),
        _ => reader.check(declared, Err("give one of file, environment and content")),
    }
}
