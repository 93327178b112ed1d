fn main() -> std::process::ExitCode {
    belay_agent::main()
}
