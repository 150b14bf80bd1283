//! The `sysfsd` program.

fn main() -> std::process::ExitCode {
    sysfsd::cli::main()
}
