//! Arbitrary bytes from a neighbour.

use std::time::Duration;

use super::{Simulation, delays, fakes::Signer};
use crate::protocol::{
    Trust,
    entry::{self, Entry},
    overlay::Output,
    wire::{self, Blob, Cargo, Datagram, Frame, Scope},
};

/// Gives `bytes` to every decoder, and to a running host as a frame, a datagram and a signed entry.
///
/// # Panics
/// If the protocol does, or if a message does not read back as it was written.
pub fn fuzz(bytes: &[u8]) {
    if let Ok(frame) = Frame::decode(bytes) {
        assert_eq!(Frame::decode(&wire::encode(&frame)), Ok(frame));
    }
    if let Ok(datagram) = Datagram::decode(bytes) {
        assert_eq!(Datagram::decode(&wire::encode(&datagram)), Ok(datagram));
    }

    let mut sim = Simulation::new(0, 3, delays(1, |_, _| Duration::ZERO));
    sim.boot_acquainted();
    sim.run_for(Duration::from_millis(10));
    let signed = [bytes, &Signer::new(sim.hosts[1].id.clone()).sign(&entry::digest(bytes))].concat();
    if let Ok(entry) = Entry::parse(signed.clone().into()) {
        assert!(entry.rows().map(|row| (row.table, row.key)).is_sorted());
    }
    let pushed =
        wire::encode(&Frame::Spread(Scope::Arc { end: sim.hosts[0].key }, Cargo::Entry(Blob(signed.into()))));

    let link = sim.network.open_link(1, 0).expect("hosts on one quiet network have linked");
    let raw = bytes::Bytes::copy_from_slice(bytes);
    for output in [Output::Frame(link, raw.clone()), Output::Datagram(link, raw), Output::Frame(link, pushed)]
    {
        sim.network.send(1, output, sim.now, &mut sim.agenda);
    }
    sim.run_for(Duration::from_millis(300));
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::Index};

    use super::*;
    use crate::protocol::replica::Store;

    /// A new host's first entry, without its signature, which `fuzz` supplies.
    fn unsigned_checkpoint() -> Vec<u8> {
        let mut sim = Simulation::new(0, 4, delays(1, |_, _| Duration::ZERO));
        let log = sim.open_replica(3).store().read(&sim.hosts[3].id, 0, 0).unwrap();
        log[0].raw()[..log[0].raw().len() - 64].to_vec()
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_entry_that_is_truly_signed_upsets_no_host(damage in vec(any::<(Index, bool, u8)>(), 0..4)) {
            let mut bytes = unsigned_checkpoint();
            let last = bytes.len() - 1;
            // Its middle is the certificate's padding.
            for (at, from_end, byte) in damage {
                bytes[if from_end { last - at.index(80) } else { at.index(24) }] = byte;
            }
            fuzz(&bytes);
        }
    }
}
