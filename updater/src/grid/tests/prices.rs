//! The worked examples of `docs/grid.md`, and the price services' limits.

use std::io::{Cursor, Write};

use super::server::{Reply, Server};
use super::services::{TOKEN, energy_charts, entsoe};
use super::*;
use crate::accounting::{DAY, HOUR, MINUTE};

type Price = fn(Millis) -> Option<f64>;

/// A job at 4 kW and a PUE of 1.5, by each market provider in turn: 6 kWh an hour.
fn by_both_markets(begin: &str, (start, end): (&str, &str), price: Price) -> [Value; 2] {
    let servers = [
        (format!("entsoe, token: {TOKEN}"), Server::start(move |request| entsoe(request, price))),
        ("energy_charts".to_owned(), Server::start(move |request| energy_charts(request, price))),
    ];
    servers.map(|(provider, server)| {
        let site = format!("pue: 1.5, price: [{{provider: {provider}, {}}}]", via(&server));
        let updater = Updater::new(begin, &site);
        updater.run(start, end, 4.0);
        updater.update(&crate::grid::minute(at(end) + HOUR));
        assert_eq!(updater.pending(end), []);
        updater.job()
    })
}

/// 100 a MWh, and 10 more for each hour of the UTC day.
fn rising(time: Millis) -> Option<f64> {
    Some(100.0 + 10.0 * (time % DAY / HOUR) as f64)
}

#[test]
fn a_five_minute_job_pays_the_price_of_its_slot() {
    let price = |time| Some(if time == at("2026-01-15T10:15") { 80.0 } else { 500.0 });
    for job in by_both_markets("2026-01-15T00:00", ("2026-01-15T10:20", "2026-01-15T10:25"), price)
    {
        assert_near(cost(&job), 0.04);
        assert_near(&job["mean_price_per_kwh"], 0.08);
        assert_near(&job["it_energy_kwh"]["rapl"], 1.0 / 3.0);
        assert_near(&job["overhead_kwh"], 1.0 / 6.0);
        assert_eq!((&job["currency"], &job["provisional"]), (&"EUR".into(), &Value::Null));
    }
}

#[test]
fn a_job_across_a_clock_change_pays_for_the_hours_that_passed() {
    let spring = ("2026-03-29T01:00+01:00", "2026-03-29T04:00+02:00");
    for job in by_both_markets("2026-03-28T00:00", spring, rising) {
        assert_near(cost(&job), 6.0 * (0.10 + 0.11));
    }
    let autumn = ("2026-10-25T01:00+02:00", "2026-10-25T04:00+01:00");
    for job in by_both_markets("2026-10-24T00:00", autumn, rising) {
        assert_near(cost(&job), 6.0 * (0.33 + 0.10 + 0.11 + 0.12));
    }
}

#[test]
fn a_job_across_the_move_to_quarter_hours_pays_each_step() {
    let price = |time| match (time - at("2025-09-30T21:00")) / MINUTE {
        0 => Some(90.0),
        60 | 75 => Some(100.0),
        90 => Some(60.0),
        _ => Some(999.0),
    };
    for job in by_both_markets("2025-09-29T00:00", ("2025-09-30T21:30", "2025-09-30T22:40"), price)
    {
        assert_near(cost(&job), 3.0 * 0.09 + 3.0 * 0.10 + 0.06);
        assert_near(&job["mean_price_per_kwh"], 0.09);
    }
}

#[test]
fn negative_prices_pay_the_job() {
    let price = |time| {
        Some(
            [20.0, 0.0, -50.0, -120.5]
                .get((time % DAY / HOUR) as usize % 10)
                .copied()
                .unwrap_or(9.0),
        )
    };
    for job in by_both_markets("2026-05-10T00:00", ("2026-05-10T10:00", "2026-05-10T14:00"), price)
    {
        assert_near(cost(&job), -0.903);
    }
}

