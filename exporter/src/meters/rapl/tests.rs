use joulebook_common::page::render_text;
use tempfile::TempDir;

use super::*;
use crate::finding::Status;

const TICK: Duration = Duration::from_secs(5);
const JOULE: u64 = 1_000_000;

struct Tree(TempDir);

impl Tree {
    /// Zones as (folder, name), all at `start` microjoules.
    fn new(zones: &[(&str, &str)], start: u64) -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        for (zone, name) in zones {
            fs::create_dir_all(tree.file(zone, "")).unwrap();
            fs::write(tree.file(zone, "name"), format!("{name}\n")).unwrap();
            fs::write(tree.file(zone, "max_energy_range_uj"), "262143328850\n").unwrap();
            tree.set(zone, start);
        }
        tree
    }

    fn file(&self, zone: &str, name: &str) -> PathBuf {
        self.0.path().join("class/powercap").join(zone).join(name)
    }

    fn set(&self, zone: &str, microjoules: u64) {
        self.write(zone, &format!("{microjoules}\n"));
    }

    fn write(&self, zone: &str, text: &str) {
        fs::write(self.file(zone, "energy_uj"), text).unwrap();
    }

    fn open(&self) -> Rapl {
        Rapl::open(self.0.path())
    }
}

fn joules(total: u64, dram: u64) -> Counted {
    Counted::Energy { total: Microjoules(total * JOULE), dram: Microjoules(dram * JOULE) }
}

/// What is counted when the nth zone advances by 2^n joules.
fn sum_of(zones: &[(&str, &str)]) -> Counted {
    let tree = Tree::new(zones, 0);
    let mut rapl = tree.open();
    zones.iter().enumerate().for_each(|(n, (zone, _))| tree.set(zone, JOULE << n));
    rapl.read(TICK)
}

fn page(rapl: Rapl, zone_label: bool) -> String {
    render_text(move |page| rapl.encode(page, "n1", zone_label)).unwrap()
}

#[test]
fn the_total_is_packages_and_dram_alone() {
    let zones = [
        ("intel-rapl:0", "package-0"),
        ("intel-rapl:0:2", "dram"),
        ("intel-rapl:0:0", "core"),
        ("intel-rapl:0:1", "uncore"),
        ("intel-rapl:1", "psys"),
    ];
    assert_eq!(sum_of(&zones), joules(3, 2));
}

#[test]
fn amd_has_no_dram() {
    assert_eq!(sum_of(&[("intel-rapl:0", "package-0"), ("intel-rapl:0:0", "core")]), joules(1, 0));
}

#[test]
fn mmio_counts_only_what_the_registers_do_not_show() {
    let zones = [
        ("intel-rapl:0", "package-0"),
        ("intel-rapl-mmio:0", "package-0"),
        ("intel-rapl-mmio:0:0", "dram"),
    ];
    assert_eq!(sum_of(&zones), joules(5, 4));
}

#[test]
fn nested_zones_and_hexadecimal_indices_are_found_once() {
    let zones = [
        ("intel-rapl/intel-rapl:a", "package-0-die-1"),
        ("intel-rapl:10", "package-15"),
        ("intel-rapl/intel-rapl:a/intel-rapl:a:0", "dram"),
        ("intel-rapl:10:0", "dram"),
        ("intel-rapl:10/intel-rapl:10:0", "dram"),
    ];
    assert_eq!(sum_of(&zones), joules(15, 12));
}

