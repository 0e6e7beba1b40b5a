fn main() -> std::process::ExitCode {
    coolmesh_coold::main()
}
