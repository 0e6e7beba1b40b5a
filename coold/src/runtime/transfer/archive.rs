//! The Docker archive, which is how Podman's API gives and takes an image.

use std::{collections::HashMap, fs::File, ops::Range, os::unix::fs::FileExt, path::Path};

use anyhow::{Context, Result, ensure};
use coolmesh_schema::image::ImageRef;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const MANIFEST: &str = "manifest.json";
const CONFIG: &str = "config.json";
const BLOCK: u64 = 512;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Manifest {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

pub struct Index {
    pub config: String,
    /// Where in the file each lies.
    pub layers: Vec<Range<u64>>,
}

pub fn index(path: &Path) -> Result<Index> {
    let (file, mut places) = (File::open(path)?, HashMap::new());
    for entry in tar::Archive::new(&file).entries_with_seek()? {
        let entry = entry?;
        let start = entry.raw_file_position();
        places.insert(entry.path()?.to_string_lossy().into_owned(), start..start + entry.size());
    }
    let place =
        |name: &str| places.get(name).cloned().with_context(|| format!("Podman's archive has no {name}"));
    let read = |name: &str| {
        let Range { start, end } = place(name)?;
        let mut bytes = vec![0; (end - start).try_into()?];
        file.read_exact_at(&mut bytes, start)?;
        anyhow::Ok(String::from_utf8(bytes)?)
    };
    let [manifest]: [Manifest; 1] = serde_json::from_str(&read(MANIFEST)?)?;
    let layers = manifest.layers.iter().map(|name| place(name)).collect::<Result<_>>()?;
    Ok(Index { config: read(&manifest.config)?, layers })
}

/// The digests of an image's uncompressed layers.
pub fn layers_of(config: &str) -> Result<Vec<String>> {
    let mut config: serde_json::Value = serde_json::from_str(config)?;
    Ok(serde_json::from_value::<Option<_>>(config["rootfs"]["diff_ids"].take())?.unwrap_or_default())
}

/// Writes an archive whose layers have these sizes, and come from `contents` in turn. Podman never reads
/// a layer that it has, so such a one may be empty. It checks the others against the configuration.
pub async fn write(
    mut out: impl AsyncWrite + Unpin,
    (image, config): (&ImageRef, &str),
    sizes: &[u64],
    mut contents: impl AsyncRead + Unpin,
) -> Result<()> {
    let layers: Vec<_> = (0..sizes.len()).map(|index| format!("{index}.tar")).collect();
    for (name, size) in layers.iter().zip(sizes) {
        append(&mut out, name, *size, &mut contents).await?;
    }
    let manifest = [Manifest { config: CONFIG.into(), repo_tags: Some(vec![image.to_string()]), layers }];
    for (name, text) in [(CONFIG, config), (MANIFEST, &serde_json::to_string(&manifest)?)] {
        append(&mut out, name, text.len() as u64, text.as_bytes()).await?;
    }
    Ok(out.write_all(&[0; 2 * BLOCK as usize]).await?)
}

async fn append(
    out: &mut (impl AsyncWrite + Unpin),
    name: &str,
    size: u64,
    content: impl AsyncRead + Unpin,
) -> Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_path(name)?;
    header.set_size(size);
    header.set_mode(0o400);
    header.set_cksum();
    out.write_all(header.as_bytes()).await?;
    ensure!(tokio::io::copy(&mut content.take(size), out).await? == size, "a layer was cut short");
    Ok(out.write_all(&[0; BLOCK as usize][..(size.next_multiple_of(BLOCK) - size) as usize]).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_archive_is_read_as_it_was_written_and_short_contents_are_an_error() {
        let (file, image) = (tempfile::NamedTempFile::new().unwrap(), "localhost/a:1".parse().unwrap());
        let mut bytes = Vec::new();
        write(&mut bytes, (&image, "{ }"), &[2, 0, 3], &b"abcde"[..]).await.unwrap();
        std::fs::write(&file, &bytes).unwrap();

        let Index { config, layers } = index(file.path()).unwrap();

        let layers: Vec<_> = layers.iter().map(|it| &bytes[it.start as usize..it.end as usize]).collect();
        assert_eq!((&*config, layers), ("{ }", vec![&b"ab"[..], b"", b"cde"]));
        assert!(write(Vec::new(), (&image, "{}"), &[6], &b"abcde"[..]).await.is_err());
    }
}
