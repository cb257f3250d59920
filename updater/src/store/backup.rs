//! Copies of the database, made while it is in use.
//!
//! A list beside the database names the copies that it made, and no other file is ever removed. So
//! the folder can be shared with CEEMS, with people and with other installations.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags};

use super::{open_for_reading, private};
use crate::config::Backup;

const LIST_NAME: &str = "joulebook.backups";

/// Makes a backup unless there is one from the present interval, and returns its path.
pub fn back_up_if_due(data: &Path, backup: &Backup, now: Timestamp) -> Result<Option<PathBuf>> {
    let mut made = read_list(&data.join(LIST_NAME))?;
    // An entry without its file is of a copy that was cut off, or has been taken away.
    for copy in made.extract_if(.., |copy| !copy.path(backup).exists()) {
        remove_unfinished(&copy.unfinished(backup))?;
    }
    let interval =
        |time: Timestamp| time.as_nanosecond() / backup.interval.as_nanos().cast_signed();
    if made.last().is_some_and(|last| interval(last.time) == interval(now)) {
        return Ok(None);
    }
    let new = Copy { time: now, tag: fastrand::u32(..) };
    made.push(new);
    write_list(data, &made)?;
    let (path, unfinished) = (new.path(backup), new.unfinished(backup));
    let outcome = copy_and_verify(data, &backup.path, &unfinished).and_then(|()| {
        fs::rename(&unfinished, &path)?;
        Ok(File::open(&backup.path)?.sync_all()?)
    });
    remove_unfinished(&unfinished)?;
    outcome.with_context(|| format!("cannot make {}", path.display()))?;

    for old in made.drain(..made.len().saturating_sub(backup.keep)) {
        remove(&old.path(backup))?;
    }
    write_list(data, &made)?;
    Ok(Some(path))
}

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
struct Copy {
    time: Timestamp,
    /// Keeps two installations from choosing one name.
    tag: u32,
}

impl Copy {
    fn path(self, backup: &Backup) -> PathBuf {
        let time = self.time.strftime("%Y%m%dT%H%M%SZ");
        backup.path.join(format!("joulebook-{time}-{:08x}.db", self.tag))
    }

    fn unfinished(self, backup: &Backup) -> PathBuf {
        self.path(backup).with_extension("unfinished")
    }
}

