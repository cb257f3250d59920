//! What reports say, and what they are read from.

use joulebook_common::energy::Microjoules;

use super::*;
use crate::enhancers::Field;
use crate::sources::{Member, Role};

fn period(start: &str, end: &str) -> Window {
    Window { start: at(start), end: at(end) }
}

/// Each row's value of a field.
fn each(report: &Report, field: &str) -> Value {
    report.rows.iter().map(|row| json!(row)[field].clone()).collect()
}

#[test]
fn a_run_is_split_by_the_zones_days_and_the_runs_are_not_read() {
    let mut books = Books::new();
    books.settings["tariffs"] = json!([{"rules": [{"core_hour": 0.5}]}]);
    books.add_measured(run(1, "ann", at("03-28T21:00"), 28 * HOUR), 28.0);
    books.update(0);
    assert_eq!(books.number("SELECT count(*) FROM open_runs"), 0);
    books.write(|writer| Ok(writer.connection().execute_batch("DELETE FROM runs")?));

    let zone = TimeZone::get("Europe/Paris").unwrap();
    let days = books.ask(&Question { step: Some(Step::Day), zone, ..question(EVER, "") });
    assert_eq!(each(&days, "period"), json!(["2026-03-28", "2026-03-29", "2026-03-30"]));
    for (field, expected) in [
        ("runs", [1.0; 3]),
        ("hours", [2.0, 23.0, 3.0]),
        ("energy_kwh", [2.5, 28.75, 3.75]),
        ("emissions_gms", [100.0, 1150.0, 150.0]),
        ("electricity_cost", [2.0, 23.0, 3.0]),
        ("tariff_cost", [10.0, 115.0, 15.0]),
        ("cpu_usage", [40.0; 3]),
        ("wasted_kwh", [1.5, 17.25, 2.25]),
    ] {
        assert_near(each(&days, field), expected);
    }
    let cut = books.ask(&question(period("03-28T22:20", "03-29T23:01"), ""));
    assert_eq!(cut.period, period("03-28T22:15", "03-29T23:15"));
    assert_near([each(&cut, "runs"), each(&cut, "hours")], [[1], [25]]);
}

#[test]
fn a_record_that_is_only_repeated_spoils_nothing() {
    let mut books = Books::new();
    let record = run(1, "ann", at("03-27T10:00"), HOUR);
    books.add_measured(record.clone(), 1.0);
    books.update(0);
    let marks = "SELECT (SELECT count(*) FROM stale_rollups) + (SELECT count(*) FROM open_runs)";
    books.add(&[Run { name: "renamed".into(), ..record.clone() }]);
    books.enhance(1, Enhanced { custom: [("app".into(), "x".into())].into(), ..<_>::default() });
    assert_eq!(books.number(marks), 0);
    books.add(&[Run { state: "FAILED".into(), ..record }]);
    assert_eq!(books.number(marks), 2);
    books.update(0);
    assert_eq!(books.number(marks), 0);
}

#[test]
fn deleted_runs_stay_in_the_sums_by_all_but_their_measured_numbers() {
    let mut books = Books::new();
    books.add_measured(run(1, "ann", at("03-27T10:00"), HOUR), 4.0);
    let custom = [("app".into(), "vasp".into()), ("score".into(), 0.75.into())].into();
    books.enhance(1, Enhanced { custom, ..<_>::default() });
    books.expire(at("03-29T00:00"));
    books.update(40 * DAY);
    assert_eq!(books.number("SELECT count(*) FROM runs"), 0);

    let report = books.ask(&question(period("03-27T10:15", "03-27T10:30"), "Cust_app Cust_score"));
    assert_eq!(report.period, period("03-26T23:00", "03-27T23:00"));
    assert_eq!(each(&report, "custom"), json!([{"Cust_app": "vasp", "Cust_score": "(not kept)"}]));
    assert_near(each(&report, "energy_kwh"), [5]);
    let only = vec![("Cust_score".parse().unwrap(), "0.75".into())];
    assert!(books.ask(&Question { only, ..question(EVER, "") }).lacks_expired_runs);
    assert!(
        top_jobs(&books.db(), ADMIN, &question(EVER, ""), Rank::Energy, 5)
            .unwrap()
            .lacks_expired_runs
    );
}

