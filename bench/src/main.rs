fn main() -> std::process::ExitCode {
    coolmesh_bench::main()
}
