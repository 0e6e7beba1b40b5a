//! `volumes` and `tmpfs`.
//!
//! The project's folder is not on any server. So a relative path becomes a file that is sent along, or a
//! volume of the stack, and only an absolute one is the server's own.

use coolmesh_schema::{
    pki::Fingerprint,
    primitives::{ContainerPath, InlineFile, Tmpfs, VolumeMount},
    stream::Data,
};

use super::{
    Entry, files,
    reader::{Keys, Reader, normalise},
    service::Draft,
    yaml::{Node, Value},
};
use crate::model::{Mount, MountName};

/// What is there is the server's, and no data of the stack.
const SYSTEM: [&str; 6] = ["/dev/", "/etc/", "/proc/", "/run/", "/sys/", "/var/run/"];

#[derive(Default)]
struct Asked {
    /// Empty for an anonymous volume.
    source: String,
    target: Option<ContainerPath>,
    is_path: bool,
    is_file: bool,
    is_read_only: bool,
    relabels: Option<String>,
    content: Option<String>,
    /// Of the file that `content` makes.
    mode: Option<u32>,
    /// Its options.
    tmpfs: Option<Vec<String>>,
}

pub fn read(reader: &mut Reader, keys: &mut Keys, draft: &mut Draft) {
    let mut all: Vec<(Node, Asked)> = Vec::new();
    for item in reader.items(keys, "volumes") {
        let asked = if item.is_map() { long(reader, &item) } else { short(reader, &item) };
        all.extend(asked.map(|asked| (item, asked)));
    }
    for item in reader.items(keys, "tmpfs") {
        let asked = reader.parse(&item, |text| {
            let (path, options) = text.split_once(':').unwrap_or((text, ""));
            let tmpfs = Some(options.split_terminator(',').map(String::from).collect());
            target(path).map(|path| Asked { target: Some(path), tmpfs, ..Asked::default() })
        });
        all.extend(asked.map(|asked| (item, asked)));
    }
    // Of two at one place, the later is the one that an override gave.
    for (index, (node, asked)) in all.iter().enumerate() {
        if let Some(target) =
            asked.target.as_ref().filter(|_| all[index + 1..].iter().all(|it| it.1.target != asked.target))
        {
            mount(reader, node, asked, target, draft);
        }
    }
    files::granted(reader, keys, draft);
}

/// Notes the files that a service makes with `content:`, as another may mount the same path.
pub fn collect_contents(reader: &mut Reader, service: &Node) {
    for item in service.get("volumes").map(Node::items).unwrap_or_default() {
        if let (Some(source), Some(content)) = (item.get("source").and_then(Node::raw), item.get("content")) {
            reader
                .contents
                .entry(reader.path(item, source))
                .or_insert(content.raw().unwrap_or_default().into());
        }
    }
}

pub fn target(text: &str) -> Result<ContainerPath, String> {
    // Docker takes a relative one from the root.
    let path = format!("/{}", normalise("", text.trim().trim_start_matches('/')));
    let is_usable = path != "/" && !path.contains([':', ',']);
    path.parse()
        .ok()
        .filter(|_| is_usable)
        .ok_or("give a path below the container's root, with no '..', ':' or ','".into())
}

fn short(reader: &mut Reader, node: &Node) -> Option<Asked> {
    let (mut asked, options) = reader.parse(node, |text| {
        let (source, path, options) = match Vec::from_iter(text.trim().split(':'))[..] {
            [path] => ("", path, ""),
            ["", ..] => return Err("its source is empty".to_owned()),
            [source, path] => (source, path, ""),
            [source, path, options] => (source, path, options),
            _ => return Err("write SOURCE:TARGET[:OPTIONS]".into()),
        };
        let is_path = source.starts_with(['.', '~']) || source.contains('/');
        Ok((
            Asked { source: source.into(), target: Some(target(path)?), is_path, ..Asked::default() },
            options.to_owned(),
        ))
    })?;
    for option in options.split_terminator(',') {
        match option {
            "ro" | "rw" => asked.is_read_only = option == "ro",
            "z" | "Z" => asked.relabels = Some(option.into()),
            "cached" | "delegated" | "consistent" | "nocopy" | "shared" | "rshared" | "slave" | "rslave"
            | "private" | "rprivate" => {
                reader.note(node, format!("the option {option} has no effect"));
            }
            _ => reader.refuse(node, "the options are ro, rw, z and Z"),
        }
    }
    Some(asked)
}

