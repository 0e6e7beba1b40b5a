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
