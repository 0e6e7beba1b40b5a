//! Compiles the echo service.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let service = tonic_prost_build::configure().bytes(".").build_transport(false);
    Ok(service.compile_fds(protox::compile(["echo.proto"], ["proto"])?)?)
}
