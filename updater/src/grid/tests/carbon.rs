//! Each carbon provider against a stand-in with the limits and habits of the real one.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use serde_json::json;

use super::server::{Reply, Request, Server, reply};
use super::services::{TOKEN, steps};
use super::*;
use crate::accounting::{DAY, HOUR, MINUTE};
use crate::grid::minute;

/// A time that a test moves while a server reads it.
fn clock(time: &str) -> (Arc<AtomicI64>, Arc<AtomicI64>) {
    let clock = Arc::new(AtomicI64::new(at(time)));
    (clock.clone(), clock)
}

/// 20 g in the history and 30 g in real time, and one more for each hour of the UTC day. Rows come
/// newest first, and the first hour of summer time's last day is absent.
fn rte(request: &Request, consolidated_until: Millis) -> Reply {
    let times: Vec<Millis> = request.get("where").split('\'').skip(1).step_by(2).map(at).collect();
    let is_history = match request.path.strip_prefix("/api/explore/v2.1/catalog/datasets/") {
        Some("eco2mix-national-cons-def/exports/json") => true,
        Some("eco2mix-national-tr/exports/json") => false,
        _ => return reply(404, "no such dataset"),
    };
    let rows = steps(times[0], times[1], 15 * MINUTE)
        .filter(|&time| (time < consolidated_until) == is_history && time / HOUR != at("2026-10-25T00:00") / HOUR)
        .map(|time| {
            let grams = time % DAY / HOUR + if is_history { 20 } else { 30 };
            let grams = (!is_history || time % (30 * MINUTE) == 0).then_some(grams);
            json!({"date_heure": timestamp(time).strftime("%FT%T+00:00").to_string(), "taux_co2": grams})
        });
    reply(200, json!(rows.collect::<Vec<_>>().into_iter().rev().collect::<Vec<_>>()))
}

#[test]
fn rte_real_time_settles_after_a_day_and_gives_way_to_the_history() {
    let (consolidated, theirs) = clock("2026-10-24T00:00");
    let server = Server::start(move |request| rte(request, theirs.load(Relaxed)));
    let site = format!("carbon: [{{provider: rte, {}}}, {{provider: owid}}]", via(&server));
    let mut updater = Updater::new("2026-10-24T00:00", &site);
    updater.run("2026-10-24T23:00", "2026-10-25T02:00", 1.0);
    updater.update("2026-10-25T03:00");
    let job = updater.job();
    assert_near(&job["emissions_gms"], 53.0 + 42.0 + 31.0);
    assert_near(&job["total_cpu_emissions_gms"]["owid_total"], 3.0 * 41.44);
    assert_eq!((&job["provisional"], &job["emissions_provider"]), (&true.into(), &"rte".into()));
    assert!(origins(&job).contains(&"RTE éCO2mix, direct CO2, real time, across a gap"));
    updater.update("2026-10-27T00:00");
    assert_eq!(updater.pending("2026-10-26T00:00"), []);

    // A revision changes the intensity, and leaves the PUE of the past alone.
    consolidated.store(at("2026-11-01T00:00"), Relaxed);
    updater.site += ", pue: 2";
    updater.update("2026-11-20T00:00");
    assert_near(&updater.job()["total_cpu_emissions_gms"]["rte_total"], 43.0 + 32.0 + 21.0);
    assert_near(&updater.job()["mean_intensity_gms_per_kwh"], 32.0);
    server.requests();
    updater.update("2027-01-01T00:00");
    assert!(server.requests().iter().all(|request| !request.get("where").contains("2026-10")));
}

/// The last two hours are estimated at 500 g, and then turn out to be 100 g.
fn emaps(request: &Request, has_past: bool, now: Millis) -> Reply {
    let (token, is_range) =
        (request.get("auth-token"), request.path == "/v4/carbon-intensity/past-range");
    if token != TOKEN || (is_range && !has_past) {
        return reply(
            401,
            json!({"error": "Request unauthorized", "message": format!("token {token}")}),
        );
    }
    let (key, start, end) = match request.path.as_str() {
        "/v4/carbon-intensity/history" => ("history", now / HOUR * HOUR - 23 * HOUR, now),
        _ if is_range => ("data", at(request.get("start")), at(request.get("end"))),
        _ => return reply(404, ""),
    };
    if end - start > 10 * DAY || request.get("disableCallerLookup") != "true" {
        return reply(400, json!({"error": "bad parameter"}));
    }
    let step = if request.get("temporalGranularity") == "5_minutes" { 5 * MINUTE } else { HOUR };
    let rows = steps(start, end.min(now), step).map(|time| {
        let is_estimated = time > now - 2 * HOUR;
        let grams = if is_estimated { 500 } else { 100 } + time % (15 * MINUTE) / MINUTE;
        json!({"zone": "FR", "datetime": format!("{:.3}", timestamp(time)), "carbonIntensity": grams,
               "emissionFactorType": request.get("emissionFactorType"), "isEstimated": is_estimated})
    });
    reply(200, json!({"zone": "FR", key: rows.collect::<Vec<_>>()}))
}

