//! Choosing, ordering and paging runs.

use std::time::Duration;

use strum::VariantNames;

use super::*;
use crate::queries::SortKey;

/// With many ties in every key, and some that still run.
fn many(count: u32) -> Vec<Run> {
    let mut random = fastrand::Rng::with_seed(6);
    let make = |id: u32| {
        let mut run = run(&(100 + id).to_string(), "flo", "optics", random.i64(0..6));
        run.name = ["", "a", "B", "é\"", "7"][random.usize(0..5)].into();
        run.end = run.end.filter(|_| random.u8(0..5) > 0);
        run.allocation.cpus = random.u32(1..4);
        run.energy =
            random.bool().then(|| joulebook_common::energy::Microjoules(random.u64(1..4) << 30));
        run
    };
    (0..count).map(make).collect()
}

#[tokio::test]
async fn the_period_and_the_filters_choose_as_in_ceems() {
    let site = Site::new();
    let at = |hour: i64, seconds: i64| BEGIN / 1000 + hour * 3600 + seconds;
    for (query, expected) in [
        (format!("from={}&to={}", at(1, 0), at(2, 0)), "1 2"),
        (format!("from={}&to={}", at(1, 1), at(3, -1)), "2"),
        (format!("from={}", at(-23, 0)), "1"),
        (format!("to={}&running=false", at(31, 0)), "10 4"),
        (format!("from={}&to={}&alive", at(1, 1), at(2, 1)), "2 3"),
        ("".into(), ""),
        ("uuid=3&uuid=10&from=1&to=2".into(), "10 3"),
        (format!("{DAY}&cluster_id=cloud&project="), "vm"),
        (format!("{DAY}&cluster_id=none"), ""),
        (format!("{DAY}&user=di&user=bo&project=physics"), "vm 2"),
        (format!("{DAY}&state=completed&user=bo"), "2"),
        (format!("{DAY}&state=COMP"), ""),
        (format!("{DAY}&user=')%20OR%201--"), ""),
        ("from=2&to=1".into(), "400"),
        ("from=yesterday".into(), "400"),
        ("to=9223372036854775807".into(), "400"),
        ("timezone=../../etc/passwd".into(), "400"),
        ("field=colour".into(), "400"),
        ("cursor=e30".into(), "400"),
    ] {
        assert_eq!(
            site.get("boss", &format!("/units/admin?{query}")).await.each("uuid"),
            expected,
            "{query}"
        );
    }
    let unit = site
        .get("bo", "/units?uuid=2&timezone=Europe/Paris&field=ended_at&field=colour")
        .await
        .json();
    assert_eq!(
        unit["data"],
        serde_json::json!([{"uuid": "2", "ended_at": "2026-03-02T03:00:00+0100"}])
    );
    assert_eq!(unit["warnings"][0], "there is no field colour");
    assert_eq!(site.get("bo", "/units").await.text(), "{\"status\":\"success\",\"data\":null}\n");

    let limited = Site::with(|api| api.max_query = Some(Duration::from_hours(24)));
    assert_eq!(limited.get("bo", &format!("/units?{DAY}")).await.each("uuid"), "2");
    assert!(limited.get("bo", "/units?from=0&to=86401").await.text().contains("at most 1d long"));
}

#[tokio::test]
async fn runs_are_chosen_by_node_qos_and_group_and_come_in_the_commands_columns() {
    let site = Site::new();
    let on = |id: &str, nodes: &str, qos: &str| Run {
        nodes: joulebook_common::hostlist::Hostlist::new(nodes),
        qos: qos.into(),
        group: format!("of-{id}"),
        time_limit: Some(Duration::from_mins(90)),
        ..run(id, "flo", "optics", 1)
    };
    site.add(&[on("a", "n[08-11]", "high"), on("b", "n1", "low"), on("c", "N10.lan,x'", "low")]);
    for (query, expected) in [
        ("nodes=n10", "a c"),
        ("nodes=n[1-9]", "b"),
        ("nodes=x'&uuid=c&uuid=a", "c"),
        ("nodes=n10&qos=low", "c"),
        ("group=of-a&group=of-b", "a b"),
        ("nodes=n[1-100001]", "400"),
        ("nodes=x[1-60000],x[1-60000],n1", "400"),
        (&format!("nodes={}[1-100000]", "n".repeat(50)), "400"),
        ("column=energy", "400"),
        ("column=name&column=JobName&format=csv", "400"),
        ("column=colour&format=csv", "400"),
    ] {
        let reply = site.get("flo", &format!("/units?{DAY}&{query}")).await;
        assert_eq!(reply.each("uuid"), expected, "{query}");
    }
    let csv = site.get("flo", "/units?uuid=b&format=csv&column=JobID&column=TimelimitRaw").await;
    assert_eq!(csv.text(), "\"job\",\"time_limit_minutes\"\r\n\"b\",90\r\n");
}

