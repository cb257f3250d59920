use std::process::ExitCode;

use joulebook_exporter::flags::{Command, Flags};
use joulebook_exporter::{daemon, doctor, gpu, privileges};

fn main() -> ExitCode {
    let flags = Flags::from_arguments(std::env::args_os()).unwrap_or_else(|error| error.exit());
    privileges::raise_open_file_limit();
    let outcome = match flags.command {
        Some(Command::Doctor) if std::env::args_os().len() == 2 => {
            doctor::run_as_the_service().and_then(|()| doctor::run(&flags))
        }
        Some(Command::Doctor) => doctor::run(&flags),
        Some(Command::DeviceFilters) => {
            gpu::serve_device_filters().map(|()| true).map_err(Into::into)
        }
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
