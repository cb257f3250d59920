use std::panic::{AssertUnwindSafe, catch_unwind};

use super::*;
use crate::recompute::Request;

fn figure(figures: &recompute::Figures, name: &'static str) -> f64 {
    figures.values()[&(name, "EUR".to_owned())]
}

fn with_upper_case_accounts(books: &mut Books) {
    books.settings["enhancers"] =
        json!([{"id": "up", "enhancer": "case", "params": {"field": "Account"}}]);
    books.settings["clusters"][0]["enhancers"] = json!(["up"]);
}

#[test]
fn a_dry_run_tells_what_the_real_one_does_while_the_updater_holds_its_lock() {
    let mut books = Books::new(json!([{"rules": [{"core_hour": 1}]}]));
    books.add_measured(&run(1, "lab", at("01-30T12:00"), 1), 1.0);
    books.add_measured(&run(2, "lab", at("01-31T12:00"), 1), 1.0);
    books.set_price(2.4);
    books.settings["tariffs"] = json!([{"rules": [{"account": "(?-i)LAB", "core_hour": 3}]}]);
    with_upper_case_accounts(&mut books);
    let _server = books.store();
    let stored = || serde_json::to_string(&books.units()).unwrap();
    for dry_run in [true, false] {
        let before = stored();
        let request = Request { start: Some(at("01-31T00:00")), end: None, dry_run };
        let report = books.recompute(request).unwrap();
        assert_eq!(
            (report.runs, report.changed_runs, report.changed_columns["Account"]),
            (1, 1, 1)
        );
        let both = |name| [&report.before, &report.after].map(|figures| figure(figures, name));
        assert_eq!((both("electricity"), both("tariff")), ([1.0, 3.0], [10.0, 30.0]));
        assert_eq!(stored() == before, dry_run);
    }
    assert_eq!(books.charges(), [Some(10.0), Some(30.0)]);
    let request = Request { start: Some(at("01-31T00:00")), ..<_>::default() };
    assert_eq!(books.recompute(request).unwrap().changed_runs, 0);
}

#[test]
fn one_that_is_cut_off_goes_on_where_it_was() {
    let mut books = Books::new(json!([{"rules": [{"core_hour": 1}]}]));
    books.add(&Vec::from_iter((0..2500).map(|id| run(id, "lab", at("01-30T12:00"), 1))));
    books.settings["tariffs"] = json!([{"rules": [{"core_hour": 2}]}]);
    with_upper_case_accounts(&mut books);
    let cut_off = |_: &str, done: f64| assert_eq!(done, 0.0, "cut off");
    let attempt = || recompute::recompute(&books.config(), Request::default(), books.now, &cut_off);
    assert!(catch_unwind(AssertUnwindSafe(attempt)).is_err());
    assert_eq!(books.units().values().filter(|unit| unit.project == "LAB").count(), 1000);
    assert!(books.refusal("01", false).contains("recompute` has not finished"));
    let shorter = Request { start: Some(at("02-01T00:00")), ..<_>::default() };
    assert!(format!("{:#}", books.recompute(shorter).unwrap_err()).contains("unfinished"));

    let report = books.recompute(Request::default()).unwrap();
    assert_eq!((report.resumed, report.runs, report.changed_runs), (true, 2500, 2500));
    assert_eq!([&report.before, &report.after].map(|of| figure(of, "tariff")), [25e3, 50e3]);
    assert_eq!(books.try_close("01", false).unwrap()[0].project, "LAB");
}