fn long(reader: &mut Reader, node: &Node) -> Option<Asked> {
    let mut keys = reader.keys(node);
    let kind = reader.with(&mut keys, "type", |text| {
        ["volume", "bind", "tmpfs"].into_iter().find(|it| *it == text).ok_or("give volume, bind or tmpfs")
    });
    let given = |text: &str| if text.is_empty() { Err("it is empty") } else { Ok(text.to_owned()) };
    let source = keys.take("source").map(|source| reader.parse(&source, given));
    let place = reader.check(node, keys.take("target").ok_or("give its `target`"));
    let [is_directory, other_spelling] =
        ["is_directory", "isDirectory"].map(|key| reader.flag(&mut keys, key));
    let is_directory = is_directory.or(other_spelling);
    keys.take("content");
    let content = node.get("content").filter(|_| is_directory != Some(true));
    let content = content.and_then(|it| {
        reader.check(it, it.raw().or(matches!(it.value, Value::Null).then_some("")).ok_or("give text"))
    });
    let is_read_only = reader.flag(&mut keys, "read_only").unwrap_or(false);
    let file_mode = content.and_then(|_| reader.with(&mut keys, "mode", files::mode));
    let mut bind = reader.section(&mut keys, "bind");
    let relabels = reader.get(&mut bind, "selinux");
    reader.finish(
        bind,
        &[
            ("propagation recursive", "a mount is private"),
            ("create_host_path", "a server's path must exist"),
        ],
    );
    let volume = reader.section(&mut keys, "volume");
    reader.finish(volume, &[("nocopy", "a new volume starts with the image's files")]);
    let mut tmpfs = reader.section(&mut keys, "tmpfs");
    let size = reader.get::<crate::model::Memory>(&mut tmpfs, "size").map(|size| format!("size={}", size.0));
    let mode = reader.with(&mut tmpfs, "mode", files::mode).map(|mode| format!("mode={mode:o}"));
    reader.finish(tmpfs, &[]);
    reader.finish(keys, &[("consistency", "it is for Docker Desktop")]);
    let source = source.unwrap_or(Some(String::new()))?;
    Some(Asked {
        target: reader.parse(&place?, target),
        is_path: kind == Some("bind") || source.starts_with(['.', '~']) || source.contains('/'),
        is_file: is_directory == Some(false),
        content: content.map(String::from),
        mode: file_mode,
        tmpfs: (kind == Some("tmpfs")).then(|| size.into_iter().chain(mode).collect()),
        source,
        is_read_only,
        relabels,
    })
}

fn mount(reader: &mut Reader, node: &Node, asked: &Asked, target: &ContainerPath, draft: &mut Draft) {
    let path = reader.path(node, &asked.source);
    match asked {
        Asked { tmpfs: Some(options), .. } => {
            let options = reader.check(node, options.iter().map(|option| option.parse()).collect());
            draft
                .container
                .tuning
                .tmpfs
                .extend(options.map(|options| Tmpfs { path: target.clone(), options }));
        }
        Asked { content: Some(content), .. } => file(draft, &path, (target, content.as_bytes()), asked),
        Asked { source, .. } if source.is_empty() => {
            volume(draft, &format!("{}{target}", draft.label), target, asked)
        }
        Asked { is_path: false, source, .. } if !coolmesh_schema::names::is_word(source) => {
            reader.refuse(
                node,
                "a volume's name is letters, digits, '.', '_' or '-'; a path starts with ./ or /",
            );
        }
        Asked { is_path: false, source, .. } => match declared_path(reader, source) {
            Some(device) => bind(reader, node, &device, (target, asked), draft),
            None => volume(draft, source, target, asked),
        },
        _ if path.starts_with('/') && !reader.contents.contains_key(&path) => {
            bind(reader, node, &path, (target, asked), draft)
        }
        _ => relative(reader, node, &path, (target, asked), draft),
    }
}

