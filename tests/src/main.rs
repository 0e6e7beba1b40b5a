fn main() -> std::process::ExitCode {
    coolmesh_lab::main()
}
