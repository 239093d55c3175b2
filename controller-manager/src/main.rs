//! The `controller-manager` binary.

fn main() -> std::process::ExitCode {
    controller_manager::run(&controller_manager::built_in())
}
