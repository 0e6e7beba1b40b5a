fn main() -> std::process::ExitCode {
    coolmesh_flux::main()
}