fn copy_and_verify(data: &Path, folder: &Path, copy: &Path) -> Result<()> {
    private::folder(folder, Some(data))?;
    let file = private::create(copy, data)?;
    // Being absolute, the name cannot be taken for a `file:` URI.
    let copy = std::path::absolute(copy)?;
    let name = copy.to_str().context("its path is not UTF-8")?;
    // This reads one snapshot, so in WAL mode it neither waits for updates nor holds them up.
    open_for_reading(data)?.execute("VACUUM INTO ?", [name])?;
    file.sync_all()?;
    let copy = Connection::open_with_flags(copy, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let verdict: String = copy.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    ensure!(verdict == "ok", "the copy is damaged: {verdict}");
    Ok(())
}

/// The oldest first.
fn read_list(list: &Path) -> Result<Vec<Copy>> {
    let read = || match fs::read(list) {
        Err(error) if error.kind() == ErrorKind::NotFound => anyhow::Ok(Vec::new()),
        bytes => Ok(serde_json::from_slice(&bytes?)?),
    };
    read().with_context(|| format!("cannot read {}", list.display()))
}

fn write_list(data: &Path, made: &[Copy]) -> Result<()> {
    let list = data.join(LIST_NAME);
    let write = || {
        let next = list.with_added_extension("new");
        remove(&next)?;
        let file = private::create(&next, data)?;
        serde_json::to_writer(&file, made)?;
        file.sync_all()?;
        anyhow::Ok(fs::rename(next, &list)?)
    };
    write().with_context(|| format!("cannot write {}", list.display()))
}

fn remove_unfinished(path: &Path) -> Result<()> {
    remove(&path.with_extension("unfinished-journal"))?;
    remove(path)
}

fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Err(error).with_context(|| format!("cannot remove {}", path.display()))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
    use std::time::Duration;

    use super::*;
    use crate::store::{FILE_NAME, Store, cursors};

    struct Installation {
        data: tempfile::TempDir,
        store: Store,
        backup: Backup,
    }

    impl Installation {
        fn new(backups: &Path) -> Self {
            let data = tempfile::tempdir().unwrap();
            let store = Store::open(data.path()).unwrap();
            store.write(|writer| writer.add_cluster("kept", "slurm", 0)).unwrap();
            let backup =
                Backup { path: backups.to_owned(), interval: Duration::from_hours(24), keep: 2 };
            Self { data, store, backup }
        }

        fn back_up(&self, hour: i64) -> Result<Option<PathBuf>> {
            back_up_if_due(self.data.path(), &self.backup, Timestamp::from_second(hour * 3600)?)
        }
    }

    fn files(folder: &Path) -> Vec<PathBuf> {
        let mut files: Vec<_> =
            folder.read_dir().unwrap().map(|file| file.unwrap().path()).collect();
        files.sort();
        files
    }

    #[test]
    fn a_backup_made_during_a_write_restores_what_was_committed() {
        let (backups, restored) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let ours = Installation::new(backups.path());
        let copy = ours.store.write(|writer| {
            writer.add_cluster("uncommitted", "slurm", 0)?;
            ours.back_up(0)
        });
        let copy = copy.unwrap().unwrap();
        assert_eq!(copy.metadata().unwrap().permissions().mode() & 0o077, 0);

        fs::copy(copy, restored.path().join(FILE_NAME)).unwrap();
        let store = Store::open(restored.path()).unwrap();
        let has = |name| store.read(|db| cursors::cluster(db, name)).is_ok();
        assert!(has("kept") && !has("uncommitted"));
    }

    #[test]
    fn what_root_makes_belongs_to_the_data_folders_owner() {
        let data = tempfile::tempdir().unwrap();
        if chown(data.path(), Some(4242), Some(4242)).is_err() {
            return joulebook_common::testing::cannot_run("it needs root");
        }
        let _store = Store::open(data.path()).unwrap();
        let path = data.path().join("backups");
        let backup = Backup { path: path.clone(), interval: Duration::from_hours(24), keep: 2 };
        back_up_if_due(data.path(), &backup, Timestamp::now()).unwrap();
        let made = [files(data.path()), files(&path)].concat();
        assert_eq!(made.len(), 7, "{made:?}");
        assert!(made.iter().all(|file| file.metadata().unwrap().uid() == 4242), "{made:?}");
    }

    #[test]
    fn only_our_own_backups_are_counted_and_rotated() {
        let folder = tempfile::tempdir().unwrap();
        let mut expected = vec![Installation::new(folder.path()).back_up(0).unwrap().unwrap()];
        for name in ["ceems-197001010000.db", "ceems.db", "joulebook-19700101T000000Z-00000000.db"]
        {
            fs::write(folder.path().join(name), "theirs").unwrap();
            expected.push(folder.path().join(name));
        }
        let ours = Installation::new(folder.path());
        let made: Vec<_> = [0, 23, 24, 48].map(|hour| ours.back_up(hour).unwrap()).into();
        let [Some(_), None, Some(second), Some(third)] = &made[..] else { panic!("{made:?}") };
        expected.extend([second.clone(), third.clone()]);
        expected.sort();
        assert_eq!(files(folder.path()), expected);
    }

    #[test]
    fn a_failed_backup_leaves_nothing_and_costs_no_good_one() {
        let folder = tempfile::tempdir().unwrap();
        let ours = Installation::new(folder.path());
        let good = [0, 24].map(|hour| ours.back_up(hour).unwrap().unwrap());
        // As a kill in the middle of a copy leaves it.
        let list = ours.data.path().join(LIST_NAME);
        let cut_off = Copy { time: Timestamp::from_second(48 * 3600).unwrap(), tag: 1 };
        write_list(ours.data.path(), &[read_list(&list).unwrap(), vec![cut_off]].concat()).unwrap();
        fs::write(cut_off.unfinished(&ours.backup), "half").unwrap();
        // The copy inherits a row that breaks its table's rules.
        let damage = "CREATE TABLE t (a); INSERT INTO t VALUES (NULL); PRAGMA writable_schema = ON;
                      UPDATE sqlite_schema SET sql = 'CREATE TABLE t (a NOT NULL)' WHERE name = 't'";
        ours.store.read(|db| Ok(db.execute_batch(damage)?)).unwrap();

        let error = format!("{:#}", ours.back_up(48).unwrap_err());
        assert!(error.contains("the copy is damaged"), "{error}");
        assert_eq!(files(folder.path()), good);
    }
}
