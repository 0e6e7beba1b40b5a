#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| coolmesh_mesh::sim::fuzz(bytes));
