use super::*;
use crate::statements::Calendar;

fn at_cost_and_by_the_core() -> Books {
    Books::new(json!([{"rules": [{"core_hour": 0.0205, "electricity": true}]}]))
}

#[test]
fn a_month_ends_at_the_sites_midnight_and_what_comes_late_is_billed_once() {
    let mut books = at_cost_and_by_the_core();
    let across = run(1, "lab", at("01-31T23:00"), 4);
    books.add_measured(&across, 4.0);
    books.add(&[Run { end: None, ..run(2, "other", at("01-31T22:00"), 0) }]);
    let january = books.try_close("01", false).unwrap();
    assert_eq!(
        lines(&january[0]),
        ["2026-01 core_hour standard 0.21", "2026-01 electricity standard 1.00"]
    );
    assert_eq!((&*january[0].totals[0].amount, january[0].emissions_gms), ("1.21", Some(50.0)));
    assert_eq!(lines(&january[1]), ["2026-01 core_hour standard 0.41"]);

    books.measure(&across, "n1", 2.0);
    books.add(&[run(2, "other", at("01-31T22:00"), 2), run(3, "late", at("01-30T10:00"), 10)]);
    books.update(at("03-01T01:00"));
    let february = books.try_close("02", false).unwrap();
    let expected = [
        "2026-02 core_hour standard 0.62",
        "2026-02 electricity standard 4.50",
        "2026-01 electricity standard 0.50",
    ];
    assert_eq!(lines(&february[0]), expected);
    assert_eq!(lines(&february[1]), ["2026-01 core_hour standard 2.05"]);
    assert_eq!(Vec::from_iter(february.iter().map(|of| of.number)), [Some(3), Some(4)]);
    assert_eq!(books.try_close("03", true).unwrap(), []);
}

#[test]
fn currencies_are_never_added() {
    let mut books = Books::new(json!([]));
    books.settings["sites"][0]["currency"] = "JPY".into();
    books.update(at("02-03T00:00"));
    books.add_measured(&run(1, "lab", at("02-01T12:00"), 1), 2.5);
    books.add_measured(&run(2, "lab", at("02-02T12:00"), 1), 2.5);
    assert!(books.refusal("03", true).contains("has not begun"));
    let statement = books.try_close("02", true).unwrap().remove(0);
    assert_eq!(crate::statements::text::amounts(&statement.totals), "2.50 EUR and 3 JPY");
    assert!(statement.forced);
}

