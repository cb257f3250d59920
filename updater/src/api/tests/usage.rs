//! Usage inside a period.

use joulebook_common::energy::Microjoules;

use super::*;
use crate::accounting::{HOUR, timestamp};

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
