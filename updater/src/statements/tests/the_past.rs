//! What must not change stored runs' figures, and what must.

use super::*;
use crate::accounting::{DAY, Held};
use crate::queries::explain;
use crate::store::Select;

fn embodied(kg: u32) -> Value {
    json!([{"kg": kg, "lifetime": "1000h", "cpus": 10}])
}

#[test]
fn a_run_that_shrank_pays_for_what_it_held_when_it_held_it() {
    let mut books = Books::new(json!([{"rules": [{"core_hour": 1, "node_hour": 0.5}]}]));
    books.settings["sites"][0]["embodied"] = embodied(1);
    books.update(books.now);
    let held = |nodes| Held { nodes, cpus: 10 * nodes, ..Held::default() };
    let mut shrunk = run(1, "lab", at("01-31T22:00"), 4);
    (shrunk.allocation.nodes, shrunk.allocation.cpus) = (3, 30);
    shrunk.nodes = Hostlist::new("n[1-3]");
    shrunk.resizes.add(held(3), at("01-31T23:00"), held(2));
    shrunk.resizes.add(held(3), at("02-01T01:00"), held(1));
    books.add(std::slice::from_ref(&shrunk));
    for (node, hours) in [("n1", 4), ("n2", 3), ("n3", 1)] {
        books.measure(&run(1, "lab", at("01-31T22:00"), hours), node, 1.0);
    }
    let unit = &books.units()["1"];
    assert_eq!(unit.metric("total_time_seconds", "alloc_cputime"), Some(80.0 * 3600.0));
    assert_eq!((unit.footprint.embodied_gms, unit.coverage), (Some(8.0), 1.0));
    assert_eq!(books.charges(), [Some(84.0)]);
    let working = explain(&books.db(), &Viewer::FILE_READER, "1", None, &TimeZone::UTC).unwrap();
    let parts = working[0].allocations.iter().map(|part| (part.held.cpus, part.seconds / 3600.0));
    assert_eq!(Vec::from_iter(parts), [(30, 1.0), (20, 2.0), (10, 1.0)]);
    for (month, total) in [("01", "52.50"), ("02", "31.50")] {
        assert_eq!(books.try_close(month, true).unwrap()[0].totals[0].amount, total);
    }
}

#[test]
fn edited_node_types_reach_the_past_only_by_recompute() {
    let mut books = Books::new(json!([]));
    books.add(&[run(1, "lab", at("01-30T12:00"), 1), run(2, "lab", at("01-31T12:00"), 1)]);
    let grams = |books: &Books| {
        Vec::from_iter(books.units().values().map(|unit| unit.footprint.embodied_gms))
    };
    for kg in [1, 2] {
        books.settings["sites"][0]["embodied"] = embodied(kg);
        books.update(books.now + HOUR);
    }
    books.add(&[run(3, "lab", books.now, 1)]);
    assert_eq!(grams(&books), [1.0, 1.0, 2.0].map(Some));
    for (dry_run, second) in [(true, 1.0), (false, 2.0)] {
        let (start, end) = (Some(at("01-31T00:00")), Some(at("02-01T00:00")));
        let report = books.recompute(recompute::Request { start, end, dry_run }).unwrap();
        assert!(report.changed_node_types);
        assert_eq!(grams(&books), [1.0, second, 2.0].map(Some));
    }
}

#[test]
fn a_clock_that_leaps_deletes_nothing_until_the_scheduler_or_a_week_bears_it_out() {
    let later = at("04-01T00:00");
    for is_busy in [true, false] {
        let mut books = Books::new(json!([]));
        books.settings["server"]["data"]["retention_period"] = "30d".into();
        books.add(&[run(1, "lab", at("01-30T12:00"), 1)]);
        for now in [books.now, later, later + HOUR, books.now + HOUR, later] {
            books.update(now);
            assert!(books.units().contains_key("1"));
        }
        if is_busy {
            books.add(&[run(2, "lab", later - HOUR, 1)]);
        }
        for day in if is_busy { 0..=0 } else { 1..=7 } {
            assert!(books.units().contains_key("1"));
            books.update(later + day * DAY);
        }
        assert!(!books.units().contains_key("1"));
    }
}

#[test]
fn expired_runs_leave_their_market_based_and_embodied_carbon_by_day() {
    let mut books = Books::new(json!([]));
    books.settings["sites"][0]["embodied"] = embodied(1);
    books.settings["sites"][0]["market_carbon"] = 8.into();
    books.add_measured(&run(1, "lab", at("01-30T23:00"), 4), 4.0);
    books.recompute(<_>::default()).unwrap();
    books.settings["server"]["data"]["retention_period"] = "1d".into();
    books.update(books.now);
    let sql = "SELECT market_based_micrograms / 1e6, embodied_micrograms / 1e6
               FROM expired_usage ORDER BY day";
    let days: Vec<(f64, f64)> = books.db().all(sql, [], |row| row.try_into()).unwrap();
    assert_eq!(days, [(10.0, 1.0), (30.0, 3.0)]);
}

#[test]
fn recompute_reads_a_new_or_corrected_file_and_does_without_one_that_is_gone() {
    let mut books = Books::new(json!([]));
    books.add_measured(&run(1, "lab", at("01-30T12:00"), 1), 4.0);
    books.settings["sites"][0]["price"] = json!([{"provider": "file", "path": "p.csv"}]);
    let path = books.folder.path().join("p.csv");
    let cost = |books: &Books| books.units()["1"].metric("total_cost", "electricity");
    for (price, before, after) in [(0.5, 4.0, 2.5), (0.25, 2.5, 1.25)] {
        std::fs::write(&path, format!("from,to,EUR/kWh\n2026-01-01,2026-02-28,{price}")).unwrap();
        for (dry_run, expected) in [(true, before), (false, after)] {
            let report = books.recompute(recompute::Request { dry_run, ..<_>::default() }).unwrap();
            assert_eq!(report.after.values()[&("electricity", "EUR".to_owned())], after);
            assert_eq!(cost(&books), Some(expected));
        }
        books.update(books.now);
    }
    std::fs::remove_file(path).unwrap();
    assert_eq!(books.recompute(<_>::default()).unwrap().changed_slots, 0);
    assert_eq!(cost(&books), Some(1.25));
}

#[test]
fn a_run_that_a_rule_makes_free_stays_free_whatever_an_enhancer_charges() {
    let mut books = Books::new(json!([{"rules": [{"state": "NODE_FAIL", "free": true}]}]));
    let args = ["-E", r#"s/^(\{"Row":[0-9]+).*/\1,"Cost":7}/"#];
    books.settings["enhancers"] =
        json!([{"id": "flat", "enhancer": "command", "path": "/bin/sed", "args": args}]);
    books.settings["clusters"][0]["enhancers"] = json!(["flat"]);
    let failed = Run { state: "NODE_FAIL".into(), ..run(2, "lab", at("01-30T12:00"), 1) };
    books.add(&[run(1, "lab", at("01-30T12:00"), 1), failed]);
    books.recompute(<_>::default()).unwrap();
    assert_eq!(books.charges(), [Some(7.0), Some(0.0)]);
}

#[test]
fn closing_a_month_in_which_the_books_begin_says_so() {
    let warnings = Books::new(json!([])).dry_run("01").warnings;
    assert!(warnings[0].contains("begin at 2026-01-30T01:00:00+01:00"), "{warnings:?}");
}
