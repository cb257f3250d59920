//! Usage inside a period, and the meters' accounts.

use joulebook_common::energy::Microjoules;

use joulebook_common::hostlist::Hostlist;
use joulebook_common::manager::Manager;
use joulebook_common::series::Account;
use joulebook_common::source::Source;
use serde_json::json;

use super::*;
use crate::accounting::{Counter, HOUR, LedgerKey, Reading, SeriesKey, Slot, Window, timestamp};

impl Site {
    /// Books a node for four hours, in each of which idle takes 1 kWh and the system 0.5. Jobs 1,
    /// 2 and 3 each take as many kWh, with their cores half idle.
    pub(super) fn meter(&self) {
        let node = LedgerKey { hostname: "n1".into(), epoch: BEGIN, ..<_>::default() };
        let owners = [("ann", "physics"), ("bo", "physics"), ("di", "biology")];
        let on_node = |(hour, (user, project)): (i64, _)| Run {
            nodes: Hostlist::new("n1"),
            ..run(&(hour + 1).to_string(), user, project, hour)
        };
        self.add(&(0..).zip(owners).map(on_node).collect::<Vec<_>>());
        let book = |writer: &mut crate::store::Writer, end: i64| {
            let (age, window) = (end - BEGIN, Slot::containing(end - 1).window());
            let (mut reading, mut jobs) = (Reading { node_time: end, ..Reading::new(window) }, 0);
            for job in (1..=3).filter(|job| age > (job - 1) * HOUR) {
                let started = BEGIN + (job - 1) * HOUR;
                let (time, job_id) = (HOUR.min(end - started), job.to_string());
                let key = SeriesKey {
                    started,
                    job_id,
                    manager: Manager::Slurm,
                    cgroup_host: String::new(),
                };
                let series = reading.series.entry(key).or_default();
                series.counters.add(Counter::Energy(Source::Rapl), 1000 * job * time);
                series.counters.add(Counter::Accounted(Source::Rapl), time);
                series.counters.add(Counter::Cpu, job * time / 2);
                series.ended = (time == HOUR).then_some(started + HOUR);
                jobs += 1000 * job * time;
            }
            reading.node.add(Counter::Account(Account::Jobs, Source::Rapl), jobs);
            reading.node.add(Counter::Account(Account::Idle, Source::Rapl), 1000 * age);
            reading.node.add(Counter::Account(Account::System, Source::Rapl), 500 * age);
            reading.node.add(Counter::Meter(Source::Rapl), jobs + 1500 * age);
            reading.node.add(Counter::Accounted(Source::Rapl), age);
            writer.book(&node, BEGIN, &[1], |ledger| ledger.settle(&reading))
        };
        let (store, zone) = (self.store(), jiff::tz::TimeZone::UTC);
        let fill = |writer: &mut crate::store::Writer| {
            let day = Window { start: BEGIN, end: BEGIN + 23 * HOUR };
            writer.cover_with_factors(1, &crate::config::Site::unconfigured(zone.clone()), day)?;
            (1..=16).try_for_each(|slots| book(writer, BEGIN + slots * Slot::LENGTH))
        };
        store.write(fill).unwrap();
        crate::rollups::refresh(&store, &zone, BEGIN + 24 * HOUR).unwrap();
    }
}