#[test]
fn a_backlog_is_fetched_once_in_pages_and_in_windows_that_the_service_can_take() {
    let paged = Server::start(|request| entsoe(request, rising));
    let split = Server::start(|request| energy_charts(request, rising));
    let site = format!(
        "price: [{{provider: entsoe, zone: DE_LU, token: {TOKEN}, {}}}, {{provider: energy_charts, {}}}]",
        via(&paged),
        via(&split)
    );
    let updater = Updater::new("2024-07-01T00:00", &site);
    updater.run("2024-06-20T00:00", "2024-06-21T00:00", 1.0);
    updater.update("2025-10-10T12:00");
    assert_eq!(updater.pending("2025-10-10T12:00"), []);
    assert_near(cost(&updater.job()), 24.0 * 0.215);
    let requests = paged.requests();
    assert!(requests.len() <= 34 && requests.iter().any(|request| request.get("offset") == "100"));
    let auction = "classificationSequence_AttributeInstanceComponent.position";
    assert!(requests.iter().all(|request| request.get(auction) == "1"));
    assert!(split.requests().len() <= 27);

    updater.update("2025-10-10T12:05");
    assert_eq!((paged.requests().len(), split.requests().len()), (0, 0));
    updater.update("2025-10-10T19:00");
    assert_eq!((paged.requests().len(), split.requests().len()), (1, 1));
}

#[test]
fn a_zipped_answer_is_read_and_a_foreign_currency_needs_a_rate() {
    let server = Server::start(|request| {
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        archive.start_file("prices.xml", zip::write::SimpleFileOptions::default()).unwrap();
        let plain = entsoe(request, rising);
        archive
            .write_all(String::from_utf8_lossy(&plain.body).replace("EUR", "PLN").as_bytes())
            .unwrap();
        Reply { body: archive.finish().unwrap().into_inner(), ..plain }
    });
    let site = |more| {
        format!(
            "price: [{{provider: entsoe, token: {TOKEN}, surcharge: 0.05, {}{more}}}]",
            via(&server)
        )
    };
    let mut updater = Updater::new("2026-01-15T00:00", &site(""));
    updater.run("2026-01-15T10:00", "2026-01-15T11:00", 1.0);
    let failure = updater.try_update("2026-01-15T12:00").unwrap_err();
    assert!(failure.contains("its prices are in PLN and the site's currency is EUR"), "{failure}");
    assert_eq!((cost(&updater.job()), &updater.job()["provisional"]), (&Value::Null, &true.into()));

    updater.site = site(", exchange_rate: 0.25");
    updater.update("2026-01-15T12:01");
    assert_near(cost(&updater.job()), 0.2 * 0.25 + 0.05);
    let origin =
        "ENTSO-E, day-ahead FR, converted from PLN at 0.25, including a surcharge of 0.05 a kWh";
    assert!(origins(&updater.job()).contains(&origin));
}

#[test]
fn a_schedule_follows_the_sites_clock_through_both_changes() {
    let site = "price: [{provider: schedule, per_kwh: 0.1, periods: [
        {dates: 2026-12-25, per_kwh: 0},
        {days: [sat, Sunday], hours: 02:00-03:00, per_kwh: 1},
        {months: nov-mar, days: mon-fri, hours: '22:05-06:00', per_kwh: 0.4}]}]";
    let updater = Updater::new("2026-03-29T00:00", &site.replace('\n', " "));
    updater.run("2026-03-29T01:00+01:00", "2026-03-29T04:00+02:00", 1.0);
    updater.run("2026-10-25T01:00+02:00", "2026-10-25T04:00+01:00", 1.0);
    updater.run("2026-12-24T22:00+01:00", "2026-12-25T01:00+01:00", 12.0);
    updater.update("2026-12-26T00:00");
    for (job, expected) in updater.jobs().iter().zip([0.2, 2.2, 0.1 + 23.0 * 0.4]) {
        assert_near(cost(job), expected);
    }
}

#[test]
fn ireland_is_asked_for_in_the_spelling_of_energy_charts() {
    for zone in ["IE", "ie_sem", "IE(SEM)"] {
        let server = Server::start(|request| energy_charts(request, rising));
        let site = format!("price: [{{provider: energy_charts, zone: {zone}, {}}}]", via(&server));
        Updater::new("2026-01-15T00:00", &site).update("2026-01-15T01:00");
        assert_eq!(server.requests()[0].get("bzn"), "IE(SEM)");
    }
}
