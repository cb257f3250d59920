//! Spans and the sums of running jobs change no report.

use super::*;
use crate::enhancers::Field;
use crate::sources::Progress;

const SUMMED: &str =
    "SELECT count(*) FROM open_runs JOIN running_sums ON id = summed WHERE sums NOT NULL";

/// Compares reports with those that read every run, which a custom column makes them do.
#[track_caller]
fn check(books: &Books) {
    let recent = Window { start: books.now - 20 * MINUTE, end: books.now + 1 };
    let earlier = Window { end: books.now - 20 * MINUTE, ..EVER };
    for (period, step) in [(EVER, None), (EVER, Some(Step::Hour)), (recent, None), (earlier, None)]
    {
        let asked = Question { step, ..question(period, "user project") };
        let only = vec![("Cust_none".parse().unwrap(), String::new())];
        assert_near(books.ask(&asked).rows, books.ask(&Question { only, ..asked }).rows);
    }
}

#[test]
fn the_sums_of_running_jobs_follow_all_that_they_stand_on() {
    let mut books = Books::new();
    books.update(3 * HOUR);
    let (start, now) = (books.now - 40 * MINUTE, books.now);
    let running = |job, user, start| Run { end: None, ..run(job, user, start, 0) };
    let count = move |books: &mut Books, end| {
        let time = Window { start, end };
        books.count(1, Count { node: 1, time, kwh: 3.0, source: Source::Rapl, is_final: false });
    };
    // The third is silent, and so may turn out to be a runaway.
    books.add(&[
        running(1, "ann", start),
        running(2, "bo", start),
        running(3, "cy", now - 2 * HOUR),
    ]);
    let changes: [&dyn Fn(&mut Books); 7] = [
        &|books| count(books, now - 10 * MINUTE),
        &|books| count(books, now),
        &|books| books.add(&[running(1, "di", start)]),
        &|books| {
            let fields = [(Field::Account, "b".into())].into();
            books.enhance(1, Enhanced { fields, ..<_>::default() })
        },
        &|books| {
            books.settings["sites"][0]["pue"] = 2.into();
            crate::recompute::recompute(&books.config(), <_>::default(), now, &|_, _| ()).unwrap();
        },
        &|books| {
            let progress = Progress { cursor: cursor(books), until: timestamp(now + MINUTE) };
            books.write(|writer| writer.move_cluster(1, &progress));
            books.now += MINUTE;
        },
        &|books| books.add(&[run(2, "bo", start, 39 * MINUTE)]),
    ];
    for change in changes {
        books.update(0);
        assert_eq!(books.number(SUMMED), 2);
        check(&books);
        let before = books.ask(&question(EVER, "user project")).rows;
        change(&mut books);
        assert_ne!(books.ask(&question(EVER, "user project")).rows, before);
        check(&books);
    }
}

#[test]
fn a_job_that_has_run_for_weeks_is_summed() {
    let mut books = Books::new();
    books.update(20 * DAY);
    let time = Window { start: books.now - 21 * DAY, end: books.now };
    books.add(&[Run { end: None, ..run(1, "ann", time.start, 0) }]);
    books.count(1, Count { node: 1, time, kwh: 3.0, source: Source::Rapl, is_final: false });
    books.update(0);
    assert_eq!(books.number(SUMMED), 1);
    check(&books);
}

#[test]
fn an_ended_run_leaves_the_open_runs_sums_as_it_is_rolled_up_or_deleted() {
    let mut books = Books::new();
    // They end after `now`, and so are not ripe.
    let (start, zone) = (books.now - HOUR, TimeZone::UTC);
    books.add(&[run(1, "ann", start, 2 * HOUR), run(2, "ann", start, 3 * HOUR)]);
    books.update(0);
    let check = |summed| {
        assert_eq!(books.number(SUMMED), summed);
        let rows = books.ask(&question(EVER, "")).rows;
        assert_eq!((rows[0].runs, rows[0].hours), (2, 5.0));
    };
    check(2);
    let store = Store::open(&books.config().data.path).unwrap();
    crate::rollups::refresh(&store, &zone, start + 2 * HOUR).unwrap();
    drop(store);
    check(1);
    books.write_to(2, |writer, run| {
        crate::rollups::keep_expired(writer, &zone, books.now, &[run])?;
        writer.expire_run(run, "2", &[])
    });
    check(0);
}

fn cursor(books: &Books) -> String {
    books.db().query_row("SELECT cursor FROM clusters", [], |row| row.get(0)).unwrap()
}

#[test]
fn a_period_is_read_from_spans_or_else_from_their_parts() {
    let mut books = Books::new();
    books.add_measured(run(1, "ann", at("03-27T00:00"), 100 * HOUR), 100.0);
    books.update(0);
    let asked = question(Window { start: at("03-27T01:15"), end: at("03-31T02:45") }, "user");
    let rows = books.ask(&asked).rows;
    assert_near((rows[0].runs, rows[0].energy_kwh), (1, 97.5 * 1.25));
    let (start, end) = (at("03-27T02:00"), at("03-31T02:00"));
    for sql in [
        format!("DELETE FROM rollups WHERE since >= {start} AND since < {end}"),
        "UPDATE rollup_spans SET sums = NULL WHERE length > 3600000".to_owned(),
    ] {
        books.write(|writer| Ok(writer.connection().execute_batch(&sql)?));
        assert_eq!(books.ask(&asked).rows, rows);
    }
}
