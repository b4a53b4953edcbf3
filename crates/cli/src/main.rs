//! The standalone `forebay` binary.

fn main() -> std::process::ExitCode {
    forebay_cli::run(std::env::args_os(), None).into()
}