#[test]
fn hardware_names_go_in_labels_only() {
    let zones = [("intel-rapl:f", "package-15"), ("intel-rapl:10", "odd zone-1")];
    let tree = Tree::new(&zones, JOULE);
    let text = page(tree.open(), false);
    assert!(
        text.contains(r#"ceems_rapl_package_joules_total{hostname="n1",index="15","#),
        "{text}"
    );
    assert!(text.contains(r#"rapl_zone="odd zone-1"} 1"#), "{text}");
    let text = page(tree.open(), true);
    assert!(text.contains(r#"rapl_zone="package"} 1"#) && !text.contains("rapl_package"), "{text}");
}

#[test]
fn the_exported_counter_rises_through_a_wrap() {
    let tree = Tree::new(&[("intel-rapl:0", "package-0")], 262_143_000_000);
    let mut rapl = tree.open();
    tree.write("intel-rapl:0", "5000000");
    rapl.read(TICK);
    assert!(page(rapl, false).contains("} 262148.32885\n"));
}

#[test]
fn a_bad_read_neither_loses_nor_doubles_energy() {
    for (start, bad) in [(262_140, ""), (262_140, "26214"), (90_000, "9000100000"), (90_000, "0\n")]
    {
        let tree = Tree::new(&[("intel-rapl:0", "package-0")], (start - 1) * JOULE);
        let mut rapl = tree.open();
        tree.set("intel-rapl:0", start * JOULE);
        assert_eq!(rapl.read(TICK), joules(1, 0));
        tree.write("intel-rapl:0", bad);
        assert_eq!(rapl.read(TICK), joules(0, 0), "{bad:?}");
        tree.set("intel-rapl:0", (start + 2) * JOULE);
        assert_eq!(rapl.read(TICK), joules(2, 0), "{bad:?}");
    }
}

#[test]
fn an_unreadable_zone_is_reported_and_leaves_the_others_alone() {
    let tree = Tree::new(&[("intel-rapl:0", "package-0"), ("intel-rapl:0:0", "dram")], 0);
    let dram = tree.file("intel-rapl:0:0", "energy_uj");
    fs::remove_file(&dram).unwrap();
    fs::create_dir(&dram).unwrap();
    let mut rapl = tree.open();
    tree.set("intel-rapl:0", JOULE);
    assert_eq!(rapl.read(TICK), joules(1, 0));
    assert!(!rapl.is_healthy());
    assert!(rapl.finding().detail.contains("intel-rapl:0:0"));
    assert!(!page(rapl, false).contains("dram"));
}

#[test]
fn counters_for_root_alone_name_the_cure_and_are_not_zero() {
    use std::os::unix::fs::PermissionsExt;
    let tree = Tree::new(&[("intel-rapl:0", "package-0")], 0);
    fs::set_permissions(tree.0.path(), PermissionsExt::from_mode(0o755)).unwrap();
    fs::set_permissions(tree.file("intel-rapl:0", "energy_uj"), PermissionsExt::from_mode(0o0))
        .unwrap();
    let as_nobody = || {
        if rustix::process::geteuid().is_root() {
            rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65534)).unwrap();
        }
        tree.open()
    };
    let mut rapl = thread::scope(|scope| scope.spawn(as_nobody).join().unwrap());
    assert_eq!(rapl.read(TICK), Counted::Unavailable);
    assert_eq!(rapl.new_fault().unwrap().status, Status::Broken { cure: ROOT_ONLY.into() });
    assert_eq!(rapl.new_fault(), None);
    assert_eq!(page(rapl, false), "");
}

#[test]
fn a_long_failure_hands_over_and_its_energy_is_not_brought_back() {
    let tree = Tree::new(&[("intel-rapl:0", "package-0")], 0);
    let mut rapl = tree.open();
    tree.write("intel-rapl:0", "");
    assert_eq!(rapl.read(PATIENCE), Counted::Unavailable);
    tree.set("intel-rapl:0", 3000 * JOULE);
    assert_eq!(rapl.read(TICK), Counted::Unavailable);
    tree.set("intel-rapl:0", 3500 * JOULE);
    assert_eq!(rapl.read(TICK), joules(500, 0));
}

#[test]
fn a_restart_keeps_what_was_counted_meanwhile_and_a_reboot_invents_nothing() {
    let tree = Tree::new(&[("intel-rapl:0", "package-0")], 900 * JOULE);
    let state = tree.open().state();
    let after = |reading, same_boot, seconds| {
        tree.set("intel-rapl:0", reading * JOULE);
        let mut rapl = tree.open();
        rapl.restore(state.clone(), same_boot);
        rapl.read(Duration::from_secs(seconds))
    };
    assert_eq!(after(2900, true, 20), joules(2000, 0));
    assert_eq!(after(2900, true, 3600), Counted::Gap);
    assert_eq!(after(10, false, 5), joules(0, 0));
}
