//! Queries that rebuild each job's figures from samples.

use serde_json::{Value, json};

pub const PROVIDERS: [&str; 3] = ["rte", "emaps", "owid"];

const OF_JOBS: &str = r#"{uuid=~"{{.UUIDs}}"}"#;
const TO_KWH: &str = "{{.ScrapeIntervalMilli}} / 3.6e9";

/// Twelve, with the same series, operators and steps as those in CEEMS's server documentation.
pub fn of_ceems() -> Vec<String> {
    let unit = |name: &str| format!("ceems_compute_unit_{name}{OF_JOBS}");
    let busy = |mode| format!("irate({}[{{{{.RateInterval}}}}])", unit(mode));
    let (user, system) = (busy("cpu_user_seconds_total"), busy("cpu_system_seconds_total"));
    let of_gpus =
        |gauge: &str| format!("{gauge} * on (gpuuuid) group_right () {}", unit("gpu_index_flag"));
    let mut queries = vec![
        over_window("avg", &format!("({user} + {system}) / {}", unit("cpus"))) + " * 100",
        over_window("avg", &[unit("memory_used_bytes"), unit("memory_total_bytes")].join(" / "))
            + " * 100",
        over_window("avg", &of_gpus("DCGM_FI_DEV_GPU_UTIL")),
        over_window("avg", &of_gpus("DCGM_FI_DEV_MEM_COPY_UTIL")),
    ];
    let host = format!("unit:ceems_compute_unit_cpu_energy_usage:sum{OF_JOBS} * {TO_KWH}");
    let gpus = of_gpus(&format!("instance:DCGM_FI_DEV_POWER_USAGE:pue_avg * {TO_KWH}"));
    let keyed =
        |vector: &str| format!(r#"label_replace({vector}, "key", "1", "hostname", "(.*)")"#);
    for energy in [host, gpus] {
        queries.push(over_window("sum", &energy));
        queries.extend(PROVIDERS.map(|provider| {
            let factor = keyed(&format!(r#"ceems_emissions_gCo2_kWh{{provider="{provider}"}}"#));
            over_window("sum", &format!("{} * on (key) group_left () {factor}", keyed(&energy)))
        }));
    }
    queries
}

/// An updater's `extra_config` with twelve queries that each answer for every job. They are cheap
/// for the engine, as it is the updater that they are to load.
pub fn extra_config() -> Value {
    let query = format!("sum by (uuid) (joulebook_unit_cpu_seconds_total{OF_JOBS} offset 1m)");
    let queries: serde_json::Map<_, _> = (0..12).map(|n| (format!("q{n}"), json!(query))).collect();
    json!({
        "query_batch_size": 1000, "scrape_interval": "15s", "evaluation_interval": "15s",
        "queries": {"total_custom_stats": queries},
    })
}

fn over_window(operator: &str, vector: &str) -> String {
    let steps = "[{{.Range}}:{{.ScrapeInterval}}]";
    format!("{operator}_over_time({operator} by (uuid) ({vector}){steps})")
}