#[test]
fn electricity_maps_estimates_are_replaced_on_any_plan() {
    for (has_past, step, settled) in
        [(true, "1h", 100.0), (true, "5m", 105.0), (false, "1h", 100.0)]
    {
        let (now, theirs) = clock("2026-06-30T12:00");
        let server = Server::start(move |request| emaps(request, has_past, theirs.load(Relaxed)));
        let site = format!(
            "carbon: [{{provider: emaps, token_file: token, step: {step}, {}}}]",
            via(&server)
        );
        let updater = Updater::new("2026-06-01T00:00", &site);
        updater.write("token", &format!("{TOKEN}\r\n"));
        updater.run("2026-06-02T11:00", "2026-06-02T12:00", 1.0);
        updater.run("2026-06-30T11:00", "2026-06-30T12:00", 1.0);
        updater.update("2026-06-30T12:00");
        let [old, new] = &updater.jobs()[..] else { panic!("two jobs") };
        assert_eq!(old["emissions_gms"].as_f64(), has_past.then_some(settled));
        assert_eq!((old["provisional"] == true, new["provisional"] == true), (!has_past, true));
        assert_near(&new["emissions_gms"], settled + 400.0);
        assert!(has_past || server.requests().len() == 2);

        now.store(at("2026-06-30T15:00"), Relaxed);
        updater.update("2026-06-30T15:00");
        assert_near(&updater.jobs()[1]["emissions_gms"], settled);
        assert_eq!(updater.jobs()[1]["provisional"], Value::Null);
    }
}

#[test]
fn electricity_maps_for_another_zone_or_with_a_wrong_token_fails_without_the_token() {
    let server = Server::start(|request| emaps(request, true, at("2026-06-30T12:00")));
    for (keys, cause) in [
        (format!("zone: XX, token: {TOKEN}"), "the zone FR"),
        ("token: wrong-one".into(), "token <secret>"),
    ] {
        let site = format!("carbon: [{{provider: emaps, {keys}, {}}}]", via(&server));
        let updater = Updater::new("2026-06-30T00:00", &site);
        let failure = updater.try_update("2026-06-30T12:00").unwrap_err();
        assert!(failure.contains(cause), "{failure}");
        assert!(!format!("{:?}", updater.config()).contains(TOKEN));
    }
}

/// A token lasts for two requests.
fn watttime() -> Server {
    let (mut issued, mut uses) = (0, 0);
    Server::start(move |request| {
        if request.path == "/login" {
            // ann:pass-word
            if request.get("authorization") != "Basic YW5uOnBhc3Mtd29yZA==" {
                return reply(403, "Forbidden");
            }
            (issued, uses) = (issued + 1, 0);
            return reply(200, json!({"token": format!("issued-{issued}")}));
        }
        uses += 1;
        if request.get("authorization") != format!("Bearer issued-{issued}") || uses > 2 {
            return reply(401, "Unauthorized");
        }
        let (start, end) = (at(request.get("start")), at(request.get("end")));
        if request.path != "/v3/historical" || end - start > 32 * DAY {
            return reply(400, "over 32 days");
        }
        let signal = request.get("signal_type");
        let (step, pounds) = if signal == "co2_moer" { (5 * MINUTE, 1000) } else { (HOUR, 500) };
        let data = steps(start, end + 1, step)
            .map(|time| json!({"point_time": timestamp(time), "value": pounds}));
        let meta = json!({"region": request.get("region"), "signal_type": signal, "units": "lbs_co2_per_mwh",
                          "data_point_period_seconds": step / 1000});
        reply(200, json!({"data": data.collect::<Vec<_>>(), "meta": meta}))
    })
}

