use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::text::cell::Measure;
use crate::text::format::{harmless, steers};

/// A header, and a row of `name` and a figure.
fn printed(flags: OutputFlags, name: &str) -> String {
    let mut out = Vec::new();
    let headings = [Heading::name("NAME", "name"), Heading::figure("ENERGY", "energy_kwh")];
    let mut sheet = flags.sheet(&mut out, &headings).unwrap();
    sheet.row(&[Cell::text(name), Cell::figure(0.012_345, Measure::KilowattHours)]).unwrap();
    sheet.finish().unwrap();
    String::from_utf8(out).unwrap()
}

fn shapes() -> [OutputFlags; 5] {
    let none = OutputFlags::default;
    [
        none(),
        OutputFlags::csv(),
        OutputFlags { parsable2: true, ..none() },
        OutputFlags { markdown: true, ..none() },
        OutputFlags { html: true, ..none() },
    ]
}

#[test]
fn people_get_units_and_programs_get_whole_figures() {
    assert_eq!(
        shapes().map(|flags| printed(flags, "a_b")),
        [
            "NAME   ENERGY\na_b   12.3 Wh\n",
            "\"name\",\"energy_kwh\"\r\n\"a_b\",0.012345\r\n",
            "name|energy_kwh\na_b|0.012345\n",
            "| NAME | ENERGY |\n| --- | --: |\n| a\\_b | 12.3 Wh |\n",
            "<table>\n<thead><tr><th scope=\"col\">NAME</th><th scope=\"col\">ENERGY</th></tr></thead>\n\
             <tbody>\n<tr><td>a_b</td><td align=\"right\">12.3 Wh</td></tr>\n</tbody>\n</table>\n",
        ]
    );
}

fn names() -> impl Strategy<Value = String> {
    let pieces = [
        "\u{1b}[2J",
        "\u{9b}",
        "\u{7f}",
        "\u{202e}",
        "\n",
        "\r",
        "\t",
        " ",
        "=1+1",
        "@A",
        "-",
        "+",
        "\"",
        ",",
        "|",
        "\\",
        "<script>",
        "&amp;",
        "](http://a.b)",
        "![",
        "`",
        "*",
        "www.a.org",
        "a",
        "é",
    ];
    let piece = prop_oneof![
        4 => prop::sample::select(pieces.to_vec()).prop_map(str::to_owned),
        1 => any::<char>().prop_map(String::from),
    ];
    prop::collection::vec(piece, 1..6).prop_map(|pieces| pieces.concat())
}

fn is_formula(cell: &str) -> bool {
    cell.trim_start().starts_with(['=', '+', '-', '@'])
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(6), cases: 500, ..Config::default() })]

    #[test]
    fn a_row_is_the_same_by_way_of_the_servers_csv(
        name in names(),
        delimiter in prop::sample::select(vec!["|", ",", "\"", "'", ".", "\\", "a "]),
    ) {
        let figure = Cell::figure(-0.5, Measure::Number);
        let cells = [Cell::text(""), Cell::text(&name), figure, Cell::text(&name)];
        let mut row = Vec::new();
        cell::write_csv(&cells, &mut row);
        let row = str::from_utf8(&row).unwrap().strip_suffix("\r\n").unwrap();
        let none = || OutputFlags { delimiter: Some(delimiter.into()), ..OutputFlags::default() };
        for flags in [
            OutputFlags::csv(),
            OutputFlags { parsable: true, ..none() },
            OutputFlags { parsable2: true, ..none() },
        ] {
            let (mut direct, mut relayed) = (Vec::new(), Vec::new());
            flags.sheet(&mut direct, &[]).unwrap().row(&cells).unwrap();
            flags.sheet(&mut relayed, &[]).unwrap().row_of_csv(row).unwrap();
            prop_assert_eq!(String::from_utf8(direct), String::from_utf8(relayed));
        }
    }

    #[test]
    fn a_name_is_only_ever_text(name in names()) {
        let [table, csv, parsable, markdown, html] = shapes().map(|flags| printed(flags, &name));
        let mut json = Vec::new();
        write_json(&mut json, [&name]).unwrap();
        let json = String::from_utf8(json).unwrap();
        for (text, lines) in [(&table, 2), (&csv, 2), (&parsable, 2), (&markdown, 3), (&html, 6), (&json, 3)] {
            prop_assert_eq!(text.lines().count(), lines, "{}", text);
            prop_assert!(!text.lines().any(|line| line.contains(steers)), "{text:?}");
        }
        prop_assert_eq!(serde_json::from_str::<[String; 1]>(&json).unwrap(), [name.clone()]);
        for (text, delimiter) in [(&csv, b','), (&parsable, b'|')] {
            let mut reader = csv::ReaderBuilder::new().delimiter(delimiter).from_reader(text.as_bytes());
            let record = reader.records().next().unwrap().unwrap();
            prop_assert!(!is_formula(&record[0]) && &record[1] == "0.012345", "{text}");
        }
        // Read as XML, the cell has no element and all of the name.
        if !name.contains(['\u{fffe}', '\u{ffff}']) {
            let page = roxmltree::Document::parse(&html).unwrap();
            let cell = page.descendants().find(|node| node.has_tag_name("td")).unwrap();
            prop_assert_eq!((cell.children().count(), cell.text().unwrap()), (1, &*harmless(&name)));
        }
        let unescaped = regex::Regex::new(r"\\[[:punct:]]").unwrap();
        let row = unescaped.replace_all(markdown.lines().last().unwrap(), "·");
        prop_assert_eq!(row.matches('|').count(), 3, "{}", markdown);
        let is_live = row.contains(['<', '[', '*', '`', '\\', '@']) || row.contains("://") || row.contains("www.");
        prop_assert!(!is_live, "{markdown}");
    }
}
