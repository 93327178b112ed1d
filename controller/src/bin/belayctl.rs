fn main() -> std::process::ExitCode {
    belay_controller::belayctl()
}