#[test]
fn watttime_renews_its_token_and_its_marginal_rate_is_never_a_footprint() {
    let server = watttime();
    let entry = |signal| {
        format!(
            "{{provider: wt, zone: CAISO_NORTH, signal: {signal}, username: ann, password: pass-word, {}}}",
            via(&server)
        )
    };
    let average = Updater::new("2026-04-01T00:00", &format!("carbon: [{}]", entry("average")));
    let marginal = Updater::new("2026-04-01T00:00", &format!("carbon: [{}]", entry("marginal")));
    for (updater, now) in [(&marginal, "2026-04-04T00:00"), (&average, "2026-06-20T00:00")] {
        server.requests();
        updater.run("2026-04-01T00:00", "2026-04-01T02:00", 1.0);
        updater.update(now);
    }
    assert_eq!(server.requests().iter().filter(|request| request.path == "/login").count(), 2);
    assert_near(&average.job()["total_cpu_emissions_gms"]["wt_total"], 453.592_37);
    let job = marginal.job();
    assert_near(&job["marginal_effect_gms"], 2.0 * 453.592_37);
    assert_eq!(job["total_cpu_emissions_gms"], json!({"owid_total": 82.88}));
    assert_eq!(job["emissions_provider"], "owid");
}

/// Begins with the half hour that ends at `from`. Odd hours have no actual value.
fn neso(request: &Request) -> Reply {
    let parts: Vec<&str> = request.path.trim_start_matches("/regional").split('/').collect();
    let (from, to) = (at(parts[2]), at(parts[3]));
    if parts[1] != "intensity" || to - from > 14 * DAY {
        return reply(
            400,
            json!({"error": {"code": "400 Bad Request", "message": "over 14 days"}}),
        );
    }
    let rows = steps(from - 30 * MINUTE, to, 30 * MINUTE).map(|time| {
        let intensity = match parts.len() {
            4 => json!({"forecast": 200, "actual": (time / HOUR % 2 == 0).then_some(100 + time % HOUR / MINUTE)}),
            _ => json!({"forecast": 0}),
        };
        json!({"from": minute(time), "to": minute(time + 30 * MINUTE), "intensity": intensity})
    });
    let rows: Vec<_> = rows.collect();
    reply(
        200,
        match parts[4..] {
            ["regionid", "2"] => json!({"data": {"regionid": 2, "data": rows}}),
            ["postcode", "EH8"] => json!({"data": [{"regionid": 2, "data": rows}]}),
            _ => json!({"data": rows}),
        },
    )
}

#[test]
fn neso_gives_half_hours_and_says_which_are_forecasts() {
    let server = Server::start(neso);
    for (zone, grams, origin) in [
        ("GB", 25.0 + 65.0 + 200.0, "NESO, GB, forecast CO2"),
        ("2", 0.0, "NESO, region 2, forecast CO2"),
        ("eh8 9bt", 0.0, "NESO, postcode EH8, forecast CO2"),
    ] {
        let site = format!("carbon: [{{provider: neso, zone: {zone}, {}}}]", via(&server));
        let updater = Updater::new("2026-04-01T00:00", &site);
        updater.run("2026-04-01T10:15", "2026-04-01T12:00", 1.0);
        updater.update("2026-05-01T00:00");
        assert_near(&updater.job()["emissions_gms"], grams);
        assert!(origins(&updater.job()).contains(&origin));
        assert_eq!(updater.pending("2026-04-29T00:00"), []);
    }
}

#[test]
fn owid_goes_by_the_year_of_each_slot_once_it_has_their_csv() {
    const CSV: &str = "Entity,Code,Year,Carbon intensity,Region\nEurope,,2025,300,\n\
                       France,FRA,2024,60,Europe\nFrance,FRA,2025,40,Europe\nSpain,ESP,2026,150,Europe";
    let server = Server::start(|request| match request.path.as_str() {
        "/moved.csv" => reply(200, CSV),
        _ => Reply { header: Some("location: /moved.csv".into()), ..reply(301, "") },
    });
    server.fail(1, reply(503, ""));
    for keys in [via(&server), "path: owid.csv".to_owned()] {
        let updater =
            Updater::new("2024-12-31T00:00", &format!("carbon: [{{provider: owid, {keys}}}]"));
        updater.run("2024-12-31T23:00+01:00", "2025-01-01T02:00+01:00", 1.0);
        updater.try_update("2025-01-02T00:00").unwrap_err();
        assert_near(&updater.job()["emissions_gms"], 3.0 * 41.44);
        assert_eq!(updater.job()["provisional"], true);
        updater.write("owid.csv", CSV);
        updater.run("2026-01-01T00:00", "2026-01-01T01:00", 1.0);
        updater.update("2026-01-02T00:00");
        updater.update("2026-01-03T00:00");
        assert_near(&updater.job()["emissions_gms"], 60.0 + 2.0 * 40.0);
        assert_eq!(origins(&updater.jobs()[1])[0], "Our World in Data, France 2025");
    }
    assert_eq!(server.requests().len(), 3);
}
