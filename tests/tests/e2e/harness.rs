//! The harness itself.

use joulebook_tests::net;
use joulebook_tests::prometheus::Prometheus;
use joulebook_tests::remote_write::Batch;
use joulebook_tests::scrape::Scrape;

#[test]
fn prometheus_keeps_samples_from_a_simulated_past_across_a_restart() {
    let Some(mut prometheus) = Prometheus::receiving() else { return };
    let mut batch = Batch::default();
    for (unix_ms, text) in
        [(1_700_000_000_000, "a{b=\"c\"} 1"), (1_700_000_015_000, "a{b=\"c\"} 4")]
    {
        batch.add_scrape(Scrape::parse(text), &[("instance", "node1")], unix_ms);
    }
    batch.send(&prometheus.url());

    prometheus.stop();
    assert!(net::get(&prometheus.url()).unwrap_err().is_connect());
    prometheus.restart();

    for (time, value) in [(1_700_000_014.0, 1.0), (1_700_000_015.0, 4.0)] {
        let answer = prometheus.query("a", Some(time));
        assert_eq!(answer.sum("a", &[("b", "c"), ("instance", "node1")]), Some(value));
    }
}