#[test]
fn a_database_from_before_rollups_gets_them_with_its_deleted_runs() {
    let mut books = Books::new();
    books.add_measured(run(1, "ann", at("03-27T20:00"), 6 * HOUR), 4.0);
    books.add_measured(run(2, "bo", at("03-30T10:00"), HOUR), 8.0);
    books.expire(at("03-29T00:00"));
    let figures = |books: &Books| {
        let report = books.ask(&question(EVER, "user"));
        ["runs", "cpu_hours", "energy_kwh", "emissions_gms", "electricity_cost"]
            .map(|it| each(&report, it))
    };
    let before = figures(&books);
    assert_near(&before[2], [5, 10]);
    books.write(|writer| {
        let sql = include_str!("../../../store/migrations/2/rollups.sql");
        let tables = sql.split("CREATE TABLE ").skip(1).filter_map(|rest| rest.split(' ').next());
        let drops: String = tables.map(|table| format!("DROP TABLE {table};")).collect();
        Ok(writer.connection().execute_batch(&format!("{drops} DROP INDEX long_runs; {sql}"))?)
    });
    for _ in 0..2 {
        books.update(0);
        assert_near(figures(&books), &before);
    }
    assert_eq!(books.number("SELECT last_run FROM rollup_state"), 2);
}

#[test]
fn currencies_are_never_added_or_ranked_together() {
    let mut books = Books::new();
    books.add_measured(run(1, "ann", at("03-31T22:00"), HOUR), 1.0);
    books.settings["sites"][0]["currency"] = "CHF".into();
    books.settings["sites"][0]["price"] = json!([{"provider": "fixed", "per_kwh": 8}]);
    books.add_measured(run(2, "ann", at("04-01T01:00"), HOUR), 1.0);
    books.update(3 * HOUR);
    let report = books.ask(&question(EVER, "user"));
    assert_near(
        ["currency", "electricity_cost", "runs"].map(|field| each(&report, field)),
        json!([["CHF", "EUR"], [10, 1], [2, 0]]),
    );
    let refusal = top_jobs(&books.db(), ADMIN, &question(EVER, ""), Rank::Cost, 5).unwrap_err();
    assert!(refusal.to_string().contains("several currencies"));
}

#[test]
fn a_ranking_that_passes_over_small_runs_is_that_of_all_runs() {
    let mut books = Books::new();
    let of_job = |job: u32| {
        let user = ["ann", "bo"][usize::from(job.is_multiple_of(8))];
        let start = at("03-27T00:00") + i64::from(job) * MINUTE;
        let length = i64::from(job * 37 % 50 + 1) * MINUTE;
        let energy = Some(Microjoules(u64::from(job * 7919 % 400 + 1) << 32));
        Run { energy, display_id: Some(format!("1_{job}")), ..run(job, user, start, length) }
    };
    books.add(&Vec::from_iter((1..=1800).map(of_job)));
    books.enhance(8, Enhanced { fields: [(Field::User, "ann".into())].into(), ..<_>::default() });
    books.update(0);
    let (db, asked) = (books.db(), question(period("03-27T01:00", "03-28T05:00"), ""));
    let of_ann = Question { only: vec![(By::User, "ann".into())], ..question(EVER, "") };
    for asked in [asked, of_ann] {
        let by_id = books.ask(&Question { is_by_run: true, ..asked.clone() }).rows;
        for rank in [Rank::Energy, Rank::Cost, Rank::CpuHours] {
            let mut all = by_id.clone();
            all.sort_by(|a, b| rank.of(b).partial_cmp(&rank.of(a)).unwrap());
            let top = top_jobs(&db, ADMIN, &asked, rank, 7).unwrap();
            assert_eq!((&top.rows[..], top.left_out), (&all[..7], all.len() - 7), "{rank}");
        }
        assert!(by_id[0].display_id.is_some() && json!(by_id[0])["runs_indirect"] == 1);
    }
}

#[test]
fn an_enhancers_project_is_the_one_that_a_run_is_summed_and_seen_under() {
    let mut books = Books::new();
    books.add_measured(run(1, "ann", at("03-27T10:00"), HOUR), 4.0);
    books.add_measured(Run { project: "b".into(), ..run(2, "bo", at("03-27T12:00"), HOUR) }, 8.0);
    let members = [
        ("ann", "a", Role::Member),
        ("cy", "a", Role::Coordinator),
        ("di", "b", Role::Coordinator),
    ]
    .map(|(user, project, role)| Member { user: user.into(), project: project.into(), role });
    books.write(|writer| writer.put_members(1, &members, books.now));
    books.update(0);
    books.enhance(1, Enhanced { fields: [(Field::Account, "b".into())].into(), ..<_>::default() });
    // Her run has moved, and she has gained no sight of the project that it went to.
    for (user, jobs, kwh) in [
        ("ann", json!(["1"]), json!([5])),
        ("cy", json!([]), json!([])),
        ("di", json!(["2", "1"]), json!([15])),
    ] {
        let (db, viewer, all) = (books.db(), Viewer::user(user), question(EVER, ""));
        assert_eq!(each(&top_jobs(&db, &viewer, &all, Rank::Energy, 5).unwrap(), "uuid"), jobs);
        assert_near(each(&usage(&db, &viewer, &all).unwrap(), "energy_kwh"), kwh);
    }
}

