fn main() -> std::process::ExitCode {
    belay_controller::belay_controller()
}
