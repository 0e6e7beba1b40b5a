//! Files that Caddy reads for each request, so that routes and certificates change with no reload.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use coolmesh_schema::{
    names::RelativePath,
    pki::Fingerprint,
    primitives::{IngressFiles, ListedFiles},
};

/// In the ingress's folder, whose mode keeps others out.
pub const FOLDER: &str = "files";
/// Beside it, where Caddy cannot see a file that is half written.
const DRAFT: &str = "file.new";

/// Returns once the changes would outlast a power cut.
pub fn change(ingress: &Path, request: &IngressFiles) -> Result<ListedFiles> {
    let (root, mut touched) = (ingress.join(FOLDER), BTreeSet::new());
    let folders_of = |path: &Path| -> Vec<PathBuf> {
        path.ancestors().skip(1).take_while(|folder| folder.starts_with(&root)).map(Into::into).collect()
    };
    for (name, content) in &request.put {
        let path = root.join(name.as_str());
        put(&ingress.join(DRAFT), &path, &content.0).with_context(|| format!("cannot write {name}"))?;
        touched.extend(folders_of(&path));
    }
    for name in &request.delete {
        let path = root.join(name.as_str());
        unless_gone(fs::remove_file(&path)).with_context(|| format!("cannot delete {name}"))?;
        for folder in folders_of(&path) {
            if folder == root || fs::remove_dir(&folder).is_err() {
                touched.insert(folder);
            }
        }
    }
    touched
        .iter()
        .try_for_each(|folder| unless_gone(File::open(folder).and_then(|folder| folder.sync_all())))?;
    let mut files = BTreeMap::new();
    if request.list {
        list(&root, &root, &mut files)?;
    }
    Ok(ListedFiles { files })
}

fn put(draft: &Path, path: &Path, content: &[u8]) -> std::io::Result<()> {
    let mut file = File::create(draft)?;
    if !content.is_empty() {
        file.write_all(content)?;
        file.sync_all()?;
    }
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::rename(draft, path)
}

fn list(root: &Path, folder: &Path, files: &mut BTreeMap<RelativePath, Fingerprint>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            list(root, &path, files)?;
        } else if let Ok(name) = path.strip_prefix(root)?.to_string_lossy().parse() {
            files.insert(name, Fingerprint::of(&fs::read(path)?));
        }
    }
    Ok(())
}

fn unless_gone(result: std::io::Result<()>) -> std::io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn files_are_replaced_and_listed_and_take_their_empty_folders_with_them() {
        let temp = tempfile::tempdir().unwrap();
        let change = |request| change(temp.path(), &serde_json::from_value(request).unwrap()).unwrap().files;
        assert!(change(json!({"put": {"a/b/c": "1", "a/d": "", "e/f": "2"}})).is_empty());

        let listed =
            change(json!({"put": {"a/d": "3"}, "delete": ["a/b/c", "e/f", "never/there"], "list": true}));

        assert_eq!(listed, [("a/d".parse().unwrap(), Fingerprint::of(b"3"))].into());
        assert!(!temp.path().join("files/a/b").exists() && !temp.path().join("files/e").exists());
    }
}
