use joulebook_common::manager::Manager;
use joulebook_common::source::Source;
use serde_json::json;

use super::*;
use crate::accounting::{
    Counter, Counters, HOUR, LedgerKey, MINUTE, SeriesKey, SeriesReading, Slot,
};
use crate::tsdb::Trace;

const GIB: i64 = 1 << 30;

/// Ten minutes on one node with 16 cores, 64 GiB and 2 GPUs, of which it used little.
fn wasteful(change: impl FnOnce(&mut serde_json::Value)) -> Vec<String> {
    let mut run = json!({
        "resource_manager": "slurm", "state": "COMPLETED", "ended_at_ts": 600_000,
        "allocation": {"nodes": 1, "cpus": 16, "mem": 64 * GIB, "gpus": 2, "billing": 0},
        "total_time_seconds": {"walltime": 600, "alloc_cputime": 9600, "alloc_gputime": 1200},
        "avg_cpu_usage": {"global": 12.5}, "avg_gpu_usage": {"global": 0},
        "peak_memory_bytes": 3 * GIB, "suspended_seconds": 0, "allocations": [], "slots": [],
        "nodes": [{
            "hostname": "n1", "it_energy_kwh": {}, "accounted_seconds": 600,
            "scrape_gap_seconds": 0, "is_final": true,
        }],
    });
    change(&mut run);
    let run: Explanation = serde_json::from_value(run).unwrap();
    let advice = advice::of(&run, &Efficiency::of(&run, Some(24 * HOUR)));
    advice.into_iter().map(|it| format!("{} {}", it.finding, it.action)).collect()
}

#[test]
fn advice_names_what_was_held_what_was_used_and_what_to_ask_for() {
    assert_eq!(
        wasteful(|_| ()),
        [
            "Held 2 GPUs, and did no GPU work. Check that the program finds a GPU, or ask for none.",
            "Asked for 16 cores, and kept 2 busy on average. Ask for 3 cores, or check that the \
             program starts enough threads or tasks.",
            "Asked for 64 GiB of memory, peaked at 3 GiB. Ask for 4 GiB (--mem=4G), and leave the \
             rest to other jobs.",
            "Asked for 1 d, and needed 10 min. Ask for 20 min (--time=0:20:00): a shorter job fits \
             into gaps and starts sooner.",
        ]
    );
}

#[test]
fn no_advice_stands_on_what_was_not_read_or_not_reached() {
    let only_time = |advice: Vec<String>| advice.len() == 1 && advice[0].contains("--time");
    assert!(only_time(wasteful(|run| run["nodes"] = json!([]))));
    assert!(only_time(wasteful(|run| run["allocation"]["nodes"] = json!(2))));
    assert!(only_time(wasteful(|run| run["nodes"][0]["accounted_seconds"] = json!(300))));
    assert!(only_time(wasteful(|run| {
        (run["avg_cpu_usage"], run["avg_gpu_usage"]) = (json!({}), json!({}));
        run["peak_memory_bytes"] = json!(null);
    })));
    assert_eq!(wasteful(|run| run["state"] = json!("FAILED")).len(), 2);
    assert_eq!(wasteful(|run| run["ended_at_ts"] = json!(null)), [""; 0]);
}

#[test]
fn the_cleanest_start_keeps_the_runs_shape_and_needs_every_slot() {
    let day = [Some(9.0), Some(1.0), None, Some(3.0), Some(2.0), Some(5.0), Some(1.0)];
    assert_eq!(cleanest::best_start(&[(0, 1.0), (1, 10.0)], &day), Some((5, 15.0)));
    assert_eq!(cleanest::best_start(&[(0, 10.0), (1, 1.0)], &day), Some((4, 25.0)));
    assert_eq!(cleanest::best_start(&[(0, 1.0), (7, 1.0)], &day), None);
    assert_eq!(cleanest::best_start(&[(0, 1.0)], &[Some(4.0), None, Some(4.0)]), None);
}

/// 100 W from the time 0, as read at each of `minutes`.
fn trace(minutes: &[Millis]) -> Trace {
    let reading = |minutes: &Millis| {
        let (time, mut counters) = (minutes * MINUTE, Counters::default());
        counters.add(Counter::Energy(Source::Rapl), 100 * time);
        counters.add(Counter::Accounted(Source::Rapl), time);
        (time, SeriesReading { counters, ..SeriesReading::default() })
    };
    let (job_id, cgroup_host) = ("1".to_owned(), String::new());
    let key = SeriesKey { started: 0, job_id, manager: Manager::Slurm, cgroup_host };
    let readings = minutes.iter().map(reading).collect();
    Trace { ledger: LedgerKey::default(), key, readings, recorded: <_>::default() }
}

#[test]
fn live_counters_add_only_what_the_books_lack_and_nothing_from_before_them() {
    for (since, minutes_by_slot) in [(0, [15, 5]), (10, [5, 5])] {
        let mut nodes = Vec::new();
        let mut add =
            |minutes| node_series::bring_up_to(&mut nodes, &trace(minutes), since * MINUTE);
        assert_eq!([add(&[12]), add(&[6, 12]), add(&[6, 18, 20])], [true, false, true]);
        let slots: Vec<_> = nodes[0].slots.iter().map(|(&slot, it)| (slot, it.host)).collect();
        let expected = [0, 1].map(|at| (Slot(at as i64), minutes_by_slot[at] * 100 * MINUTE));
        assert_eq!((nodes.len(), slots), (1, expected.into()));
    }
}

#[test]
fn the_curve_has_the_time_before_the_counters_if_another_figure_fills_it() {
    let mut nodes = Vec::new();
    node_series::bring_up_to(&mut nodes, &trace(&[15]), 0);
    // The node counted 25 Wh, from minute 20 to minute 30.
    (nodes[0].series.started, nodes[0].series.read_until) = (20 * MINUTE, 30 * MINUTE);
    let slot = |minute: Millis, kwh: f64| json!({"start_ts": minute * MINUTE, "host_it_kwh": kwh, "gpu_it_kwh": 0, "energy_kwh": kwh, "factors": []});
    let (early, late) = (slot(0, 0.05), slot(15, 0.025));
    let whole = [(0, 15, Some(200.0)), (15, 30, Some(100.0))];
    for (sources, slots, expected) in [
        (json!({"rapl": 0.025}), json!([late]), &[(20, 30, Some(150.0))][..]),
        (json!({"rapl": 0.025, "imported": 0.05}), json!([early, late]), &whole),
        // The scheduler's figure is from the same meter.
        (json!({"rapl": 0.075}), json!([early, late]), &whole),
    ] {
        let run = json!({
            "it_energy_kwh": sources, "slots": slots, "suspended_seconds": 0, "allocations": [], "nodes": [],
        });
        let mut run: Explanation = serde_json::from_value(run).unwrap();
        run.unit.counted_until = 30 * MINUTE;
        let points = power::curve(&run, &nodes, &[]);
        let found = points.iter().map(|it| (it.start_ts / MINUTE, it.end_ts / MINUTE, it.watts()));
        assert_eq!(Vec::from_iter(found), expected, "{sources}");
    }
}