#[test]
fn months_close_in_order_and_only_when_ready() {
    let mut books = at_cost_and_by_the_core();
    books.add(&[run(1, "lab", at("01-31T12:00"), 1)]);
    assert!(books.refusal("02", true).contains("the books begin in 2026-01"));

    let change = |books: &Books, sql: &str| {
        books.store().write(|writer| Ok(writer.connection().execute_batch(sql)?)).unwrap()
    };
    change(&books, "UPDATE factors SET provisional = 1 WHERE kind = 'price'; UPDATE clusters SET read_until = 0;
        INSERT INTO enhancer_queue (run, cluster) VALUES (1, 1)");
    books.settings["sites"][0]["currency"] = Value::Null;
    books.settings["tariffs"] = Value::Null;
    let refusal = books.refusal("01", false);
    for cause in ["not configured", "hpc is behind", "provisional price", "1 runs are unsettled"] {
        assert!(refusal.contains(cause), "no {cause} in {refusal}");
    }
    assert_eq!(books.try_close("01", true).unwrap().len(), 1);
    assert!(books.refusal("01", true).contains("is closed"));
    assert!(books.refusal("02", false).contains("not over"));
    assert!(books.refusal("03", true).contains("2026-02 is next"));
}

#[test]
fn the_database_refuses_to_change_a_statement() {
    let books = at_cost_and_by_the_core();
    books.add(&[run(1, "lab", at("01-31T12:00"), 1)]);
    books.try_close("01", false).unwrap();
    let db = Connection::open(books.config().data.database()).unwrap();
    for (table, column) in [
        ("statements", "text"),
        ("statement_lines", "project"),
        ("closed_months", "site"),
        ("tariffs", "definition"),
    ] {
        for sql in [
            format!("UPDATE {table} SET {column} = 'x'"),
            format!("DELETE FROM {table}"),
            format!("REPLACE INTO {table} SELECT * FROM {table}"),
        ] {
            assert!(
                db.execute(&sql, []).unwrap_err().to_string().contains("never changes"),
                "{sql}"
            );
        }
    }
}

#[test]
fn retention_changes_no_bill() {
    let mut books = at_cost_and_by_the_core();
    books.settings["server"]["data"]["retention_period"] = "1h".into();
    let second = run(2, "lab", at("01-31T12:00"), 2);
    books.add_measured(&run(1, "lab", at("01-30T12:00"), 2), 1.0);
    books.add_measured(&second, 1.0);
    books.add_measured(&run(3, "lab", at("02-01T12:00"), 2), 1.0);
    books.update(at("02-01T06:00"));
    assert_eq!(books.units().len(), 2);
    assert_eq!(books.try_close("01", false).unwrap()[0].totals[0].amount, "2.82");
    let printed = frozen(&books.db());

    books.measure(&second, "n1", 3.0);
    books.update(at("03-02T00:00"));
    books.update(at("03-09T00:00"));
    assert_eq!(Vec::from_iter(books.units().into_keys()), ["3"]);
    assert_eq!(frozen(&books.db()), printed);
    assert_eq!(books.try_close("02", false).unwrap()[0].totals[0].amount, "4.41");
    let request = recompute::Request { start: Some(at("01-31T00:00")), ..<_>::default() };
    assert!(format!("{:#}", books.recompute(request).unwrap_err()).contains("purged"));
}

#[test]
fn a_month_follows_the_clock_and_a_closed_one_keeps_its_end() {
    let mut calendar =
        Calendar { zone: TimeZone::get("Europe/Paris").unwrap(), closed: Vec::new() };
    let march = "03/2026".parse().unwrap();
    let period = calendar.period(march);
    assert_eq!(period.length(), (31 * 24 - 1) * HOUR);
    calendar =
        Calendar { zone: TimeZone::get("Asia/Tokyo").unwrap(), closed: vec![(march, period)] };
    assert_eq!((calendar.period(march), calendar.period(march.next()).start), (period, period.end));
    assert!("03/26".parse::<crate::statements::Month>().is_err());
}

#[test]
fn a_statement_counts_each_run_by_the_one_carbon_provider_that_its_unit_has() {
    let mut books = Books::new(json!([]));
    let rows = "from,to,g/kWh\n2026-01-01T00:00+01:00,2026-01-30T13:00+01:00,400";
    std::fs::write(books.folder.path().join("c.csv"), rows).unwrap();
    books.settings["sites"][0]["carbon"] =
        json!([{"provider": "file", "path": "c.csv"}, {"provider": "fixed", "per_kwh": 40}]);
    books.update(at("02-08T00:00"));
    books.recompute(<_>::default()).unwrap();
    // The file's last value stands in until 13:00 on 6 February.
    books.add_measured(&run(1, "lab", at("02-06T10:00"), 1), 4.0);
    books.add_measured(&run(2, "lab", at("02-06T12:00"), 2), 4.0);
    let grams = Vec::from_iter(books.units().values().map(|unit| unit.emissions_gms));
    assert_eq!(grams, [Some(2000.0), Some(200.0)]);
    assert_eq!(books.try_close("02", true).unwrap()[0].emissions_gms, Some(2200.0));
}

#[test]
fn a_month_from_before_the_books_and_all_their_runs_is_not_closed() {
    let mut books = at_cost_and_by_the_core();
    let close_first = |books: &Books, month: &str| {
        let (config, month) = (books.config(), month.parse().unwrap());
        let request = Request { month, force: true, first: true, dry_run: false };
        close(&config, &config.sites[0], request, books.now).map(|closing| closing.statements.len())
    };
    let refusal = close_first(&books, "2025-12").unwrap_err().to_string();
    assert_eq!(refusal, "the books begin in 2026-01, so 2025-12 cannot be closed");
    books.add(&[run(1, "lab", at("01-01T00:00") - 2 * HOUR, 1)]);
    books.update(books.now);
    assert!(close_first(&books, "2025-11").is_err());
    assert_eq!(close_first(&books, "2025-12").unwrap(), 1);
}

#[test]
fn only_the_draft_of_the_next_month_to_close_has_earlier_months_lines() {
    let mut books = at_cost_and_by_the_core();
    books.try_close("01", false).unwrap();
    books.update(at("03-02T00:00"));
    let starts = ["01-31T12:00", "02-10T12:00", "03-01T12:00"];
    books.add(&[1, 2, 3].map(|id| run(id, "lab", at(starts[id as usize - 1]), 10)));
    let draft = |month: &str| {
        let draft =
            crate::statements::draft(&books.db(), &books.config().sites[0], month.parse().unwrap());
        lines(&draft.unwrap().statements[0].0)
    };
    let line = |month| format!("{month} core_hour standard 2.05");
    assert_eq!(draft("2026-02"), ["2026-02", "2026-01"].map(line));
    assert_eq!(draft("2026-03"), [line("2026-03")]);
}

#[test]
fn a_statement_has_the_energy_that_was_counted_under_a_runs_other_id() {
    let books = at_cost_and_by_the_core();
    let job = Run { alias: Some("2".into()), ..run(1, "lab", at("01-31T12:00"), 2) };
    books.add_measured(&job, 4.0);
    books.measure(&run(2, "lab", at("01-31T12:00"), 2), "n1", 8.0);
    assert_eq!(books.units()["1"].energy_kwh(), Some(15.0));
    let statement = books.try_close("01", false).unwrap().remove(0);
    assert_eq!((statement.energy_kwh, statement.lines[1].reason.rate), (Some(15.0), Some(0.8)));
    assert_eq!(statement.price_providers, ["fixed (fixed in the configuration)"]);
}

#[test]
fn one_node_under_two_names_does_not_pass_for_a_runs_two() {
    let books = at_cost_and_by_the_core();
    let mut job = Run { nodes: Hostlist::new("n[1-2]"), ..run(1, "lab", at("01-31T12:00"), 2) };
    job.allocation.nodes = 2;
    books.add(std::slice::from_ref(&job));
    for (host, start) in [("n1", "01-31T12:00"), ("n1.example.org", "01-31T13:00")] {
        books.measure(&run(1, "lab", at(start), 1), host, 1.0);
    }
    assert_eq!(books.units()["1"].coverage, 0.5);
    assert_eq!(
        books.dry_run("01").statements[0].notes[0].item,
        crate::tariffs::Item::PartialEnergy
    );
}
