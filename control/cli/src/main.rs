fn main() -> std::process::ExitCode {
    coolmesh_cli::main()
}
