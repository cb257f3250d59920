//! What a site's own figures do to a run.

use super::*;
use crate::pricing::Grid;
use crate::store::Store;

#[test]
fn pue_and_prices_change_on_their_dates_and_the_past_stays() {
    let site = "pue: [1.5, {from: 2026-02-01, value: 1.25}], market_carbon: 10, \
                carbon: [{provider: fixed, per_kwh: 100}], \
                price: [{provider: fixed, per_kwh: 0.2}, {provider: fixed, per_kwh: 0.4, from: 2026-02-01}]";
    let mut updater = Updater::new("2026-01-31T00:00", site);
    updater.run("2026-01-31T23:00+01:00", "2026-02-01T02:00+01:00", 1.0);
    updater.update("2026-02-02T00:00");
    let job = updater.job();
    assert_near(cost(&job), 1.5 * 0.2 + 2.5 * 0.4);
    for (field, expected) in [
        ("overhead_kwh", 1.0),
        ("emissions_gms", 400.0),
        ("market_based_emissions_gms", 40.0),
        ("mean_price_per_kwh", 0.325),
    ] {
        assert_near(&job[field], expected);
    }
    let reprice = |updater: &Updater| {
        let config = updater.config();
        let period = Window { start: updater.begin, end: at("2026-02-01T12:00") };
        let planned =
            factors::changes(&updater.db(), 1, &config.sites[0], period, &Grid::new()).unwrap();
        let store = Store::open(&config.data.path).unwrap();
        assert_eq!(
            store
                .write(|writer| writer.reprice(1, &config.sites[0], period, &Grid::new()))
                .unwrap(),
            planned
        );
        planned.len()
    };
    assert_eq!(reprice(&updater), 0);

    updater.site = updater.site.replace("0.2", "0.1");
    updater.update("2026-02-03T00:00");
    assert_eq!(updater.job(), job);
    assert_eq!(reprice(&updater), 23 * 4);
    assert_near(cost(&updater.job()), 1.5 * 0.1 + 2.5 * 0.4);
}

#[test]
fn a_tonne_over_four_years_is_28_and_a_half_grams_a_node_hour() {
    for (cpus, grams) in [(16, 28.538_812_8), (64, 7.134_703_2)] {
        let site = format!("embodied: [{{nodes: 'n[1-4]', kg: 1000, lifetime: 4y, cpus: {cpus}}}]");
        let updater = Updater::new("2026-01-31T00:00", &site);
        updater.run("2026-01-31T10:00", "2026-01-31T11:00", 1.0);
        updater.update("2026-01-31T12:00");
        assert_near(&updater.job()["embodied_gms"], grams);
        assert_near(&updater.job()["emissions_gms"], 41.44);
    }
}

#[test]
fn a_file_that_is_replaced_adds_to_what_it_said_and_a_broken_one_loses_nothing() {
    let updater = Updater::new("2026-01-31T00:00", "price: [{provider: file, path: p.csv}]");
    updater.write("p.csv", "from,to,EUR/kWh\n2026-01-01,2026-01-31,0.2");
    updater.run("2026-01-31T23:00+01:00", "2026-02-01T01:00+01:00", 1.0);
    updater.update("2026-02-02T00:00");
    assert_near(cost(&updater.job()), 0.4);
    assert_eq!(updater.job()["provisional"], true);
    updater.write("p.csv", "from,to,EUR/kWh\n2026-02-01,2026-02-30,0.3");
    assert!(
        updater
            .try_update("2026-02-02T00:01")
            .unwrap_err()
            .contains("line 2: there is no such date")
    );
    for (price, expected) in [("0.3", 0.5), ("0.35", 0.55)] {
        updater.write("p.csv", &format!("from,to,EUR/kWh\n2026-02-01,2026-02-28,{price}"));
        updater.update("2026-02-02T00:02");
        assert_near(cost(&updater.job()), expected);
        assert_eq!(updater.pending("2026-02-02T00:00"), []);
    }
}

#[test]
fn a_file_that_is_stored_in_parts_leaves_no_slot_provisional() {
    let updater = Updater::new("2026-01-01T00:00", "price: [{provider: file, path: p.csv}]");
    let row = |n: i64| {
        let time = crate::accounting::timestamp(at("2026-01-01T00:00") + n * 900_000);
        format!("{time},{}\n", if n < 4096 { 0.1 } else { 0.3 })
    };
    updater.write("p.csv", &format!("time,EUR/kWh\n{}", String::from_iter((0..5000).map(row))));
    updater.run("2026-02-12T15:00", "2026-02-12T17:00", 1.0);
    updater.update("2026-02-13T00:00");
    assert_near(cost(&updater.job()), 0.4);
    assert_eq!(updater.pending("2026-02-13T00:00"), []);
}

#[test]
fn an_unchanged_file_is_read_again_when_its_settings_change() {
    let mut updater =
        Updater::new("2026-01-31T00:00", "price: [{provider: file, path: p.csv, unit: ct/kWh}]");
    updater.write("p.csv", "from,to,price\n2026-01-01,2026-02-28,20");
    updater.run("2026-01-31T10:00", "2026-01-31T11:00", 1.0);
    for expected in [0.2, 0.02] {
        updater.update("2026-02-02T00:00");
        assert_near(cost(&updater.job()), expected);
        updater.site = updater.site.replace("ct/kWh", "EUR/MWh");
    }
}

#[test]
fn mistakes_in_a_site_are_named() {
    for (site, cause) in [
        ("pue: [{from: 2026-01-01, value: 1.2}]", "the first value has no `from`"),
        (
            "pue: [1.1, {from: 2026-02-01, value: 1.2}, {from: 2026-01-01, value: 1.3}]",
            "later than the one before",
        ),
        (
            "price: [{provider: fixed, per_kwh: 1}, {provider: fixed, per_kwh: 2}]",
            "give one a `from`",
        ),
        ("price: [{provider: entsoe}]", "`token` is missing"),
        ("price: [{provider: entsoe, zone: SE, token: a}]", "SE1, SE2"),
        ("price: [{provider: file, path: a, unit: kg/kWh}]", "EUR/MWh"),
        (
            "price: [{provider: schedule, per_kwh: 1, periods: [{hours: 7-25, per_kwh: 2}]}]",
            "07:00-23:00",
        ),
        ("carbon: [{provider: neso}]", "Great Britain only"),
        ("carbon: [{provider: neso, zone: ../x}]", "a postcode"),
        ("embodied: [{kg: 1000, cpus: 8, lifetime: 48m}]", "`m` is minutes"),
    ] {
        let error = Updater::new("2026-01-01T00:00", site).try_config().unwrap_err().to_string();
        assert!(error.contains(cause), "{site}: {error}");
    }
}
