//! See [`joulebook_tests::fake_slurm`], which links to this from the folder that holds its table.

use std::io::BufWriter;
use std::path::PathBuf;
use std::process::ExitCode;

fn main() -> ExitCode {
    let mut arguments = std::env::args();
    let mut folder = PathBuf::from(arguments.next().unwrap_or_default());
    folder.pop();
    let mut out = BufWriter::new(std::io::stdout().lock());
    if let Err(error) = joulebook_tests::fake_slurm::sacct(&folder, arguments, &mut out) {
        eprintln!("sacct: error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
