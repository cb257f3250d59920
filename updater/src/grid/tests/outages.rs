//! Providers that fail, hang or ask us to wait.

use std::sync::mpsc;

use joulebook_common::page::render_text;
use joulebook_common::testing::wait_until;

use super::server::{Reply, Server, reply};
use super::services::{TOKEN, acknowledgement, energy_charts, entsoe};
use super::*;
use crate::accounting::{HOUR, SECOND};
use crate::grid::minute;
use crate::store::factors::Status;
use crate::update::Service;

fn market() -> (Server, Updater) {
    let price = |time| Some(if time < at("2026-01-16T00:00") { 100.0 } else { 300.0 });
    let server = Server::start(move |request| entsoe(request, price));
    let site = format!("price: [{{provider: entsoe, token: {TOKEN}, {}}}]", via(&server));
    (server, Updater::new("2026-01-15T00:00", &site))
}

fn throttled(retry_after: &str) -> Reply {
    Reply { header: Some(format!("retry-after: {retry_after}")), ..reply(429, "") }
}

#[test]
fn the_last_value_stands_in_while_a_provider_is_down_and_tries_grow_rarer() {
    let (server, updater) = market();
    updater.update("2026-01-15T12:00");
    server.fail(3, reply(502, "<html>Bad\x1b[2J Gateway</html>"));
    updater.run("2026-01-16T10:00", "2026-01-16T11:00", 1.0);
    server.requests();
    for _ in 0..5 {
        let failure = updater.try_update("2026-01-16T12:00").unwrap_err();
        assert!(
            failure.contains("provider entsoe FR: it answers 502") && !failure.contains('\x1b')
        );
    }
    assert_eq!(server.requests().len(), 3);
    assert_near(cost(&updater.job()), 0.1);
    assert!(origins(&updater.job()).contains(&"ENTSO-E, day-ahead FR, last known value"));
    let [pending] = &updater.pending("2026-01-16T12:00")[..] else { panic!("one provider") };
    assert_eq!((pending.status, pending.slots), (Status::Provisional, 52));

    updater.update("2026-01-16T12:02");
    assert_near(cost(&updater.job()), 0.3);
    assert_eq!(updater.pending("2026-01-16T12:00"), []);
}

#[test]
fn without_any_value_the_cost_is_absent_and_the_run_outlives_its_retention() {
    let (server, mut updater) = market();
    updater.data = "retention_period: 1d";
    server.fail(1, acknowledgement(401, &format!("Authentication failed for {TOKEN}.")));
    updater.run("2026-01-15T10:00", "2026-01-15T11:00", 1.0);
    let failure = updater.try_update("2026-01-20T12:00").unwrap_err();
    assert!(failure.contains("Authentication failed for <secret>."), "{failure}");
    assert_eq!(cost(&updater.job()), &Value::Null);
    assert_eq!(updater.pending("2026-01-16T00:00")[0].status, Status::Missing);
    updater.update("2026-01-20T12:00");
    assert_eq!(updater.jobs().len(), 0);
    let sql = "SELECT cost_millionths FROM expired_usage";
    assert_eq!(updater.db().query_row(sql, [], |row| row.get(0)), Ok(100_000));
}

#[test]
fn the_next_price_stands_in_until_the_first_has_published() {
    let (server, mut updater) = market();
    updater.site = updater.site.replace("}]", "}, {provider: fixed, per_kwh: 0.5}]");
    server.fail(1, acknowledgement(400, "No matching data found"));
    updater.run("2026-01-15T10:00", "2026-01-15T11:00", 1.0);
    updater.update("2026-01-15T12:00");
    assert_near(cost(&updater.job()), 0.5);
    assert_eq!(updater.job()["provisional"], true);
    updater.update("2026-01-15T12:15");
    assert_near(cost(&updater.job()), 0.1);
}

