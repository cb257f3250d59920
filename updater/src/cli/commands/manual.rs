//! Completions, man pages and a reference in Markdown, from the flags of both programs.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::{Generator, Shell};

use crate::cli::output;

#[derive(clap::Args)]
#[command(after_help = "For bash, put this into ~/.bashrc:  source <(joulebook completions bash)")]
pub struct CompletionFlags {
    shell: Shell,
    /// For joulebook-exporter instead
    #[arg(long)]
    exporter: bool,
}

#[derive(clap::Args)]
pub struct ManualFlags {
    /// It gets man1/, completions/ and reference.md
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

fn programs() -> [Command; 2] {
    [crate::cli::definition(), joulebook_exporter::flags::Flags::command()]
}

pub fn completions(flags: &CompletionFlags) -> Result<()> {
    let mut out = output::stdout();
    out.write_all(&script(flags.shell, &programs()[usize::from(flags.exporter)]))?;
    Ok(out.flush()?)
}

pub fn write(flags: &ManualFlags) -> Result<()> {
    let [pages, completions] = ["man1", "completions"].map(|name| flags.folder.join(name));
    let attempt = || {
        [&pages, &completions].into_iter().try_for_each(fs::create_dir_all)?;
        let mut reference = String::from("# Commands and flags\n");
        for program in programs() {
            clap_mangen::generate_to(program.clone(), &pages)?;
            for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
                let name = shell.file_name(program.get_name());
                fs::write(completions.join(name), script(shell, &program))?;
            }
            let mut program = program.disable_help_subcommand(true).term_width(100);
            program.build();
            describe(&mut program, &mut reference);
        }
        fs::write(flags.folder.join("reference.md"), reference)
    };
    attempt().with_context(|| format!("cannot write into {}", flags.folder.display()))
}

/// In memory, since the generator panics where it cannot write.
fn script(shell: Shell, program: &Command) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program.clone(), program.get_name(), &mut script);
    script
}

fn describe(command: &mut Command, reference: &mut String) {
    let help = command.render_help().to_string();
    let name = command.get_bin_name().unwrap_or(command.get_name());
    *reference += &format!("\n## `{name}`\n\n```text\n{}\n```\n", help.trim_end());
    for inner in command.get_subcommands_mut().filter(|inner| !inner.is_hide_set()) {
        describe(inner, reference);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_every_command_of_both_programs() {
        let folder = tempfile::tempdir().unwrap();
        write(&ManualFlags { folder: folder.path().into() }).unwrap();
        for (file, words) in [
            ("man1/joulebook-jobs.1", r"\-\-helpformat"),
            ("man1/joulebook-exporter.1", r"\-\-energy.idle\-watts"),
            ("completions/joulebook.bash", "--ts.out-dir"),
            ("completions/_joulebook-exporter", "doctor"),
            ("completions/joulebook.fish", "reconcile"),
            ("reference.md", "## `joulebook enhancer list`"),
        ] {
            assert!(
                fs::read_to_string(folder.path().join(file)).unwrap().contains(words),
                "{file}"
            );
        }
    }
}
