//! Figures that no meter of ours gave.

use joulebook_common::energy::Microjoules;

use super::*;
use crate::accounting::Slot;
use crate::queries::{GroupBy, reconcile};
use crate::sampling::{Field, Figure};
use crate::statements::text;
use crate::store::sampled::Sample;
use crate::store::tasks::Kind;
use crate::store::{Select, Writer};

impl Books {
    /// For the whole run: 5 kWh with PUE, 500 g, and a fifth of its cores busy.
    fn sample(&self, run: &Run, kind: Kind) {
        let life =
            Window { start: run.start.as_millisecond(), end: run.end.unwrap().as_millisecond() };
        let write = |writer: &mut Writer| {
            let sql = "SELECT id FROM runs WHERE job_id = ?";
            let run = writer.connection().first(sql, [&run.id], |row| row.get(0))?.unwrap();
            let task = writer.task((1, "", kind), 0, Slot(0))?.id;
            for (field, sub_name, value) in [
                (Field::TotalCpuEnergyUsageKwh, "total", 5.0),
                (Field::TotalCpuEmissionsGms, "rte_total", 500.0),
                (Field::AvgCpuUsage, "global", 20.0),
            ] {
                let figure = Figure { value, weight_ms: life.length() };
                writer.merge_sample(task, Sample { run, field, sub_name, figure }, false)?;
            }
            if kind == Kind::Import { writer.mark_imported(run, life) } else { Ok(()) }
        };
        self.store().write(write).unwrap();
    }
}

#[test]
fn a_statement_says_what_was_not_measured_and_whose_its_emissions_are() {
    let books = Books::new(json!([]));
    let projects = ["a", "b", "b", "c", "d", "e", "f"];
    let mut runs =
        Vec::from_iter((1..).zip(projects).map(|(id, it)| run(id, it, at("01-31T12:00"), 1)));
    runs[6].energy = Some(Microjoules(3_600_000_000_000));
    books.add(&runs);
    books.sample(&runs[0], Kind::Import);
    books.sample(&runs[1], Kind::Import);
    books.measure(&runs[2], "n1", 1.0);
    books.sample(&runs[3], Kind::Queries);
    books.count(&runs[4], "n1", Source::Sampled, 1.0);
    books.count(&runs[5], "n1", Source::Model, 1.0);
    let statements = books.try_close("01", false).unwrap();
    let notes =
        |of: &Statement| Vec::from_iter(of.notes.iter().map(|it| <&str>::from(it.item))).join(" ");
    let found =
        Vec::from_iter(statements.iter().map(|of| (notes(of), of.emissions_providers.join("; "))));
    let (ceems, site) = ("CEEMS (imported with its jobs)", "fixed (fixed in the configuration)");
    let expected = [
        ("imported_energy imported_emissions", ceems),
        ("imported_energy imported_emissions", &format!("{ceems}; {site}")),
        ("sampled_energy sampled_emissions", "an operator's query"),
        ("sampled_energy", site),
        ("estimated_energy", site),
        ("reported_energy", site),
    ];
    assert_eq!(found, expected.map(|(notes, providers)| (notes.to_owned(), providers.to_owned())));
    assert_eq!(statements[1].emissions_gms, Some(550.0));
    let printed = text::of(&statements[0]).unwrap();
    assert!(printed.contains("Note: 1 run with energy that is imported from CEEMS"), "{printed}");
}

#[test]
fn our_use_of_cores_wins_over_an_imported_one_for_the_time_that_we_read() {
    let books = Books::new(json!([]));
    let runs = [1, 2, 3, 4].map(|id| run(id, "lab", at("01-31T12:00"), 4));
    books.add(&runs);
    runs[..3].iter().for_each(|run| books.sample(run, Kind::Import));
    books.sample(&runs[3], Kind::Queries);
    books.measure(&runs[0], "n1", 1.0);
    books.measure(&run(2, "lab", at("01-31T15:00"), 1), "n1", 1.0);
    books.measure(&runs[3], "n1", 1.0);
    let busy =
        Vec::from_iter(books.units().values().map(|it| it.metric("avg_cpu_usage", "global")));
    assert_eq!(busy, [100.0, 40.0, 20.0, 20.0].map(Some));
}

#[test]
fn the_balance_tells_the_time_that_is_from_samples() {
    let books = Books::new(json!([]));
    let (start, end) = (at("01-31T12:00"), at("01-31T12:15"));
    let slot = Slot::containing(start).0;
    let sql = format!(
        "INSERT INTO ledgers VALUES (1, 'n1', '', 5, {start}, {end}, {end}, x''),
            (2, 'n2', '', -1, {start}, {end}, {end}, x'');
         INSERT INTO ledger_clusters SELECT id, 1, 0 FROM ledgers;
         INSERT INTO node_slots SELECT {slot}, id, 9, 0, 0, 9, 0, 0, 0, id * 1000, 0, 0, 0, 0 FROM ledgers"
    );
    books.store().write(|writer| Ok(writer.connection().execute_batch(&sql)?)).unwrap();
    let rows =
        reconcile(&books.db(), &Viewer::FILE_READER, Window { start, end }, GroupBy::Cluster);
    assert_eq!(
        Vec::from_iter(rows.unwrap().iter().map(|it| (it.measured, it.sampled))),
        [(3000, 2000)]
    );
}

#[test]
fn a_provider_is_named_once_with_what_is_provisional_and_its_surcharge() {
    let mut books = Books::new(json!([]));
    books.add_measured(&run(1, "lab", at("01-31T12:00"), 1), 1.0);
    books.settings["sites"][0]["price"][0]["surcharge"] = 0.08.into();
    books.recompute(<_>::default()).unwrap();
    let change = |sql: &str| {
        books.store().write(|writer| Ok(writer.connection().execute_batch(sql)?)).unwrap();
    };
    let providers = || {
        let statement = books.dry_run("01").statements.remove(0);
        [statement.emissions_providers, statement.price_providers].concat()
    };
    let price = "fixed (fixed in the configuration, including a surcharge of 0.08 a kWh)";
    assert_eq!(providers(), ["fixed (fixed in the configuration)", price]);

    // As layout 2 has it.
    change("UPDATE names SET text = replace(text, 'including a surcharge of', 'plus')");
    assert_ne!(providers()[1], price);
    change(include_str!("../../store/migrations/3/surcharges.sql"));
    change(
        "INSERT INTO names (text) VALUES ('fixed in the configuration, last known value');
         UPDATE factors SET provisional = 1, origin = (SELECT max(id) FROM names)
         WHERE kind = 'carbon' AND slot % 2",
    );
    let carbon = "fixed (fixed in the configuration; in part provisional, last known value)";
    assert_eq!(providers(), [carbon, price]);
}
