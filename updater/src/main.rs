fn main() -> std::process::ExitCode {
    joulebook::cli::main()
}