#[test]
fn slots_without_a_price_are_told_apart_from_those_that_have_one() {
    let mut books = Books::new();
    books.settings["sites"][0].as_object_mut().unwrap().remove("price");
    books.add_measured(run(1, "ann", at("03-31T23:00"), 2 * HOUR), 8.0);
    books.update(3 * HOUR);
    let report = books.ask(&question(EVER, ""));
    let fields = ["energy_kwh", "electricity_cost", "energy_without_price_kwh"];
    assert_near(fields.map(|field| each(&report, field)), [[10.0], [5.0], [3.75]]);
}

#[test]
fn a_projects_list_has_the_runs_that_an_enhancer_moved_into_it() {
    use crate::queries::{Filter, Listing, Paging, SortKey};

    let books = Books::new();
    let listed = |project: &str| {
        let filter = Filter { projects: vec![project.into()], ..<_>::default() };
        let [all, paged] = [None, Some(5)].map(|limit| {
            let paging = Paging { key: SortKey::EndedAt, is_descending: true, after: None, limit };
            Listing::new(&books.db(), ADMIN, &filter, &paging).unwrap().left
        });
        assert_eq!(all, paged);
        all
    };
    books.add(&[run(1, "ann", at("03-27T10:00"), HOUR), run(2, "bo", at("03-27T10:00"), HOUR)]);
    assert_eq!(["a", "b"].map(listed), [2, 0]);
    books.enhance(1, Enhanced { fields: [(Field::Account, "b".into())].into(), ..<_>::default() });
    assert_eq!(["a", "b"].map(listed), [1, 1]);
    books.add(&[run(1, "cy", at("03-27T10:00"), HOUR)]);
    assert_eq!(["a", "b"].map(listed), [1, 1]);
}

#[test]
fn a_ceiling_holds_for_emissions_that_are_shared_with_dirtier_hours() {
    use crate::sampling::{Field, Figure};
    use crate::store::sampled::Sample;

    let mut books = Books::new();
    let life = Window { start: at("03-27T10:00"), end: at("03-27T12:00") };
    books.add(&[run(1, "ann", life.start, life.length())]);
    books.write_to(1, |writer, run| {
        let kind = crate::store::tasks::Kind::Import;
        let task = writer.task((1, "", kind), 0, crate::accounting::Slot(0))?.id;
        for (field, sub_name) in
            [(Field::TotalGpuEnergyUsageKwh, "total"), (Field::TotalCpuEmissionsGms, "fixed_total")]
        {
            let figure = Figure { value: 8.0, weight_ms: life.length() };
            writer.merge_sample(task, Sample { run, field, sub_name, figure }, false)?;
        }
        writer.mark_imported(run, life)
    });
    books.update(0);
    assert_eq!(
        books.number("SELECT last_run - (SELECT count(*) FROM open_runs) FROM rollup_state"),
        1
    );
    let sql = "UPDATE factors SET value = 900 WHERE kind = 'carbon' AND slot * 900000 < ?";
    books.write(|writer| Ok(writer.connection().execute(sql, [at("03-27T10:45")]).map(drop)?));

    let (db, asked) = (books.db(), question(Window { start: life.start + HOUR, ..life }, ""));
    let grams = top_jobs(&db, ADMIN, &asked, Rank::Emissions, 1).unwrap().rows[0].emissions_gms;
    assert_near(grams, (8.0 + 3.0 * 900.0 + 5.0 * 40.0) / 2.0);
    let (sieve, mut found) = (sieve::Sieve::new(&db, ADMIN, &asked).unwrap(), None);
    let take = |_, ceiling| {
        found = Some(ceiling);
        Ok(())
    };
    ceilings::each(&db, &sieve, asked.period, Rank::Emissions, take).unwrap();
    assert!(found >= grams, "{found:?}");
}