#[test]
fn an_update_under_a_clock_that_was_ahead_does_not_hold_up_later_ones() {
    let (server, updater) = market();
    server.fail(9, acknowledgement(200, "No matching data found"));
    updater.update("2026-03-01T00:00");
    server.fail(0, reply(500, ""));
    updater.run("2026-01-16T10:00", "2026-01-16T11:00", 1.0);
    updater.update("2026-01-16T12:00");
    assert_eq!(updater.pending("2026-01-16T12:00"), []);
}

#[test]
fn a_short_retry_after_is_waited_for_and_a_long_one_outlasts_the_process() {
    let (server, updater) = market();
    server.fail(1, throttled("1"));
    let began = std::time::Instant::now();
    updater.update("2026-01-15T12:00");
    assert!(began.elapsed().as_millis() >= 990);

    let date = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(2);
    let date = date.strftime("%a, %d %b %Y %T GMT").to_string();
    for refusal in [throttled("3600"), throttled(&date), reply(429, "")] {
        let (server, updater) = market();
        server.fail(1, refusal);
        for _ in 0..2 {
            assert!(
                updater
                    .try_update("2026-01-15T12:00")
                    .unwrap_err()
                    .contains("no more requests until")
            );
        }
        assert_eq!(server.requests().len(), 1);
    }
}

#[test]
fn energy_charts_gets_two_requests_a_minute_and_a_key_in_an_address_stays_hidden() {
    let server = Server::start(|request| energy_charts(request, |_| Some(1.0)));
    let site = format!(
        "price: [{{provider: energy_charts, web: {{url: '{}?key=hush%2Bhush'}}}}]",
        server.url
    );
    let updater = Updater::new("2026-01-15T00:00", &site);
    server.fail(1, reply(403, "neither hush+hush nor hush%2Bhush"));
    let began = jiff::Timestamp::now().as_millisecond();
    let failure = updater.try_update("2026-01-15T12:00").unwrap_err();
    assert!(failure.contains("403") && !failure.contains("hush"), "{failure}");
    assert_eq!(server.requests()[0].get("key"), "hush+hush");
    assert!(
        crate::store::grid::wait(&updater.db(), "energy_charts").unwrap().until
            > began + 30 * SECOND
    );
}

#[test]
fn a_provider_that_hangs_delays_no_job_and_its_price_is_published_when_it_comes() {
    let (release, released) = mpsc::channel::<()>();
    let server = Server::start(move |request| {
        _ = released.recv();
        entsoe(request, |_| Some(-5.0))
    });
    let now = jiff::Timestamp::now().as_millisecond();
    let site = format!("price: [{{provider: entsoe, token: {TOKEN}, {}}}]", via(&server));
    let mut updater = Updater::new(&minute(now - 2 * HOUR), &site);
    updater.data = "update_interval: 1h";
    updater.run(&minute(now - 2 * HOUR), &minute(now - HOUR), 1.0);
    let service = Service::start(&updater.config()).unwrap();
    let metrics = || render_text(service.metrics().unwrap()).unwrap();
    wait_until("the job", || updater.jobs().len() == 1);
    assert_eq!((cost(&updater.job()), &updater.job()["provisional"]), (&Value::Null, &true.into()));
    assert!(!metrics().contains("joulebook_site_price_per_kwh"));

    drop(release);
    wait_until("the price", || {
        metrics().contains(r#"joulebook_source_up{kind="provider",id="entsoe"} 1"#)
    });
    assert_near(cost(&updater.job()), -0.005);
    assert!(metrics().contains(r#"{site="site",provider="entsoe",currency="EUR"} -0.005"#));
    assert!(
        metrics().contains(r#"provider_name="owid",country_code="FR",country="France"} 41.44"#)
    );
    let checked = updater.config().sites[0].feeds[0].check(&mut 0, now).unwrap();
    assert!(checked.starts_with("-0.005 EUR a kWh from "), "{checked}");
}
