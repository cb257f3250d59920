use std::process::ExitCode;

use joulebook_exporter::flags::{Command, Flags};
use joulebook_exporter::{daemon, doctor, privileges};

fn main() -> ExitCode {
    let flags = Flags::from_arguments(std::env::args_os()).unwrap_or_else(|error| error.exit());
    privileges::raise_open_file_limit();
    let outcome = match flags.command {
        Some(Command::Doctor) => doctor::run(&flags),
        None => {
            flags.log.start();
            daemon::run(&flags).map(|()| true)
        }
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