#[tokio::test]
async fn the_meter_is_what_jobs_idle_and_system_add_up_to() {
    let site = Site::new();
    site.meter();
    let get = async |target: &str| site.get("boss", &format!("{target}&{DAY}")).await;
    let balance = get("/reconcile/admin?by=node").await;
    for (field, expected) in [
        ("hostname", "n1"),
        ("metered_kwh", "12"),
        ("jobs_kwh", "6"),
        ("idle_kwh", "4"),
        ("system_kwh", "2"),
        ("difference_kwh", "0"),
        ("measured_node_hours", "4"),
    ] {
        assert_eq!(balance.each(field), expected, "{field}");
    }
    assert_eq!(get("/reconcile/admin?cluster_id=cloud").await.each("jobs_kwh"), "");
    let hours = get("/energy/admin?step=auto").await;
    assert_eq!(
        [hours.each("jobs_kwh"), hours.each("mean_power_kw")],
        ["1 2 3 0", "2.5 3.5 4.5 1.5"]
    );
    assert_eq!(hours.json()["data"][3]["time"], BEGIN + 3 * HOUR);
    assert_eq!(hours.json()["data"][0]["intensity_gms_per_kwh"], 457.89);
    let used = get("/usage/admin?step=hour&timezone=Asia/Kolkata&project=biology").await;
    assert_eq!(used.each("energy_kwh"), "1.5 1.5 null null");
    assert_eq!(used.json()["data"][0]["period"], "2026-03-02T07:00+05:30");

    let worst =
        get("/waste/admin?limit=1&field=uuid&field=wasted_kwh&field=wasted_percent").await.json();
    assert_eq!(worst["data"], json!([{"uuid": "3", "wasted_kwh": 1.5, "wasted_percent": 50}]));
    assert_eq!(worst["left_out"], 2);
    let csv = get("/top/admin?format=csv&field=username&field=energy_kwh").await;
    assert_eq!(csv.text(), "\"username\",\"energy_kwh\"\r\n\"di\",3\r\n\"bo\",2\r\n\"ann\",1\r\n");
}

#[tokio::test]
async fn a_report_that_is_too_long_is_refused_and_not_cut() {
    let site = Site::new();
    site.add(&[Run { start: timestamp(0), ..run("5", "flo", "optics", 0) }]);
    let ask =
        async |step| site.get("flo", &format!("/usage?from=0&to=1772496000&step={step}")).await;
    assert!(ask("hour").await.text().contains("over 100000 rows"));
    assert_eq!(ask("auto").await.headers["x-joulebook-rows"], (56 * 12 + 3).to_string());
}

#[tokio::test]
async fn a_period_has_its_own_part_of_a_run_and_the_parts_add_up() {
    let site = Site::new();
    let (end, energy) =
        (Some(timestamp(BEGIN + 4 * HOUR)), Some(Microjoules(8 * 3_600_000_000_000)));
    site.add(&[Run { end, energy, ..run("5", "flo", "optics", 0) }, run("6", "flo", "optics", 2)]);
    let figures = |reply: &Value| {
        let paths = [
            "num_units",
            "num_units_without_energy",
            "total_time_seconds/walltime",
            "total_cpu_energy_usage_kwh/total",
        ];
        paths.map(|path| {
            (reply["data"][0].pointer(&format!("/{path}")).unwrap().as_f64().unwrap() * 1e6).round()
                / 1e6
        })
    };
    let (begin, hour) = (BEGIN / 1000, BEGIN / 1000 + 3600);
    let first =
        site.get("flo", &format!("/usage/current?from={}&to={}", begin + 1, hour - 1)).await.json();
    let rest =
        site.get("flo", &format!("/usage/current?from={hour}&to={}", hour + 86400)).await.json();
    assert_eq!([&first["from"], &first["to"]], [begin, hour]);
    assert_eq!(figures(&first), [1.0, 0.0, 3600.0, 2.0]);
    assert_eq!(figures(&rest), [2.0, 1.0, 14400.0, 6.0]);
    assert_eq!(figures(&site.get("flo", "/usage/global").await.json()), [2.0, 1.0, 18000.0, 8.0]);
}

#[tokio::test]
async fn a_month_is_the_one_that_its_site_bills() {
    let text = "server: {data: {time_zone: UTC}}
sites: [{id: east, time_zone: Asia/Tokyo}, {id: west, time_zone: America/Lima}]
clusters: [{id: hpc, manager: slurm, site: east}, {id: other, manager: slurm, site: west}]";
    let (folder, _) = crate::access::tests::site();
    let config = Config::parse(text, &folder.path().join("config.yml")).unwrap();
    let api = Api::new(&config, Access::start(&config).unwrap(), Readers::new(&config.data.path));
    let site = Site { api, _folder: folder };
    let march = (BEGIN - 24 * HOUR) / 1000;
    for (more, offset) in [("cluster_id=hpc", 9), ("", 0), ("cluster_id=hpc&timezone=UTC", 0)] {
        let usage = site.get("bo", &format!("/usage?month=2026-03&{more}")).await.json();
        let start = march - offset * 3600;
        assert_eq!([&usage["from"], &usage["to"]], [start, start + 31 * 86_400], "{more}");
    }
    assert_eq!(site.get("bo", "/top?month=2026-03&from=1").await.status, 400);
}
