use jiff::Timestamp;

use super::*;

const EVERY_KEY: &str = include_str!("fixtures/every_key.yml");

fn parse(text: &str) -> Config {
    Config::parse(text, Path::new("/etc/jb/config.yml")).unwrap()
}

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

#[test]
fn every_key_is_read() {
    let Config { data, admin, api, sites, updaters, clusters, .. } = parse(EVERY_KEY);

    assert_eq!(data.path, Path::new("/etc/jb/books"));
    assert_eq!(data.update_interval, Duration::from_mins(5));
    assert_eq!(data.update_from, Some(at("2026-07-01T06:00Z")));
    assert_eq!(data.retention_period, Some(Duration::from_hours(2 * 365 * 24)));
    let backup = data.backup.unwrap();
    assert_eq!((backup.interval, backup.keep), (Duration::from_hours(12), 3));
    assert_eq!(admin.grafana.unwrap().teams_ids, ["4"]);
    assert_eq!((api.route_prefix.as_str(), api.requests_limit), ("/books", Some(60)));

    let rates = clusters[0].site.rates(crate::accounting::Slot(0), &Default::default());
    let rates: Vec<_> =
        rates.into_iter().map(|rate| (rate.provider, rate.quote.unwrap().per_kwh)).collect();
    assert_eq!(rates, [("fixed", 32.0), ("owid", 41.44), ("fixed", 0.2), ("site", 1.25)]);
    assert_eq!(sites[0].currency.as_deref(), Some("EUR"));
    assert_eq!(sites[0].time_zone.iana_name(), Some("Europe/Paris"));
    assert_eq!((sites[1].country.name(), sites[1].carbon[0].name()), ("Norway", "owid"));

    assert_eq!(clusters[0].cli.path.as_deref(), Some(Path::new("/etc/jb/slurm/bin")));
    assert_eq!(clusters[0].max_update_interval, Duration::from_hours(2));
    let order: Vec<_> = clusters[0].updaters.iter().map(|updater| &updater.id).collect();
    assert_eq!(order, ["second", "first"]);

    let batch =
        |index: usize| updaters[index].batch.size(Duration::from_mins(15), Duration::from_secs(15));
    assert_eq!([batch(0), batch(1)], [200, 2500]);
    assert_eq!(updaters[0].queries[0].sub_name, "memory");
    let selectors = &updaters[0].purge.as_ref().unwrap().selectors;
    assert_eq!(selectors, &[r#"{__name__!~"joulebook_.*",job="scratch"}"#, "go_goroutines"]);
    assert!(updaters[1].purge.is_none());
}

#[test]
fn no_secret_is_printed() {
    assert!(!format!("{:?}", parse(EVERY_KEY)).contains("hunter2"));
}

#[test]
fn by_default_everything_is_kept_from_today_on_at_the_world_average() {
    let config =
        parse("server: {data: {time_zone: Asia/Tokyo}}\nclusters: [{id: a, manager: slurm}]");
    assert_eq!(config.data.retention_period, None);
    assert_eq!(config.data.first_moment(at("2026-03-01T20:00Z")), at("2026-03-01T15:00Z"));
    let site = &config.clusters[0].site;
    assert!(site.country.is_world() && site.price.is_empty() && site.pue == 1.0.into());
}

#[test]
fn a_moment_may_be_typed_in_several_ways() {
    for text in ["2026-01-31", "2026/01/31", "2026-01-31 00:00:00", "2026-01-30T23:00:00Z"] {
        let config =
            parse(&format!("server: {{data: {{time_zone: Europe/Paris, update_from: {text}}}}}"));
        assert_eq!(config.data.update_from, Some(at("2026-01-30T23:00Z")), "{text}");
    }
}

#[test]
fn each_fault_is_placed_and_explained() {
    for (right, wrong, key, cause) in [
        (
            "update_interval: 5m",
            "update_intervall: 5m",
            "data.update_intervall",
            "`update_interval`",
        ),
        ("retention_period: 2y", "retention_period: 2", "data.retention_period", "a duration"),
        ("retention_period: 2y", "retention_period: 6m", "data.retention_period", "not months"),
        ("retention_period: 2y", "retention_period: 1y6m", "data.retention_period", "not months"),
        ("update_from: 2026-07-01T08:00", "update_from: 01/07/2026", "update_from", "2026-01-31"),
        ("time_zone: Europe/Oslo", "time_zone: Oslo", "sites[1].time_zone", "no time zone"),
        ("sites:", "site:", "site", "nearest known one is `sites`"),
        ("pue: 1.25", "pue: 0.8", "sites[0].pue", "from 1 to 10"),
        ("pue: 1.25", "pue: 1,25", "sites[0].pue", "with a point"),
        ("per_kwh: 0.2", "per_kwh: NaN", "sites[0].price[0].per_kwh", "a price"),
        ("country: NO", "country: Norge", "sites[1].country", "the nearest is Nor"),
        (
            "id: oslo\n    country: NO",
            "id: oslo\n    country: MC",
            "sites[1]",
            "no figure for Monaco",
        ),
        ("currency: eur", "currency: $", "sites[0].currency", "three-letter"),
        ("provider: owid", "provider: oracle", "carbon[1].provider", "one of owid, fixed"),
        ("id: pods", "id: cpu", "clusters[2].id", "earlier entry"),
        ("id: 'cpu'", "id: gpu", "ceems_lb.backends[0]", "no entry of `clusters`"),
        ("round-robin", "random", "ceems_lb.strategy", "least-connection"),
        ("id: pods", "id: my pods", "clusters[2].id", "only letters"),
        ("manager: slurm", "manger: slurm", "clusters[0].manger", "`manager`"),
        ("manager: k8s", "manager: nomad", "clusters[2].manager", "one of slurm"),
        ("site: lyon", "site: lion", "clusters[0].site", "the nearest is \"lyon\""),
        (
            "id: cpu\n    manager: slurm\n    site: lyon",
            "id: cpu\n    manager: slurm",
            "clusters[0]",
            "`site` is missing",
        ),
        ("[second, first]", "[second, third]", "clusters[0].updaters[1]", "no entry of `updaters`"),
        ("[application_credential]", "[totp]", "identity.methods[0]", "one of password"),
        ("{id: abc,", "{name: abc,", "identity.application_credential", "its `user`"),
        ("kubeconfig_file:", "kubeconfig:", "extra_config.kubeconfig", "`kubeconfig_file`"),
        ("url: http://localhost:9090", "url: localhost:9090", "updaters[1].web.url", "http://"),
        ("reader:hunter2@", "reader:1/hunter2@", "updaters[0].web.url", "percent-encoded"),
        ("max_custom_stats:", "max_custom_stat:", "queries.max_custom_stat", "`max_custom_stats`"),
        (
            "memory: |\n            max",
            "memory: |\n            mux",
            "max_custom_stats.memory",
            "PromQL",
        ),
        ("go_goroutines", "joulebook_source_up", "labels_to_drop[1]", "never deleted"),
        ("go_goroutines", "sum(up)", "labels_to_drop[1]", "a series selector"),
    ] {
        let line = EVERY_KEY[..EVERY_KEY.find(right).unwrap()].split('\n').count();
        let text = EVERY_KEY.replacen(right, wrong, 1);
        let error = Config::parse(&text, Path::new("c.yml")).unwrap_err().to_string();
        assert!(error.starts_with(&format!("c.yml, line {line}: ")), "{line}: {error}");
        assert!(error.contains(&format!("{key}: ")) && error.contains(cause), "{error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_tariff_in_other_words_is_given_the_key_that_is_meant() {
    for (rule, advice) in [
        ("cpu_hour: 1", "`core_hour`"),
        ("project: teaching, free: true", "`account`"),
        ("core_hour: 0,004", "decimal point"),
    ] {
        let text = format!("sites: {{id: a, currency: EUR}}\ntariffs: {{rules: [{{{rule}}}]}}");
        let error = Config::parse(&text, Path::new("c.yml")).unwrap_err().to_string();
        assert!(error.contains(advice), "{error}");
    }
}