/// The server's path that a top-level volume stands for.
fn declared_path(reader: &mut Reader, name: &str) -> Option<String> {
    let node = reader.declaration("volumes", name)?;
    let mut keys = reader.keys(&node);
    reader.with(&mut keys, "driver", |text| (text == "local").then_some(()).ok_or("the only one is local"));
    let device = keys.take("driver_opts").and_then(|options| {
        let [flags, device] =
            ["o", "device"].map(|key| options.get(key).and_then(|it| reader.text(it)).unwrap_or_default());
        let is_bind = flags.split(',').any(|flag| flag == "bind") && device.starts_with('/');
        reader.check(
            &options,
            is_bind
                .then_some(device)
                .ok_or("the only kind is a bind of an absolute path; mount anything else on the server"),
        )
    });
    let own = "each stack has its own volumes, and this one starts empty";
    reader.finish(keys, &[("name external", own), ("labels", "nothing here reads labels")]);
    device
}

/// The text itself if it can be a name, and otherwise its like with a hash.
fn name(text: &str) -> MountName {
    text.parse().unwrap_or_else(|_| {
        let words =
            Vec::from_iter(text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()))
                .join("-");
        let stem = words[words.len().saturating_sub(31)..].trim_start_matches('-');
        let hash = hex::encode(&Fingerprint::of(text.as_bytes()).0[..4]);
        format!("{stem}-{hash}").trim_start_matches('-').parse().expect("it is made to be a name")
    })
}

fn volume(draft: &mut Draft, text: &str, target: &ContainerPath, asked: &Asked) {
    let name = name(text);
    draft.holds(&name);
    draft.spec.volumes.push(Mount { name, path: target.to_string(), is_read_only: asked.is_read_only });
}

/// The first at a place stays. One that is empty and writable is there to be filled, so a volume keeps it.
fn file(draft: &mut Draft, source: &str, (target, bytes): (&ContainerPath, &[u8]), asked: &Asked) {
    if draft.container.files.iter().any(|file| file.path == *target) {
        return;
    }
    let keeper = (bytes.is_empty() && !asked.is_read_only).then(|| name(&format!("./{source}")));
    keeper.iter().for_each(|name| draft.holds(name));
    let mode = asked.mode.unwrap_or(match bytes {
        _ if keeper.is_some() => 0o666,
        _ if bytes.starts_with(b"#!") || target.as_str().ends_with(".sh") => 0o755,
        _ => 0o644,
    });
    draft.container.files.push(InlineFile {
        writable: !asked.is_read_only,
        kept_in: keeper.and_then(|name| name.as_str().parse().ok()),
        ..files::inline(target.clone(), Data(bytes.into()), mode)
    });
}

fn bind(
    reader: &mut Reader,
    node: &Node,
    path: &str,
    (target, asked): (&ContainerPath, &Asked),
    draft: &mut Draft,
) {
    let options =
        Vec::from_iter(asked.is_read_only.then_some("ro").into_iter().chain(asked.relabels.as_deref()));
    let mount = VolumeMount::try_from(format!("{path}:{target}:{}", options.join(",")));
    draft.container.binds.extend(reader.check(node, mount));
    // It stays on its server as a volume would, and so do the services that share the path.
    if !asked.is_read_only && !SYSTEM.iter().any(|system| path.starts_with(system)) {
        draft.holds(&name(&format!("host{}", path.trim_end_matches('/'))));
    }
}

fn relative(
    reader: &mut Reader,
    node: &Node,
    path: &str,
    (target, asked): (&ContainerPath, &Asked),
    draft: &mut Draft,
) {
    let found = reader.read(path);
    let Some(found) = reader.check(node, found) else { return };
    let inside = match found {
        Some(Entry::File(bytes)) => {
            return file(draft, path, (target, &bytes), asked);
        }
        None if asked.is_file => return file(draft, path, (target, b""), asked),
        Some(Entry::Folder(files)) => files,
        None => Vec::new(),
    };
    for (name, bytes) in &inside {
        if let Some(place) = reader.check(node, format!("{target}/{name}").parse::<ContainerPath>()) {
            file(draft, path, (&place, bytes), &Asked { is_read_only: true, ..Asked::default() });
        }
    }
    if asked.is_read_only && !inside.is_empty() {
        return;
    }
    let key = format!("./{path}");
    let with = if inside.is_empty() {
        String::new()
    } else {
        format!(", under read-only copies of its {} files", inside.len())
    };
    reader.note(node, format!("{key} becomes the volume {}{with}", name(&key)));
    draft.folders.push((node.clone(), format!("{path}/")));
    volume(draft, &key, target, asked);
}
