#![cfg_attr(fuzzing, no_main)]

mod target;

#[cfg(not(fuzzing))]
use target::main;

fn read(text: &[u8]) {
    for run in joulebook::sources::slurm::parse_reply(text) {
        assert!(run.end.is_none_or(|end| end >= run.start), "{run:?}");
    }
}