#[tokio::test]
async fn pages_in_any_order_make_up_the_whole() {
    let site = Site::new();
    site.add(&many(40));
    for (key, order) in SortKey::VARIANTS.iter().flat_map(|key| [(key, "asc"), (key, "desc")]) {
        let target = format!("/units?{DAY}&running&sort={key}&order={order}");
        let whole = site.get("flo", &target).await;
        let (mut pages, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(after) = cursor {
            let page = site.get("flo", &format!("{target}&limit=8&cursor={after}")).await;
            cursor = page.json()["next_cursor"].as_str().map(Into::into);
            pages.push(page.each("uuid"));
        }
        assert_eq!((pages.len(), pages.join(" ")), (5, whole.each("uuid")), "{key} {order}");
        let of_project =
            format!("/units/admin?{DAY}&running&sort={key}&order={order}&project=optics");
        let first = site.get("boss", &format!("{of_project}&limit=8")).await;
        let after = first.json()["next_cursor"].as_str().unwrap().to_owned();
        let second = site.get("boss", &format!("{of_project}&limit=8&cursor={after}")).await;
        let both = format!("{} {} ", first.each("uuid"), second.each("uuid"));
        assert!(
            site.get("boss", &of_project).await.each("uuid").starts_with(&both),
            "{key} {order}"
        );
        let figure = match *key {
            "ended_at" => "/ended_at_ts",
            "cpus" => "/allocation/cpus",
            "energy" => "/total_cpu_energy_usage_kwh/total",
            _ => continue,
        };
        let whole = whole.json();
        let known =
            whole["data"].as_array().unwrap().iter().filter_map(|it| it.pointer(figure)?.as_f64());
        let signed: Vec<_> =
            known.map(|value| if order == "asc" { value } else { -value }).collect();
        assert!(signed.is_sorted() && signed.first() < signed.last(), "{key} {order}: {signed:?}");
    }
}

#[tokio::test]
async fn a_stream_is_whole_or_fails() {
    let site = Site::new();
    site.add(&many(20_000));
    let target = format!("/units?{DAY}&running&field=uuid");
    let whole = site.get("flo", &target).await;
    let ids = whole.each("uuid");
    assert!(ids.split(' ').is_sorted_by(|a, b| a < b) && ids.split(' ').count() == 20_000);
    assert_eq!(whole.headers["x-joulebook-rows"], "20000");

    let begun = site.send("flo", Request::get(format!("{BASE}{target}&format=csv"))).await;
    let delete = "DELETE FROM runs WHERE job_id = '11000'";
    site.store().write(|writer| Ok(writer.connection().execute(delete, [])?)).unwrap();
    assert!(axum::body::to_bytes(begun.into_body(), usize::MAX).await.is_err());
}

#[tokio::test]
async fn a_run_stays_its_schedulers_users_whatever_an_enhancer_calls_them() {
    let site = Site::new();
    let rename = "INSERT INTO enhanced (run, versions, user, custom_cut, currency, energy_source)
        SELECT runs.id, 0, names.id, 0, 0, 0 FROM runs, names WHERE job_id = '2' AND text = 'di'";
    site.store().write(|writer| Ok(writer.connection().execute(rename, [])?)).unwrap();
    let target = "/units/verify?uuid=2";
    assert_eq!(
        [site.get("bo", target).await.status, site.get("di", target).await.status],
        [200, 403]
    );
}
