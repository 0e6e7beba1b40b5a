#![no_main]

#[path = "../../coold/src/dns/tests/agreement.rs"]
mod agreement;
#[allow(dead_code, reason = "parts of it serve only the rest of coold")]
#[path = "../../coold/src/dns/wire/mod.rs"]
mod wire;

libfuzzer_sys::fuzz_target!(|packet: &[u8]| agreement::assert_agrees_with_hickory(packet));
