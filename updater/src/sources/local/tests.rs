use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use joulebook_common::source::Source;
use tempfile::TempDir;

use super::*;

const NOW: Timestamp = Timestamp::constant(1_800_000_100, 0);

struct Reader {
    source: Local,
    cursor: Option<String>,
}

impl Reader {
    fn of(path: &Path) -> Self {
        Self { source: Local::new(path.to_owned()), cursor: None }
    }

    fn runs(&mut self) -> Vec<Run> {
        let mut runs = Vec::new();
        let resume = self.cursor.as_deref().map_or(Resume::From(NOW), Resume::Cursor);
        let progress = self.source.read(resume, NOW, &mut |run| {
            runs.push(run);
            Ok(())
        });
        self.cursor = Some(progress.unwrap().cursor);
        runs
    }

    fn names(&mut self) -> Vec<String> {
        self.runs().into_iter().map(|run| run.name).collect()
    }
}

fn record(name: &str) -> Record {
    Record {
        id: "1".to_owned(),
        name: name.to_owned(),
        workdir: "/a\nb".to_owned(),
        host: "desk".to_owned(),
        start: Timestamp::constant(1_800_000_000, 0),
        cpus: 4,
        end: None,
    }
}

fn line(name: &str) -> String {
    serde_json::to_string(&record(name)).unwrap()
}

fn add_text(log: &Path, text: &str) {
    let mut file = File::options().create(true).append(true).mode(0o600).open(log).unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

fn new_log() -> (TempDir, PathBuf, Reader) {
    let folder = TempDir::new().unwrap();
    let log = folder.path().join("local.jsonl");
    let reader = Reader::of(&log);
    (folder, log, reader)
}

#[test]
fn a_run_is_given_when_it_starts_and_when_it_ends() {
    let folder = TempDir::new().unwrap();
    let log = folder.path().join("new/local.jsonl");
    let mut reader = Reader::of(&log);
    assert_eq!(reader.runs(), []);

    append(&log, &record("make")).unwrap();
    assert_eq!(fs::metadata(&log).unwrap().mode() & 0o777, 0o600);
    let started = reader.runs().remove(0);
    assert_eq!((started.state.as_str(), started.end, started.energy), ("RUNNING", None, None));
    assert_eq!((started.workdir.as_str(), started.allocation.cpus), ("/a\nb", 4));

    let energy = Some(Energy { joules: 2.5, source: Source::Model });
    let end = Some(End { time: NOW, exit: Exit::Code(3), energy, custom: <_>::default() });
    append(&log, &Record { end, ..record("make") }).unwrap();
    let ended = Run {
        end: Some(NOW),
        state: "FAILED".to_owned(),
        exit_code: "3:0".to_owned(),
        energy: Some(Microjoules(2_500_000)),
        energy_source: Some(Source::Model),
        ..started
    };
    assert_eq!(reader.runs(), [ended]);
    assert_eq!(reader.runs(), []);
}

#[test]
fn a_half_written_line_is_waited_for() {
    let (_folder, log, mut reader) = new_log();
    let whole = line("a") + "\n";
    add_text(&log, &whole[..20]);
    assert_eq!(reader.runs(), []);
    add_text(&log, &whole[20..]);
    assert_eq!(reader.names(), ["a"]);
    assert_eq!(reader.source.rejected(), 0);
}

#[test]
fn bad_lines_are_counted_once_and_spoil_no_other() {
    let (_folder, log, mut reader) = new_log();
    add_text(&log, &format!("\u{feff}{}\r\n\r\n", line("a")));
    add_text(&log, &format!("{}\n{{\"id\": \"cut", "x".repeat(9 << 20)));
    append(&log, &record("b")).unwrap();
    append(&log, &Record { host: "n[0-999999]".to_owned(), ..record("c") }).unwrap();
    assert_eq!(reader.names(), ["a", "b"]);
    assert_eq!(reader.runs(), []);
    assert_eq!(reader.source.rejected(), 3);
}

#[test]
fn a_truncated_log_is_read_from_its_start_however_long_it_has_grown() {
    let (_folder, log, mut reader) = new_log();
    for names in [&["a", "b"][..], &["c"], &["d", "e", "f"]] {
        add_text(&log, "");
        fs::write(&log, names.iter().map(|name| line(name) + "\n").collect::<String>()).unwrap();
        assert_eq!(reader.names(), names);
    }
}

#[test]
fn the_user_is_the_files_owner_whatever_the_line_says() {
    let (_folder, log, mut reader) = new_log();
    add_text(&log, &(line("a").replace('{', r#"{"user":"eve","uid":4242,"#) + "\n"));
    let uid = rustix::process::geteuid().as_raw();
    let run = reader.runs().remove(0);
    assert_eq!((run.uid, run.user), (Some(uid), crate::sources::user_name(uid)));
}

#[test]
fn a_folder_yields_only_files_that_their_owners_wrote() {
    let (folder, open_log, _) = new_log();
    append(folder.path(), &record("own")).unwrap();
    add_text(&open_log, &(line("anyone's") + "\n"));
    fs::set_permissions(&open_log, Permissions::from_mode(0o666)).unwrap();
    add_text(&folder.path().join("notes.txt"), &(line("linked") + "\n"));
    std::os::unix::fs::symlink("notes.txt", folder.path().join("link.jsonl")).unwrap();
    let pipe = folder.path().join("pipe.jsonl");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();

    let mut reader = Reader::of(folder.path());
    assert_eq!(reader.names(), ["own"]);
    assert_eq!(reader.source.rejected(), 3);
    assert!(reader.source.check().is_err());
}

#[test]
fn a_line_that_no_machine_could_have_written_is_refused() {
    let ended = |joules| {
        let energy = Some(Energy { joules, source: Source::Rapl });
        let end = End { time: NOW, exit: Exit::Code(0), energy, custom: Amounts::default() };
        Record { end: Some(end), ..record("a") }
    };
    let read = |record| parse(&serde_json::to_string(&record).unwrap(), &Run::default()).is_ok();
    assert!(read(ended(1e6)));
    let ancient = Record { start: Timestamp::constant(-1, 0), ..record("a") };
    assert_eq!(
        [ended(1e300), ancient, Record { cpus: u32::MAX, ..record("a") }].map(read),
        [false; 3]
    );
}
