//! Who may ask what, and where it goes.

use joulebook_tests::net;
use joulebook_tests::process::{Daemon, Signal, error_of};
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::remote_write::Batch;
use joulebook_tests::scrape::Scrape;
use joulebook_tests::victoria::Victoria;
use reqwest::Method;
use serde_json::{Value, json};

use super::site::{at, fill, seconds};
use super::{Gate, answer};

fn instant(query: &str, minute: i64) -> [(&'static str, String); 2] {
    [("query", query.to_owned()), ("time", seconds(at(minute)))]
}

fn series(reply: &(u16, Value)) -> &[Value] {
    reply.1["data"]["result"].as_array().unwrap_or_else(|| panic!("{reply:?}"))
}

#[test]
fn users_get_their_own_and_admins_all_that_reads() {
    let Some(prometheus) = Prometheus::receiving() else { return };
    fill(&prometheus.url(), |_| true);
    let gate = Gate::before(&prometheus.url());

    // A month's dashboard shows each owner their own minutes of the id.
    let range = [
        ("query", r#"count_over_time(ceems_memory{uuid="1"}[1d])"#.to_owned()),
        ("start", seconds(at(-30_000))),
        ("end", seconds(at(13_200))),
        ("step", "1d".to_owned()),
    ];
    let counts = |user| {
        let count = |it: &Value| format!("{} {}", it["metric"]["device"], it["values"][0][1]);
        Vec::from_iter(series(&gate.get(user, "query_range", &range)).iter().map(count))
    };
    assert_eq!(counts("ann"), [r#""ann" "56""#]);
    assert_eq!(counts("boss"), [r#""ann" "56""#, r#""bo" "76""#]);
    let devices = |user| {
        gate.get(user, "label/device/values", &[("match[]", r#"ceems_memory{uuid="1"}"#.into())])
    };
    assert_eq!(
        [&devices("ann").1["data"], &devices("bo").1["data"]],
        [&json!(["ann"]), &json!(["bo"])]
    );
    assert_eq!(
        series(&gate.get("nobody", "query", &instant("joulebook_site_pue_ratio", 9))).len(),
        1
    );
    assert_eq!(gate.get("nobody", "query", &instant("1+1", 0)).1["data"]["result"][1], "2");

    let refusal = |id| gate.get("ann", "query", &instant(&format!(r#"a{{uuid="{id}"}}"#), 9));
    assert_eq!((refusal(4).0, &refusal(4).1["errorType"]), (403, &json!("forbidden")));
    assert_eq!(refusal(4).1.to_string().replace('4', "9"), refusal(9).1.to_string());

    let status = |method, path: &str, user| answer(gate.request(method, path, user, "alpha")).0;
    let (hers, his) = ("a%7Buuid=%221%22%7D", "a%7Buuid=%224%22%7D");
    for (path, for_user, for_admin) in [
        (format!("/api/v1/query?query={hers}&query={hers}"), 200, 200),
        (format!("/api/v1/query?query={hers}&query=up"), 400, 200),
        (format!("/api/v1/query?query=up&match[]={hers}"), 403, 200),
        (format!("/api/v1/query?query={hers}&time=NaN"), 400, 200),
        (format!("/api/v1/query_range?query={hers}&start=0&end=1&step=0"), 400, 400),
        (format!("/api/v1/series?match[]={hers}&match[]={his}"), 403, 200),
        (format!("/api/v1/series?match[]={hers}&match[]=up"), 403, 200),
        (format!("/api/v1/labels?query={hers}"), 403, 200),
        ("/api/v1/label/uuid/values".into(), 403, 200),
        (format!("/api/v1/query_exemplars?query={hers}"), 403, 200),
        ("/api/v1/targets".into(), 403, 200),
        (format!("/api/v1/label/..%2Fadmin/values?match[]={hers}"), 403, 403),
        (format!("/api/v1/%71uery?query={hers}"), 403, 403),
        (format!("//api/v1/query?query={hers}"), 403, 403),
        (format!("/federate?match[]={hers}"), 403, 403),
        ("/api/v1/status/config".into(), 403, 403),
    ] {
        let got = ["ann", "boss"].map(|user| status(Method::GET, &path, user));
        assert_eq!(got, [for_user, for_admin], "{path}");
    }
    for path in
        ["/api/v1/admin/tsdb/delete_series?match[]=up", "/api/v1/write", "/api/v1/read", "/-/quit"]
    {
        assert_eq!(status(Method::POST, path, "boss"), 403, "{path}");
    }
    assert_eq!(status(Method::DELETE, "/api/v1/series?match[]=up", "boss"), 403);

    let post = |path: &str| gate.request(Method::POST, path, "ann", "alpha");
    let own = instant(r#"ceems_memory{uuid="1"}"#, 30);
    assert_eq!(series(&answer(post("/api/v1/query").form(&own))).len(), 1);
    assert_eq!(answer(post("/api/v1/query?query=up").form(&own)).0, 400);
    assert_eq!(answer(post("/api/v1/query").query(&own).json(&json!({"query": "up"}))).0, 400);
    assert!(answer(post("/api/v1/query?stats=all").form(&own)).1["data"]["stats"].is_null());
    assert_eq!(answer(post("/api/v1/query").form(&[("query", " ".repeat(20_000) + "1")])).0, 400);

    assert_eq!(status(Method::GET, "/api/v1/query?query=1", ""), 401);
    let elsewhere = answer(gate.request(Method::GET, "/api/v1/query?query=1", "boss", "gamma"));
    assert_eq!((elsewhere.0, &elsewhere.1["errorType"]), (400, &json!("bad_request")));
}

#[test]
fn what_victoria_metrics_reads_differently_is_confined_or_refused() {
    let Some(mut victoria) = Victoria::start() else { return };
    fill(&victoria.url(), |_| true);
    victoria.wait_for(r#"count(count_over_time(ceems_memory{uuid="1"}[1d]))"#, at(99), 2.0);
    let gate = Gate::before(&victoria.url());

    let raw = r#"ceems_cpu_total{uuid="1"}[1d]"#;
    let reply = gate.get("ann", "query", &instant(raw, 70));
    let samples = series(&reply)[0]["values"].as_array().unwrap();
    let is_hers = |sample: &Value| (at(22)..at(51)).contains(&(sample[0].as_i64().unwrap() * 1000));
    assert!(samples.len() >= 56 && samples.iter().all(is_hers), "{samples:?}");
    let range = [
        ("query", raw.into()),
        ("start", seconds(at(0))),
        ("end", seconds(at(70))),
        ("step", "60".into()),
    ];
    assert_eq!(gate.get("ann", "query_range", &range).0, 400);

    let increase =
        |selector| gate.get("ann", "query", &instant(&format!("increase({selector}[20m])"), 40));
    assert_eq!(increase(r#"ceems_cpu_total{uuid="1"}"#).0, 403);
    assert_eq!(increase(r#"ceems_cpu_total{uuid="2"}"#).0, 200);
    // The books do not hold the run before this one, and the refusal does not spell out its labels.
    for more in ["", r#",device="ghost""#, r#",device="ann""#] {
        let query = format!(r#"delta(ceems_memory{{uuid="5"{more}}}[20m])"#);
        assert_eq!(gate.get("ann", "query", &instant(&query, 110)).0, 403, "{query}");
    }
    assert_eq!(series(&increase(r#"joulebook_unit_energy_joules_total{uuid="1"}"#)).len(), 1);
}

#[test]
fn victoria_metrics_never_judges_a_rise_by_a_later_jobs_sample() {
    let Some(mut victoria) = Victoria::start() else { return };
    // Job 5 is ann's from minute 100 to 120, and another's from 130.
    let cases: [(_, &[i64], _); 4] = [
        ("ceems_lone_total", &[110, 131], 403),
        ("ceems_after_a_gap_total", &[101, 102, 110, 131], 403),
        ("ceems_steady_total", &[108, 109, 110, 131], 200),
        ("ceems_unfollowed_total", &[110], 200),
    ];
    let mut batch = Batch::default();
    for (name, minutes, _) in cases {
        let labels = [("uuid".to_owned(), "5".to_owned())];
        minutes.iter().for_each(|&it| batch.add(name, labels.clone().into(), at(it), it as f64));
    }
    batch.send(&victoria.url());
    victoria.wait_for(r#"sum(count_over_time({uuid="5"}[1d]) keep_metric_names)"#, at(140), 11.0);
    let gate = Gate::before(&victoria.url());
    for (name, _, status) in cases {
        for (function, status) in [("increase", status), ("delta", status), ("rate", 200)] {
            let range = [
                ("query", format!(r#"{function}({name}{{uuid="5"}}[1m])"#)),
                ("start", seconds(at(110))),
                ("end", seconds(at(140))),
                ("step", "60".into()),
            ];
            assert_eq!(gate.get("ann", "query_range", &range).0, status, "{function} of {name}");
        }
    }
}

#[test]
fn a_header_alone_proves_nothing() {
    let mut gate = Gate::before(&format!("http://{}", net::free_address()));
    gate.daemon.stop(Signal::TERM);
    let address = net::free_address();
    let mut open =
        Daemon::start(gate.updater.command("serve").arg(format!("--web.listen-address={address}")));
    open.wait_until("it is up", || Scrape::fetch(address).is_ok());
    let (status, body) =
        answer(gate.request(Method::GET, "/api/v1/query?query=up", "boss", "alpha"));
    assert!(status == 401 && body.to_string().contains("--web.config.file"), "{body}");
}

#[test]
fn requests_go_to_their_cluster_and_around_a_backend_that_is_down() {
    let [Some(mut first), Some(mut second)] = [0; 2].map(|_| Prometheus::receiving()) else {
        return;
    };
    fill(&first.url(), |user| user != "cy");
    fill(&second.url(), |_| true);
    let backend = |engine: &Prometheus, labels: &[&str]| json!({"web": {"url": engine.url()}, "filter_labels": labels});
    let mut gate = Gate::with_backends([
        json!({"id": "alpha", "tsdb": [backend(&first, &[]), backend(&second, &["hostname"])]}),
        json!({"id": "beta", "tsdb": [backend(&second, &[])]}),
    ]);
    let has_hostname = |gate: &Gate, user| {
        let reply = gate.get(user, "query", &instant(r#"ceems_memory{uuid="1"}"#, 30));
        series(&reply)[0]["metric"]["hostname"].is_string()
    };
    assert_eq!(
        ["ann", "ann", "boss", "boss"].map(|user| has_hostname(&gate, user)),
        [true, false, true, false]
    );

    let hers = instant(r#"ceems_memory{uuid="2"}"#, 40);
    let in_beta = answer(gate.request(Method::GET, "/api/v1/query", "cy", "beta").query(&hers));
    assert_eq!(
        (series(&in_beta).len(), &series(&in_beta)[0]["metric"]["device"]),
        (1, &json!("cy"))
    );
    assert_eq!(gate.get("cy", "query", &hers).0, 403);
    let routed = instant(r#"ceems_memory{uuid="2",ceems_id="beta"}"#, 40);
    assert_eq!(["cy", "ann"].map(|user| gate.get(user, "query", &routed).0), [200, 403]);

    let health = |gate: &Gate| answer(gate.request(Method::GET, "/health", "", "")).0;
    first.kill();
    assert_eq!([0; 4].map(|_| has_hostname(&gate, "ann")), [false; 4]);
    assert_eq!(health(&gate), 200);
    second.kill();
    assert_eq!((gate.get("ann", "query", &hers).0, health(&gate)), (503, 503));
    assert!(error_of(&mut gate.updater.command("check")).contains("3 of the checks failed"));

    // No request is needed to find it again.
    second.restart();
    let check = gate.request(Method::GET, "/health", "", "");
    gate.daemon.wait_until("it is healthy", || answer(check.try_clone().unwrap()).0 == 200);
}
