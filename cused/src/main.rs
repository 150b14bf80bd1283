//! The `cused` program.

fn main() -> std::process::ExitCode {
    cused::main()
}
