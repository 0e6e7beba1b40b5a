//! A backup's format: gzip inside age, so that `age -d -i KEY FILE | gunzip` opens one with no coolmesh.

use std::io::{self, BufReader, Read, Write};

use age::{pq::Identity, secrecy::ExposeSecret};
use anyhow::{Result, anyhow};
use aws_lc_rs::digest;
use coolmesh_schema::secret::Secret;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};

/// How many bytes there were inside, and their SHA-256.
pub type Contents = (u64, String);

pub fn generate_key() -> Secret {
    Identity::generate().to_string().expose_secret().to_owned().into()
}

fn identity(key: &Secret) -> Result<Identity> {
    key.expose().parse().map_err(|_| anyhow!("the storage's key cannot be read"))
}

pub fn seal(key: &Secret, mut plain: impl Read, sealed: impl Write) -> Result<Contents> {
    let recipient = identity(key)?.to_public();
    let encrypting = age::Encryptor::with_recipients([&recipient as _].into_iter())?.wrap_output(sealed)?;
    let mut packing = GzEncoder::new(encrypting, Compression::new(3));
    let contents = copy(&mut plain, &mut packing)?;
    packing.finish()?.finish()?.flush()?;
    Ok(contents)
}

pub fn open(key: &Secret, sealed: impl Read, mut plain: impl Write) -> Result<Contents> {
    let identity = identity(key)?;
    let decrypting =
        age::Decryptor::new_buffered(BufReader::new(sealed))?.decrypt([&identity as _].into_iter())?;
    let mut unpacking = GzDecoder::new(decrypting);
    let contents = copy(&mut unpacking, &mut plain)?;
    // Only its end shows that nothing was cut off it or added to it.
    io::copy(&mut unpacking.into_inner(), &mut io::sink())?;
    Ok(contents)
}

fn copy(from: &mut impl Read, to: &mut impl Write) -> io::Result<Contents> {
    let (mut buffer, mut bytes, mut hash) = (vec![0; 64 << 10], 0, digest::Context::new(&digest::SHA256));
    while let read @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..read])?;
        hash.update(&buffer[..read]);
        bytes += read as u64;
    }
    Ok((bytes, hex::encode(hash.finish())))
}

#[test]
fn only_its_own_key_opens_it_and_any_damage_shows() {
    let (key, plain, mut sealed) = (generate_key(), "canary ".repeat(50_000), Vec::new());
    let contents = seal(&key, plain.as_bytes(), &mut sealed).unwrap();
    assert!(sealed.starts_with(b"age-encryption.org/v1") && sealed.len() < plain.len() / 10);
    let mut opened = Vec::new();
    assert_eq!((open(&key, &sealed[..], &mut opened).unwrap(), &opened[..]), (contents, plain.as_bytes()));
    assert!(open(&generate_key(), &sealed[..], io::sink()).is_err());
    let (last, mut flipped) = (sealed.len() - 1, sealed.clone());
    flipped[last - 100] ^= 1;
    for damaged in [&sealed[..last], &flipped, &[&sealed[..], b"x"].concat(), b""] {
        assert!(open(&key, damaged, io::sink()).is_err());
    }
}
